import { createReadStream } from "node:fs";
import { join } from "node:path";
import * as Clock from "effect/Clock";
import * as Console from "effect/Console";
import * as Command from "effect/cli/Command";
import * as Flag from "effect/cli/Flag";
import * as Effect from "effect/Effect";
import { escapeControlCharacters, quoteText } from "../../domain/text.ts";
import { isHistoryFileInPeriod, parseHistoryLine } from "../../domain/usage/history.ts";
import {
  formatLocalDate,
  formatPeriod,
  isSingleDay,
  type Period,
  parsePeriodBound,
} from "../../domain/usage/period.ts";
import { formatUsageReport } from "../../domain/usage/report.ts";
import { USAGE_GROUPINGS, UsageTotals } from "../../domain/usage/totals.ts";
import { getErrorCode } from "../../host/fs.ts";
import { UserFiles } from "../../services/UserFiles.ts";
import { makeBooleanFlag, makeOptionalFlag } from "../flags.ts";
import { CommandError, getUserPaths, printJson } from "../runtime.ts";

const READ_CHUNK_BYTES = 120 * 1024;

/** Calls `addLine` for each line of `path`. Streams the file, because a year of history is too large to buffer. */
const readHistoryFile = (path: string, addLine: (line: string) => void) =>
  Effect.tryPromise({
    try: async () => {
      let partialLine = "";
      for await (const chunk of createReadStream(path, { encoding: "utf8", highWaterMark: READ_CHUNK_BYTES })) {
        const lines = (partialLine + chunk).split("\n");
        partialLine = lines.pop() ?? "";
        lines.forEach(addLine);
      }
      addLine(partialLine);
    },
    catch: (error) => `! Cannot read ${path} (${getErrorCode(error)}). Its requests are excluded from the totals.`,
  }).pipe(Effect.catch(Console.error));

const parseBoundFlag = (flag: string, text: string, bound: keyof Period, now: number) => {
  const time = parsePeriodBound(text, bound, now);
  if (time !== undefined) return Effect.succeed(time);
  const reason = `Invalid --${flag} value ${quoteText(text)}: expected today, yesterday, a duration, such as 7d or 24h, or a ${bound === "start" ? "past " : ""}date, such as ${formatLocalDate(now)}.`;
  return Effect.fail(new CommandError({ reason }));
};

/** An undefined `since` or `until` leaves that bound infinite. */
const resolvePeriod = Effect.fnUntraced(function* (since: string | undefined, until: string | undefined, now: number) {
  const start = since === undefined ? Number.NEGATIVE_INFINITY : yield* parseBoundFlag("since", since, "start", now);
  const end = until === undefined ? Number.POSITIVE_INFINITY : yield* parseBoundFlag("until", until, "end", now);
  if (start < end) return { start, end } satisfies Period;
  return yield* new CommandError({
    reason: `--since ${quoteText(since ?? "")} is not before --until ${quoteText(until ?? "")}. Pass the earlier time to --since.`,
  });
});

export const usageCommand = Command.make(
  "usage",
  {
    since: makeOptionalFlag(
      "since",
      "Start of the period: today, yesterday, 24h, 7d or a date such as 2027-01-01. Defaults to today, or to the first request with --until or --session.",
    ),
    until: makeOptionalFlag("until", "End of the period, in the same forms. A named day is included."),
    session: makeOptionalFlag("session", "Count only the session whose id starts with this text."),
    by: Flag.Literals("by", USAGE_GROUPINGS).pipe(
      Flag.withDescription("Field to group by. `person` applies to a team server."),
      Flag.withDefault("model"),
    ),
    json: makeBooleanFlag("json", "Print the report as JSON."),
  },
  Effect.fnUntraced(function* ({ since, until, session, by, json }) {
    const now = yield* Clock.currentTimeMillis;
    const period = yield* resolvePeriod(since ?? (until === undefined && !session ? "today" : undefined), until, now);
    const { usageDir } = yield* getUserPaths;
    const usage = new UsageTotals(by);
    const addLine = (line: string) => {
      // Parsing dominates the run time, so a line that cannot match `session` is skipped first.
      const entry = session && !line.includes(session) ? undefined : parseHistoryLine(line);
      if (!entry || entry.time < period.start || entry.time >= period.end) return;
      if (!session || entry.session?.startsWith(session)) usage.add(entry);
    };
    for (const fileName of (yield* (yield* UserFiles).listDirectory(usageDir)).toSorted())
      if (isHistoryFileInPeriod(fileName, period)) yield* readHistoryFile(join(usageDir, fileName), addLine);

    const rows = usage.getTotals().map(({ row }) => row);
    if (json) {
      const cacheMisses = usage.listCacheMisses();
      return yield* printJson({ rows, ...(cacheMisses.length > 0 && { cache_misses: cacheMisses }) });
    }
    const scope = [session && `in session ${escapeControlCharacters(session)}`, formatPeriod(period, now)]
      .filter(Boolean)
      .join(" ");
    if (rows.length === 0)
      return yield* Console.log(
        `No usage ${scope}.${scope === "today" ? " Pass --since 7d for a longer period." : ""}`,
      );
    const chartEndTime = session || isSingleDay(period, now) ? undefined : Math.min(period.end - 1, now);
    const terminalWidth = process.stdout.columns ?? Number.POSITIVE_INFINITY;
    yield* Console.log(`Usage ${scope}\n\n${formatUsageReport(usage, by, chartEndTime, terminalWidth)}`);
  }),
).pipe(
  Command.withDescription(
    "Show token usage and cost by model, project, session or day. Does not require a running proxy.",
  ),
  Command.withExamples([
    { command: "cc-proxy usage --since 7d", description: "The last seven days by model, with a chart of their cost" },
    {
      command: "cc-proxy usage --by project --since yesterday --until yesterday",
      description: "Yesterday's projects, most expensive first",
    },
    { command: "cc-proxy usage --by session --since 24h --json", description: "Recent sessions, for a script" },
  ]),
);
