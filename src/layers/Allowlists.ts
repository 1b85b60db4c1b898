// A session's directories come from its request bodies, the client's session registry and its record. They only
// accumulate, and each adds allowlist files to intersect, so a missing source never widens the result.

import { existsSync } from "node:fs";
import { dirname, isAbsolute } from "node:path";
import * as Effect from "effect/Effect";
import * as Layer from "effect/Layer";
import { setBounded } from "../domain/boundedMap.ts";
import { extractHistoryExcerpts, findStatedPaths } from "../domain/claudeCode/requestOrigin.ts";
import type { Allowlist } from "../domain/routing/allowlist.ts";
import { createInvalidAllowlistSource } from "../domain/routing/allowlist.ts";
import { findProject, listSearchDirectories, readAllowlist, readAllowlistFiles } from "../host/allowlistFiles.ts";
import { findRegisteredDirectories, findSessionByExcerpts } from "../host/clientSessions.ts";
import { listRecordFiles } from "../host/recordDirectory.ts";
import {
  addToRecord,
  getRecordFile,
  getRecordSessionId,
  listSourceDirectories,
  readMovedAllowlist,
  readRecord,
} from "../host/sessionRecords.ts";
import type { SessionQuery } from "../services/Allowlists.ts";
import { Allowlists } from "../services/Allowlists.ts";
import { Environment } from "../services/Environment.ts";

const MAX_SESSIONS = 1000;
/** Bounds the file system calls per request. */
const MAX_SEARCH_DIRECTORIES = 4096;
const REGISTRY_POLL_INTERVAL_MS = 20;
const REGISTRY_TIMEOUT_MS = 1000;

class SessionDirectories {
  /** The directories whose allowlist files apply. */
  readonly searchDirectories = new Set<string>();
  /** Undefined until the client's session registry is first read. */
  registryDeadline: number | undefined;
  isParentResolved = false;
  /** The parent session's allowlists for directories that no longer exist. */
  inheritedAllowlist: Allowlist = [];
  readonly paths = new Set<string>();
  /** The first working directory that the client reported. */
  workingDirectory: string | undefined;
  /** Caches the project of `workingDirectory`. */
  project: string | undefined;

  get isFull(): boolean {
    return this.searchDirectories.size > MAX_SEARCH_DIRECTORIES;
  }

  addWorkingDirectories(directories: ReadonlyArray<string>): void {
    this.workingDirectory ??= directories.findLast(isAbsolute);
    this.addPaths(directories);
  }

  addPaths(paths: ReadonlyArray<string>): void {
    for (const path of paths) {
      if (this.paths.has(path) || !isAbsolute(path) || this.isFull) continue;
      this.paths.add(path);
      for (const directory of listSearchDirectories(path)) this.searchDirectories.add(directory);
    }
  }
}

