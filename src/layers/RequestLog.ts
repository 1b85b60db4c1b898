import { appendFile, mkdir, rename, stat } from "node:fs/promises";
import { dirname, join } from "node:path";
import type * as Cause from "effect/Cause";
import * as Clock from "effect/Clock";
import * as Context from "effect/Context";
import * as Effect from "effect/Effect";
import * as Fiber from "effect/Fiber";
import { constVoid } from "effect/Function";
import * as Latch from "effect/Latch";
import * as Layer from "effect/Layer";
import { setBounded } from "../domain/boundedMap.ts";
import { formatLogRecord, type LogRecord } from "../domain/logRecord.ts";
import { CacheMissDetector } from "../domain/usage/cacheMisses.ts";
import { abbreviateSessionId, type CacheWarning } from "../domain/usage/cacheWarning.ts";
import { getHistoryFileName, serializeHistoryLines } from "../domain/usage/history.ts";
import { ConfigStore, CurrentConfig } from "../services/ConfigStore.ts";
import { Environment } from "../services/Environment.ts";
import { RequestLog } from "../services/RequestLog.ts";

const BATCH_DELAY = "50 millis";
const MAX_BACKLOG_RECORDS = 10_000;
const SHUTDOWN_FLUSH_TIMEOUT = "1 second";
const CACHE_WARNING_TTL_MS = 3600_000;
const MAX_CACHE_WARNINGS = 20;

/**
 * Writes records in batches, off the request path. If `appendText` fails or stalls, records are dropped and requests
 * are unaffected.
 */
export const makeBatchedLog = Effect.fnUntraced(function* (
  formatRecord: (record: LogRecord) => string,
  appendText: (text: string) => Effect.Effect<unknown, Cause.UnknownError>,
) {
  const backlog: LogRecord[] = [];
  const pendingLatch = yield* Latch.make();
  let writeFiber: Fiber.Fiber<void> | undefined;
  const writeBacklog = Effect.suspend(() => {
    const lines = backlog.splice(0).map((record) => `${formatRecord(record)}\n`);
    return lines.length === 0 ? Effect.void : Effect.ignore(appendText(lines.join("")));
  });
  // Each write runs in a detached fiber, so that the final flush at shutdown can await it and preserve the order.
  const flushBacklog = Effect.gen(function* () {
    if (writeFiber) yield* Fiber.await(writeFiber);
    writeFiber = yield* Effect.forkDetach(writeBacklog);
    yield* Fiber.await(writeFiber);
  });
  yield* Effect.addFinalizer(() => Effect.timeoutOption(flushBacklog, SHUTDOWN_FLUSH_TIMEOUT));
  yield* pendingLatch.await.pipe(
    Effect.andThen(Effect.sleep(BATCH_DELAY)),
    Effect.andThen(pendingLatch.close),
    Effect.andThen(flushBacklog),
    Effect.forever,
    Effect.forkScoped,
  );
  return RequestLog.of({
    write: (record) =>
      Effect.suspend(() => {
        if (backlog.length < MAX_BACKLOG_RECORDS) backlog.push(record);
        return Effect.asVoid(pendingLatch.open);
      }),
  });
});

// Opens `logFile` by path for each batch, so that a draining proxy and its replacement can share and rotate the file.
const appendToLog = async ({ logFile, logMaxBytes }: CurrentConfig["Service"], text: string) => {
  const stats = await stat(logFile).catch(constVoid);
  if (!stats) await mkdir(dirname(logFile), { recursive: true, mode: 0o700 });
  else if (stats.isFile() && stats.size > logMaxBytes) await rename(logFile, `${logFile}.1`).catch(constVoid);
  await appendFile(logFile, text, { mode: 0o600 });
};

export const FileLogLive = Layer.effect(
  RequestLog,
  ConfigStore.use(({ current }) =>
    makeBatchedLog(JSON.stringify, (text) =>
      Effect.flatMap(current, (snapshot) =>
        Effect.tryPromise(() => appendToLog(Context.get(snapshot, CurrentConfig), text)),
      ),
    ),
  ),
);

/** A service manager collects stdout, while `status` and `logs` read the file. */
export const FileAndStdoutLogLive = Layer.effect(
  RequestLog,
  Effect.gen(function* () {
    const fileLog = yield* RequestLog;
    const stdout = process.stdout.on("error", constVoid);
    const stdoutLog = yield* makeBatchedLog(stdout.isTTY ? formatLogRecord : JSON.stringify, (text) =>
      Effect.callback<void>((resume) => void stdout.write(text, () => resume(Effect.void))),
    );
    return RequestLog.of({ write: (record) => Effect.andThen(fileLog.write(record), stdoutLog.write(record)) });
  }),
).pipe(Layer.provide(FileLogLive));
const makeCacheMonitor = () => {
  const detector = new CacheMissDetector();
  const warnings = new Map<string, { readonly warning: CacheWarning; readonly time: number }>();
  return {
    recordRequest: (record: LogRecord): void => {
      const { backend, billing, sent: model = "", session, person: member } = record;
      // A member's session cannot query this proxy's status, and is not listed in it.
      if (!backend || !billing || !session || member) return;
      const time = Date.parse(record.time);
      const missCount = detector.recordEntry({ ...record, time, backend, model, billing });
      if (missCount === 0) return;
      const key = `${session} ${backend}`;
      const steps = (warnings.get(key)?.warning.steps ?? 0) + missCount;
      const warning = { session: abbreviateSessionId(session), backend, steps };
      setBounded(warnings, key, { warning, time }, MAX_CACHE_WARNINGS);
    },
    listWarnings: Effect.map(Clock.currentTimeMillis, (now) =>
      [...warnings.values()].flatMap(({ warning, time }) => (now - time < CACHE_WARNING_TTL_MS ? warning : [])),
    ),
  };
};

/**
 * Wraps a `RequestLog` to also write the usage history and detect prompt cache misses. The log and the history have
 * separate backlogs, so a failure or stall in one does not affect the other.
 */
export const UsageHistoryLogLive = Layer.effect(
  RequestLog,
  Effect.gen(function* () {
    const log = yield* RequestLog;
    const { usageDir } = (yield* Environment).paths;
    const history = yield* makeBatchedLog(serializeHistoryLines, (text) =>
      Effect.flatMap(Clock.currentTimeMillis, (now) =>
        Effect.tryPromise(async () => {
          await mkdir(usageDir, { recursive: true, mode: 0o700 });
          // Starts with a newline, so that a partial line from a crash or a full disk does not corrupt the next record.
          await appendFile(join(usageDir, getHistoryFileName(now)), `\n${text.trimEnd()}`, { mode: 0o600 });
        }),
      ),
    );
    const cacheMonitor = makeCacheMonitor();
    return RequestLog.of({
      write: (record) =>
        Effect.suspend(() => {
          cacheMonitor.recordRequest(record);
          return record.billing ? Effect.andThen(log.write(record), history.write(record)) : log.write(record);
        }),
      listCacheWarnings: cacheMonitor.listWarnings,
    });
  }),
);
