// Stores the restricted directories of each session, for those that its later requests do not state: a symlink in the
// shell's `PWD`, or the directory of a file that it read. A record only adds sources, and so can only restrict.

import { existsSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import type { HookInput } from "../domain/claudeCode/hookProtocol.ts";
import type { Env } from "../domain/config.ts";
import { asArray, asString, getField } from "../domain/json/accessors.ts";
import type { Paths } from "../domain/paths.ts";
import type { Allowlist } from "../domain/routing/allowlist.ts";
import { ALLOWLIST_FILE } from "../domain/routing/allowlist.ts";
import { listSessionDirectories, readAllowlist, readAllowlistFiles, resolveRealPath } from "./allowlistFiles.ts";
import { getErrorCode, tryReadJson } from "./fs.ts";
import { pruneRecordFiles } from "./recordDirectory.ts";
import { replaceFile } from "./replaceFile.ts";

// `sessionId` is untrusted input, so it is validated to prevent path traversal.
export const getRecordFile = ({ allowlistsDir }: Paths, sessionId: string | undefined): string | undefined =>
  sessionId && /^[\w-]{1,128}$/.test(sessionId) ? join(allowlistsDir, `${sessionId}.json`) : undefined;

/** Returns the directories in the record `file`: none if it does not exist, and `undefined` if it is corrupt. */
export const readRecord = (file: string | undefined): string[] | undefined => {
  if (file === undefined || !existsSync(file)) return [];
  const record = tryReadJson(file);
  // 1.2 stored a list of allowlist sources.
  const directories = Array.isArray(record)
    ? record.map((entry) => asString(getField(entry, "source"))).flatMap((source) => (source ? dirname(source) : []))
    : asArray(getField(record, "directories")).flatMap((directory) => asString(directory) ?? []);
  return directories.length > 0 ? directories : undefined;
};

const readRecordedBackends = (file: string | undefined, directory: string): string[] =>
  asArray(getField(getField(file && tryReadJson(file), "backends"), directory)).flatMap((name) => asString(name) ?? []);

/**
 * Returns the allowlists that the record `file` stored for those of `directories` that no longer exist, so that renaming
 * or deleting a project does not lift the restriction on its sessions.
 */
export const readMovedAllowlist = (file: string | undefined, directories: ReadonlyArray<string> = []): Allowlist =>
  directories
    .filter((directory) => !existsSync(directory))
    .map((directory) => ({ source: join(directory, ALLOWLIST_FILE), backends: readRecordedBackends(file, directory) }))
    .filter(({ backends }) => backends.length > 0);

export const getRecordSessionId = (file: string): string => basename(file, ".json");

export const listSourceDirectories = (allowlist: Allowlist): string[] => allowlist.map(({ source }) => dirname(source));

/**
 * Adds `directories` to the record `file`. Writes nothing if it already has them. `knownAllowlist` supplies the backends
 * of those that no longer exist.
 */
export const addToRecord = async (
  paths: Paths,
  file: string,
  directories: ReadonlyArray<string>,
  knownAllowlist: Allowlist = [],
): Promise<void> => {
  const recorded = readRecord(file) ?? [];
  if (directories.every((directory) => recorded.includes(directory))) return;
  const allDirectories = [...new Set([...recorded, ...directories])];
  const backends = Object.fromEntries(
    [...knownAllowlist, ...readMovedAllowlist(file, recorded), ...readAllowlistFiles(allDirectories)].map(
      ({ source, backends }) => [dirname(source), backends],
    ),
  );
  await replaceFile(file, JSON.stringify({ directories: allDirectories, backends }));
  pruneRecordFiles(paths.allowlistsDir, file);
};

/** Returns the allowlist of the directories in the hook's input and in the session's record. */
export const readHookAllowlist = (paths: Paths, env: Env, { session_id, cwd = process.cwd() }: HookInput): Allowlist =>
  readAllowlist([...listSessionDirectories(env, cwd), ...(readRecord(getRecordFile(paths, session_id)) ?? [])]);

/**
 * Records the directories that the hook knows of a session, and returns the session's allowlist. If the result has an
 * `error`, the prompt must be blocked, because only the hook can know a symlink.
 */
export const recordHookDirectories = async (
  paths: Paths,
  env: Env,
  input: HookInput,
): Promise<{ readonly allowlist: Allowlist; readonly error?: string }> => {
  const file = getRecordFile(paths, input.session_id);
  const directories = listSessionDirectories(env, input.cwd ?? process.cwd());
  const allowlist = readHookAllowlist(paths, env, input);
  // A symlink is recorded even without an allowlist, so that a file added above it later applies.
  const symlinks = directories.filter((directory) => directory !== resolveRealPath(directory));
  try {
    if (file) await addToRecord(paths, file, [...listSourceDirectories(allowlist), ...symlinks]);
  } catch (error) {
    if (allowlist.length > 0 && symlinks.length > 0)
      return {
        allowlist,
        error: `Cannot write the session's record to ${paths.allowlistsDir} (${getErrorCode(error)}). Check that the directory is writable.`,
      };
  }
  return { allowlist };
};
