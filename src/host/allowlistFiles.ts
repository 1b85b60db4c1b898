// Finds and reads the allowlist files that apply to a directory.

import { existsSync, lstatSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join, relative, resolve, sep } from "node:path";
import type { Env } from "../domain/config.ts";
import type { Allowlist, AllowlistSource } from "../domain/routing/allowlist.ts";
import { ALLOWLIST_FILE, createInvalidAllowlistSource, parseAllowlistSource } from "../domain/routing/allowlist.ts";
import { getErrorCode, tryOrUndefined, tryReadFile } from "./fs.ts";

const MAX_ALLOWLIST_FILE_BYTES = 16_384;
/** Notepad and TextEdit append `.txt` to a file name. */
const MISNAMED_FILE = `${ALLOWLIST_FILE}.txt`;
// A session cannot work in a directory that its user may not search, so `EACCES` means that the path is a container's.
const ABSENT_CODES = ["ENOTDIR", "ENAMETOOLONG", "EACCES", "ERR_INVALID_ARG_VALUE"];

/** A dangling symlink counts as present, and so does a path that fails for any reason but `ABSENT_CODES`. */
const isPresent = (file: string): boolean => {
  try {
    return lstatSync(file, { throwIfNoEntry: false }) !== undefined;
  } catch (error) {
    return !ABSENT_CODES.includes(getErrorCode(error) ?? "");
  }
};

const readAllowlistSource = (file: string): AllowlistSource => {
  try {
    const stats = statSync(file);
    if (!stats.isFile()) return createInvalidAllowlistSource(file, "is not a regular file");
    if (stats.size > MAX_ALLOWLIST_FILE_BYTES)
      return createInvalidAllowlistSource(file, `is larger than ${MAX_ALLOWLIST_FILE_BYTES / 1024} kB`);
    return parseAllowlistSource(file, readFileSync(file, "utf8"));
  } catch (error) {
    const code = getErrorCode(error);
    return createInvalidAllowlistSource(file, code === "ENOENT" ? "is a dangling symlink" : `cannot be read (${code})`);
  }
};

export const resolveRealPath = (path: string): string => tryOrUndefined(() => realpathSync.native(path)) ?? path;

const listSelfAndAncestors = (directory: string): string[] =>
  dirname(directory) === directory ? [directory] : [directory, ...listSelfAndAncestors(dirname(directory))];

/** Returns the main checkout if `directory` is the root of a linked git worktree. */
const findMainCheckout = (directory: string): string | undefined => {
  const gitFile = join(directory, ".git");
  if (!tryOrUndefined(() => statSync(gitFile, { throwIfNoEntry: false })?.isFile())) return undefined;
  const gitDirectory = resolve(directory, /^gitdir: *(.*)/.exec(tryReadFile(gitFile) ?? "")?.[1] ?? "");
  // A submodule has a `.git` file too, but no `commondir`.
  const commonPath = tryReadFile(join(gitDirectory, "commondir"))?.trim();
  if (!commonPath) return undefined;
  const commonDirectory = resolve(gitDirectory, commonPath);
  return basename(commonDirectory) === ".git" ? dirname(commonDirectory) : commonDirectory;
};

/** Returns the root of the repository that contains `directory` (for a worktree, its main checkout), or `directory`. */
export const findProject = (directory: string): string => {
  const realPath = resolveRealPath(resolve(directory));
  const root = listSelfAndAncestors(realPath).find((ancestor) => existsSync(join(ancestor, ".git")));
  return root === undefined ? realPath : (findMainCheckout(root) ?? root);
};

/**
 * Lists the directories whose allowlist files apply to `path`: its ancestors, those of its symlink target, and in a git
 * worktree those of the same path in the main checkout.
 */
export const listSearchDirectories = (path: string): string[] => {
  const realPath = resolveRealPath(resolve(path));
  const mainCheckoutPaths = listSelfAndAncestors(realPath).flatMap((directory) => {
    const mainCheckout = findMainCheckout(directory);
    return mainCheckout ? join(mainCheckout, relative(directory, realPath)) : [];
  });
  return [...new Set([resolve(path), realPath, ...mainCheckoutPaths].flatMap(listSelfAndAncestors))];
};

/** Reads the allowlist files that are directly in `searchDirectories`. Nothing is cached, so an edit applies at once. */
export const readAllowlistFiles = (searchDirectories: Iterable<string>): Allowlist => {
  const sources = new Map<string, AllowlistSource>();
  for (const directory of searchDirectories) {
    const name = [ALLOWLIST_FILE, MISNAMED_FILE].find((name) => isPresent(directory + sep + name));
    if (name === undefined) continue;
    const file = join(resolveRealPath(directory), name);
    sources.getOrInsertComputed(file, () =>
      name === ALLOWLIST_FILE
        ? readAllowlistSource(file)
        : createInvalidAllowlistSource(file, `has the wrong name. Rename it to ${ALLOWLIST_FILE}`),
    );
  }
  return [...sources.values()].sort((a, b) => (a.source < b.source ? -1 : 1));
};

export const readAllowlist = (paths: ReadonlyArray<string>): Allowlist =>
  readAllowlistFiles(paths.flatMap(listSearchDirectories));

/** Lists the directories of a session whose working directory is `cwd` and whose environment is `env`. */
export const listSessionDirectories = ({ CLAUDE_PROJECT_DIR, PWD }: Env, cwd: string): string[] => {
  const directories = CLAUDE_PROJECT_DIR ? [cwd, CLAUDE_PROJECT_DIR] : [cwd];
  // Only the shell's `PWD` preserves the symlinks through which the user entered the directory.
  return PWD && directories.map(resolveRealPath).includes(resolveRealPath(PWD)) ? [...directories, PWD] : directories;
};

/** Returns the allowlist of a session that would start in this process's working directory. */
export const readWorkingDirectoryAllowlist = (env: Env): Allowlist =>
  readAllowlist(listSessionDirectories(env, tryOrUndefined(process.cwd) ?? env.PWD ?? "/"));