export const AllowlistsLive = Layer.effect(
  Allowlists,
  Effect.gen(function* () {
    const { paths } = yield* Environment;
    const sessions = new Map<string, SessionDirectories>();

    const getSession = (recordFile: string | undefined): SessionDirectories => {
      const session = sessions.get(recordFile ?? "") ?? new SessionDirectories();
      if (recordFile) setBounded(sessions, recordFile, session, MAX_SESSIONS);
      return session;
    };

    // A failed write loses nothing while the proxy runs, and the next request tries again.
    const saveRecord = (recordFile: string, allowlist: Allowlist) =>
      Effect.promise(() =>
        addToRecord(paths, recordFile, listSourceDirectories(allowlist), allowlist).catch(() => undefined),
      );

    /** Reads the registry, and polls it until `session.registryDeadline` while the session has no directory. */
    const readRegistry = Effect.fnUntraced(function* (session: SessionDirectories, sessionId: string) {
      for (;;) {
        session.addWorkingDirectories(findRegisteredDirectories(paths, sessionId));
        if (session.searchDirectories.size > 0 || performance.now() >= (session.registryDeadline ?? 0)) return;
        yield* Effect.sleep(REGISTRY_POLL_INTERVAL_MS);
      }
    });

    /** Adds the record of the session that a history was forked from, because the request does not name it. */
    const inheritFromParent = async (session: SessionDirectories, excerpts: ReadonlyArray<string>) => {
      const canRestrict = (directory: string) =>
        !session.searchDirectories.has(directory) && readAllowlist([directory]).length > 0;
      const candidateIds = listRecordFiles(paths.allowlistsDir)
        .filter((file) => {
          const directories = readRecord(file);
          return directories?.some(canRestrict) || readMovedAllowlist(file, directories).length > 0;
        })
        .map(getRecordSessionId);
      const parentId = await findSessionByExcerpts(paths, candidateIds, excerpts);
      const parentFile = getRecordFile(paths, parentId);
      const parentDirectories = readRecord(parentFile);
      session.addPaths(parentDirectories ?? []);
      session.inheritedAllowlist = readMovedAllowlist(parentFile, parentDirectories);
    };

    /** Adds the directories that the request and the client's files attribute to the session. */
    const addClientDirectories = Effect.fnUntraced(function* (
      session: SessionDirectories,
      { sessionId, isClaudeCode, json }: SessionQuery,
    ) {
      const { directories: statedDirectories = [], loadedPaths = [] } = json ? findStatedPaths(json) : {};
      session.addWorkingDirectories(statedDirectories);
      session.addPaths(loadedPaths.filter((path) => !session.paths.has(path) && isAbsolute(path) && existsSync(path)));
      if (!sessionId) return;
      // A request that states no directory may come from a client that has resumed the session in another one.
      if (session.registryDeadline === undefined || statedDirectories.length === 0) {
        session.registryDeadline ??= isClaudeCode ? performance.now() + REGISTRY_TIMEOUT_MS : 0;
        yield* readRegistry(session, sessionId);
      }
      if (!json || session.isParentResolved) return;
      const excerpts = extractHistoryExcerpts(json);
      if (excerpts.length > 0) yield* Effect.promise(() => inheritFromParent(session, excerpts));
      // A side request, such as a title, has neither, and says nothing about the history.
      session.isParentResolved ||= excerpts.length > 0 || statedDirectories.length > 0;
    });

    const resolve = Effect.fnUntraced(function* (query: SessionQuery) {
      const recordFile = getRecordFile(paths, query.sessionId);
      const recordedDirectories = readRecord(recordFile);
      const session = getSession(query.isLocalClient ? recordFile : undefined);
      session.addPaths(recordedDirectories ?? []);
      if (query.isLocalClient) yield* addClientDirectories(session, query);

      if (session.isFull)
        return [createInvalidAllowlistSource("The session", `spans more than ${MAX_SEARCH_DIRECTORIES} directories`)];
      if (recordFile && !recordedDirectories && session.searchDirectories.size === 0)
        return [createInvalidAllowlistSource(recordFile, "cannot be parsed. Delete it")];
      const allowlist = [
        ...readAllowlistFiles(session.searchDirectories),
        ...session.inheritedAllowlist.filter(({ source }) => !recordedDirectories?.includes(dirname(source))),
      ];
      const isRecorded = listSourceDirectories(allowlist).every((path) => recordedDirectories?.includes(path));
      if (recordFile && !isRecorded) yield* saveRecord(recordFile, allowlist);
      return [...allowlist, ...readMovedAllowlist(recordFile, recordedDirectories)];
    });

    return Allowlists.of({
      resolve,
      getProject: (sessionId) => {
        const session = sessions.get(getRecordFile(paths, sessionId) ?? "");
        if (session?.workingDirectory) session.project ??= findProject(session.workingDirectory);
        return session?.project;
      },
      extendSession: Effect.fnUntraced(function* (sessionId, allowlist) {
        const recordFile = getRecordFile(paths, sessionId);
        getSession(recordFile).addPaths(listSourceDirectories(allowlist));
        if (recordFile) yield* saveRecord(recordFile, allowlist);
      }),
    });
  }),
);
