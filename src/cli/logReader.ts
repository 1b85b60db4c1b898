import { open } from "node:fs/promises";
import * as Effect from "effect/Effect";
import { asString, getField, parseJson } from "../domain/json/accessors.ts";
import { type LogRecord, parseLogLine } from "../domain/logRecord.ts";

const MAX_TAIL_BYTES = 256 * 1024;

export interface LogPosition {
  readonly inode: number;
  readonly offset: number;
}

/** Returns the complete lines after `position`, or the log's tail if it is omitted. A missing file has no lines. */
export const readLog = (
  path: string,
  position?: LogPosition,
): Effect.Effect<{ lines: string[]; position: LogPosition }> =>
  Effect.tryPromise(async () => {
    const file = await open(path);
    try {
      const { ino: inode, size } = await file.stat();
      const resumeOffset = position?.inode === inode && position.offset <= size ? position.offset : 0;
      const start = position ? resumeOffset : Math.max(0, size - MAX_TAIL_BYTES);
      const { buffer } = await file.read(Buffer.alloc(size - start), 0, size - start, start);
      const end = buffer.lastIndexOf("\n") + 1;
      const lines = buffer
        .toString("utf8", 0, end)
        .split(/\r?\n/)
        .slice(!position && start > 0 ? 1 : 0, -1);
      return { lines, position: { inode, offset: start + end } };
    } finally {
      await file.close();
    }
  }).pipe(Effect.orElseSucceed(() => ({ lines: [], position: position ?? { inode: 0, offset: 0 } })));

const START_POSITION = { inode: 0, offset: 0 };

/**
 * Returns the last `count` lines that satisfy `isSelected`, oldest first, and the position of the log's end. Reads more
 * than the tail, and then the rotated file, only if needed.
 */
export const findLastLines = Effect.fnUntraced(function* (
  logFile: string,
  count: number,
  isSelected: (line: string) => boolean,
) {
  const selectLast = (lines: string[], limit: number) =>
    lines.reverse().values().filter(isSelected).take(limit).toArray().reverse();
  let chunk = yield* readLog(logFile);
  let lines = selectLast(chunk.lines, count);
  if (lines.length < count) {
    chunk = yield* readLog(logFile, START_POSITION);
    lines = selectLast(chunk.lines, count);
  }
  if (lines.length < count)
    lines = selectLast((yield* readLog(`${logFile}.1`, START_POSITION)).lines, count - lines.length).concat(lines);
  return { lines, position: chunk.position };
});

/** Checks only `path`, which is faster than decoding the record. Control requests can be most of the log. */
const isControlRequest = (line: string): boolean =>
  /^\/(_|v1\/models(\?|$))/.test(asString(getField(parseJson(line), "path")) ?? "");

/** Returns the last `count` backend requests, oldest first, including those in the rotated file. */
export const readRecentRequests = (logFile: string, count: number): Effect.Effect<LogRecord[]> =>
  Effect.map(
    findLastLines(logFile, count, (line) => !isControlRequest(line) && parseLogLine(line) !== undefined),
    ({ lines }) => lines.flatMap((line) => parseLogLine(line) ?? []),
  );
