// The temporary files of `cc-proxy run`. A run removes its own files, and those left by runs that were killed.

import { randomUUID } from "node:crypto";
import { readlinkSync, statSync } from "node:fs";
import { hostname, uptime } from "node:os";
import { join } from "node:path";
import * as Effect from "effect/Effect";
import { asArray, asNumber, getField } from "../domain/json/accessors.ts";
import { getRunNoticesPath, type Paths } from "../domain/paths.ts";
import { serializeJsonFile } from "../domain/text.ts";
import { tryOrUndefined, tryReadJson } from "../host/fs.ts";
import { canSignalProcess } from "../host/spawn.ts";
import { UserFiles } from "../services/UserFiles.ts";
import { getUserPaths } from "./runtime.ts";

const RUN_FILE_PATTERN = /^run-([0-9a-f-]{36})\.(?:json|pids)$/;
const UNKNOWN_OWNER_TTL_MS = 7 * 86_400_000;

const getRunFiles = ({ stateDir, userDir }: Paths, runId: string) => ({
  overlayFile: join(stateDir, `run-${runId}.json`),
  blockFile: join(stateDir, `run-${runId}.json.blocked`),
  noticesFile: getRunNoticesPath(userDir, runId),
  // Removed last, so that the next run can complete an interrupted removal.
  pidFile: join(stateDir, `run-${runId}.pids`),
});

type RunFiles = ReturnType<typeof getRunFiles>;

/** Identifies where a pid is valid, because containers and other hosts can share the profile directory. */
const getPidNamespace = (): string => `${hostname()} ${tryOrUndefined(() => readlinkSync("/proc/self/ns/pid")) ?? ""}`;

/** Claude Code can outlive a killed `run`, and its route and allowlist depend on `overlayFile`, so both must have exited. */
const hasRunEnded = ({ overlayFile, pidFile }: RunFiles): boolean => {
  const owner = tryReadJson(pidFile);
  if (getField(owner, "namespace") === getPidNamespace())
    return !asArray(getField(owner, "pids")).some((pid) => canSignalProcess(asNumber(pid) ?? process.pid));
  // The run belongs to another pid namespace, or to a release before 1.3, which recorded no pids.
  const modifiedAt = tryOrUndefined(() => statSync(owner ? pidFile : overlayFile).mtimeMs) ?? Date.now();
  return Date.now() - modifiedAt > Math.max(UNKNOWN_OWNER_TTL_MS, uptime() * 1000);
};

const removeRunFiles = (runFiles: RunFiles) =>
  UserFiles.use(({ removePath }) => Effect.forEach(Object.values(runFiles), (path) => Effect.ignore(removePath(path))));

/** Writes `overlaySettings` to a file that exists until the scope closes. `recordChild` records Claude Code's pid. */
export const acquireRunFiles = Effect.fnUntraced(function* (overlaySettings: object) {
  const [files, paths] = [yield* UserFiles, yield* getUserPaths];
  const fileNames = yield* files.listDirectory(paths.stateDir);
  for (const otherRunId of new Set(fileNames.flatMap((name) => RUN_FILE_PATTERN.exec(name)?.[1] ?? []))) {
    const otherFiles = getRunFiles(paths, otherRunId);
    if (hasRunEnded(otherFiles)) yield* removeRunFiles(otherFiles);
  }

  const runId = randomUUID();
  const runFiles = getRunFiles(paths, runId);
  const writePids = (...pids: number[]) =>
    files.writeFile(runFiles.pidFile, serializeJsonFile({ namespace: getPidNamespace(), pids }));
  yield* Effect.addFinalizer(() => removeRunFiles(runFiles));
  yield* writePids(process.pid);
  yield* files.writeFile(runFiles.overlayFile, serializeJsonFile(overlaySettings));
  return { ...runFiles, runId, recordChild: (pid: number) => Effect.ignore(writePids(process.pid, pid)) };
});
