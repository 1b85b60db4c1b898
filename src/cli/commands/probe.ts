import * as Console from "effect/Console";
import * as Argument from "effect/cli/Argument";
import * as Command from "effect/cli/Command";
import * as Effect from "effect/Effect";
import { splitList } from "../../domain/config.ts";
import { type CheckResult, formatBilledTokens, formatCheckResult, sumBilledTokens } from "../../domain/probe/report.ts";
import { estimateSessionUsage } from "../../domain/probe/requests.ts";
import { getProbeExitCode, PROBE_EXIT_CODES } from "../../domain/probe/result.ts";
import { escapeControlCharacters } from "../../domain/text.ts";
import { computeBilledUsage } from "../../domain/usage/prices.ts";
import { VERSION } from "../../domain/version.ts";
import { makeBooleanFlag } from "../flags.ts";
import { runProbe } from "../probe/runner.ts";
import { runSession } from "../probe/session.ts";
import { type ProbeTarget, resolveTarget } from "../probe/target.ts";
import { promptForConfirmation } from "../prompts/providers.ts";
import { isTerminal } from "../prompts/roles.ts";
import { CommandError, printConfigWarnings, printJson, withBackends } from "../runtime.ts";
import { ensureProxyRunning } from "../setup/ensureRunning.ts";

/** Indexed by exit code. */
const VERDICTS = ["Passed.", "Failed.", "A backend was unreachable.", "Nothing ran."];

const isTarget = (item: ProbeTarget | CheckResult): item is ProbeTarget => "route" in item;

const formatTargetName = (item: ProbeTarget | CheckResult): string =>
  escapeControlCharacters(isTarget(item) ? `${item.model} (${item.route.backend.provider.name})` : item.model);

const confirmEstimate = Effect.fnUntraced(function* (targets: ReadonlyArray<ProbeTarget>, isConfirmed: boolean) {
  yield* Console.error("Estimate, without cache hits:");
  for (const target of targets) {
    const estimate = computeBilledUsage(target.route, estimateSessionUsage(target), "key", new Date());
    yield* Console.error(`  ${formatTargetName(target)}: ${formatBilledTokens([estimate])}`);
  }
  if (isConfirmed) return;
  if (!isTerminal())
    return yield* new CommandError({
      reason: "Nothing was sent: the probe spends tokens, and there is no terminal to confirm that.",
      hint: "Add --yes.",
    });
  if (!(yield* promptForConfirmation("Send the requests?", false)))
    return yield* new CommandError({ reason: "Cancelled. Nothing was sent." });
});

const probeModels = Effect.fnUntraced(function* (names: ReadonlyArray<string>, isConfirmed: boolean, isJson: boolean) {
  if (names.length === 0)
    return yield* new CommandError({
      reason: "No backend or model was given.",
      hint: "Run, for example, `cc-proxy probe deepseek`.",
    });
  yield* printConfigWarnings;
  const resolvedItems = yield* Effect.forEach(names, resolveTarget, { concurrency: "unbounded" });
  const items = [...new Map(resolvedItems.map((item) => [item.model, item])).values()];
  const targets = items.filter(isTarget);
  if (targets.length > 0) yield* confirmEstimate(targets, isConfirmed);
  const endpoint = targets.length > 0 ? (yield* ensureProxyRunning).proxy.endpoint : undefined;
  // With --json, the text report is the progress.
  const printLine = isJson ? Console.error : Console.log;
  const report = yield* runProbe(
    (result: CheckResult) => printLine(formatCheckResult(result)),
    Effect.fnUntraced(function* (recordResult) {
      for (const [index, item] of items.entries()) {
        yield* printLine(`[${index + 1}/${items.length}] ${formatTargetName(item)}`);
        if (!isTarget(item)) yield* recordResult(item);
        else if (endpoint) yield* runSession(endpoint, item, recordResult);
      }
    }),
  );
  const { results } = report;
  const usageNote = results.some(({ billing }) => billing) ? ` Used ${formatBilledTokens(results)}.` : "";
  const unprobedNames = items.filter((item) => !isTarget(item)).map(formatTargetName);
  const unprobedNote = unprobedNames.length > 0 ? ` Not probed: ${unprobedNames.join(", ")}.` : "";
  yield* printLine(`${VERDICTS[getProbeExitCode(results)]}${unprobedNote}${usageNote}`);
  if (isJson) yield* printJson({ version: VERSION, ...report, total: sumBilledTokens(results) });
});

export const probeCommand = Command.make(
  "probe",
  {
    lists: Argument.String("backend or model").pipe(
      Argument.withDescription("Model ids, or backend names. A backend's name selects its first model in /model."),
      Argument.variadic(),
    ),
    yes: makeBooleanFlag("yes", "Skip the confirmation. Required without a terminal."),
    json: makeBooleanFlag("json", "Print the results as JSON, for a bug report. It contains no API key."),
  },
  ({ lists, yes, json }) => {
    const names = lists.flatMap(splitList);
    // Exit code 1 means that a check failed, so an error before the first request must not use it.
    return Effect.catch(withBackends(probeModels(names, yes, json)), (error) => {
      process.exitCode = PROBE_EXIT_CODES.nothingRan;
      return error.message ? Console.error(`cc-proxy: ${error.message}`) : Effect.void;
    });
  },
).pipe(
  Command.withShortDescription("Test that a backend or model works with Claude Code. Spends tokens."),
  Command.withDescription(
    "Test a backend or model with a short session through the proxy: tools, thinking, the prompt cache, an image, another provider's history and count_tokens. Spends tokens. Exit code: 0 passed, 1 failed, 2 unreachable, 3 nothing ran.",
  ),
  Command.withExamples([
    { command: "cc-proxy probe deepseek", description: "Test a backend" },
    { command: "cc-proxy probe glm-5.4 kimi-k3 -y", description: "Test two models without the confirmation" },
    { command: "cc-proxy probe glm -y --json > probe.json", description: "Save the results for a bug report" },
  ]),
);
