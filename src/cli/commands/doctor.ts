import { styleText } from "node:util";
import * as Console from "effect/Console";
import * as Command from "effect/cli/Command";
import * as Effect from "effect/Effect";
import { BUNDLES } from "../../domain/paths.ts";
import { formatColumns } from "../../domain/text.ts";
import { getBundlePath } from "../../host/spawn.ts";
import { BackendServicesLive } from "../../layers/app.ts";
import { runChecks } from "../doctor/checks.ts";
import { checkHook } from "../doctor/hook.ts";
import type { CheckResult } from "../doctor/results.ts";
import { makeBooleanFlag } from "../flags.ts";
import { COMMAND_NAME, CommandError, getCliCommand, printJson, withConfig, withReloadedConfig } from "../runtime.ts";
import { rejectMountedProfile } from "../setup/preconditions.ts";

const printResults = Effect.fnUntraced(function* (checkResults: ReadonlyArray<CheckResult>) {
  const table = formatColumns(checkResults.map(({ ok, name, text }) => [ok ? "ok" : "FAIL", name, text]));
  yield* Console.log(table.replace(/^(ok|FAIL)/gm, (label) => styleText(label === "ok" ? "green" : "red", label)));
  const cliCommand = yield* getCliCommand(getBundlePath(BUNDLES.cli));
  if (cliCommand !== COMMAND_NAME && checkResults.some(({ ok, suggestsCommand }) => !ok || suggestsCommand))
    yield* Console.log(`\`${COMMAND_NAME}\` is not on your PATH. Use this command instead:\n  ${cliCommand}`);
});

export const doctorCommand = Command.make(
  "doctor",
  { json: makeBooleanFlag("json", "Print the results as JSON.") },
  ({ json }) =>
    Effect.gen(function* () {
      yield* rejectMountedProfile;
      // Run the hook first: it may start the proxy or change its port, and the other checks must report the resulting
      // state.
      const hookResult = yield* checkHook;
      const checkResults = yield* withReloadedConfig(Effect.provide(runChecks(hookResult), BackendServicesLive));
      const failedCount = checkResults.filter(({ ok }) => !ok).length;
      yield* json
        ? printJson({ ok: failedCount === 0, checks: checkResults.map(({ name, ok, text }) => ({ name, ok, text })) })
        : printResults(checkResults);
      if (failedCount > 0)
        return yield* new CommandError({ reason: `${failedCount} of ${checkResults.length} checks failed.` });
    }).pipe(withConfig),
).pipe(
  Command.withDescription(
    "Check your settings, the hook, the proxy and each backend. Runs the hook and uses no tokens.",
  ),
  Command.withExamples([
    { command: "cc-proxy doctor" },
    { command: "cc-proxy doctor --json", description: "Print the results for a script or a bug report" },
  ]),
);
