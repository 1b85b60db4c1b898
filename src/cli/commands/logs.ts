import * as Console from "effect/Console";
import * as Argument from "effect/cli/Argument";
import * as Command from "effect/cli/Command";
import * as Flag from "effect/cli/Flag";
import * as Effect from "effect/Effect";
import * as Option from "effect/Option";
import { getField, parseJson } from "../../domain/json/accessors.ts";
import { formatLogDetails, formatLogLine, isFailedRequest, parseLogLine } from "../../domain/logRecord.ts";
import { escapeControlCharacters, quoteText } from "../../domain/text.ts";
import { CurrentConfig } from "../../services/ConfigStore.ts";
import { makeBooleanFlag } from "../flags.ts";
import { findLastLines, readLog } from "../logReader.ts";
import { CommandError, withConfig } from "../runtime.ts";

const DEFAULT_LINE_COUNT = 50;
const POLL_INTERVAL = "200 millis";

const parameters = {
  id: Argument.String("request-id").pipe(
    Argument.withDescription("Show this request in full. The provider's request id also works."),
    Argument.optional,
  ),
  lineCount: Flag.Int("lines").pipe(
    Flag.withAlias("n"),
    Flag.withDescription(`The number of lines to print. The default is ${DEFAULT_LINE_COUNT}.`),
    Flag.filter(
      (count) => count >= 0,
      () => "a non-negative integer",
    ),
    Flag.withDefault(DEFAULT_LINE_COUNT),
  ),
  follow: makeBooleanFlag("follow", "Print new lines as they are appended.").pipe(Flag.withAlias("f")),
  errors: makeBooleanFlag("errors", "Print only the requests that failed."),
  json: makeBooleanFlag("json", "Print one JSON record per line."),
  verbose: makeBooleanFlag("verbose", "Also list the edits that the proxy made to each request."),
};

export const logsCommand = Command.make(
  "logs",
  parameters,
  Effect.fnUntraced(function* ({ id: idOption, lineCount, follow, errors, json, verbose }) {
    const { logFile } = yield* CurrentConfig;
    const id = Option.getOrUndefined(idOption);
    // Schema decoding is slow, so it runs only on the lines that pass the other filters.
    const isSelected = (line: string): boolean => {
      if (id === undefined && !errors && !json) return true;
      if (id !== undefined && !line.includes(id)) return false;
      const fields = parseJson(line);
      if (id !== undefined && getField(fields, "id") !== id && getField(fields, "vendorId") !== id) return false;
      return (!errors || isFailedRequest(fields)) && parseLogLine(line) !== undefined;
    };
    const formatLine = (line: string): string => {
      if (json) return escapeControlCharacters(line);
      const record = id === undefined ? undefined : parseLogLine(line);
      return record ? `${formatLogDetails(record)}\n` : formatLogLine(line, { verbose });
    };
    const printLines = (lines: ReadonlyArray<string>) =>
      lines.length === 0 ? Effect.void : Console.log(lines.map(formatLine).join("\n").trimEnd());

    let { lines, position } = yield* findLastLines(logFile, lineCount, isSelected);
    if (lines.length === 0 && lineCount > 0) {
      if (id !== undefined && !follow)
        return yield* new CommandError({
          reason: `Log file ${logFile} has no ${errors ? "failed " : ""}request with the id ${quoteText(id)}.`,
          hint: "Run `cc-proxy logs` to list the ids.",
        });
      yield* Console.error(`Log file ${logFile} has no ${errors ? "failed requests" : "entries yet"}.`);
    }
    yield* printLines(lines);
    while (follow && !process.stdout.destroyed) {
      yield* Effect.sleep(POLL_INTERVAL);
      const chunk = yield* readLog(logFile, position);
      // A changed inode means that the log was rotated, so print the remainder of the previous file first.
      if (position.inode !== 0 && chunk.position.inode !== position.inode)
        yield* printLines((yield* readLog(`${logFile}.1`, position)).lines.filter(isSelected));
      yield* printLines(chunk.lines.filter(isSelected));
      position = chunk.position;
    }
  }, withConfig),
).pipe(
  Command.withDescription("Print the background proxy's recent requests, or one request in full."),
  Command.withExamples([
    { command: "cc-proxy logs --errors -n 5", description: "Show why the last five failed requests failed" },
    { command: "cc-proxy logs 0c41e9ab", description: "Show one request in full" },
    { command: "cc-proxy logs -f --json", description: "Follow the log, one JSON record per line" },
  ]),
);
