import * as Console from "effect/Console";
import * as Command from "effect/cli/Command";
import * as Effect from "effect/Effect";
import { planUninstallActions } from "../../domain/setup/plan.ts";
import { hasInstalledPlugin } from "../../domain/setup/plugin.ts";
import { BackendTable } from "../../services/ConfigStore.ts";
import { Profile } from "../../services/Profile.ts";
import { UserFiles } from "../../services/UserFiles.ts";
import { makeBooleanFlag } from "../flags.ts";
import { promptForConfirmation, requireTerminal } from "../prompts/providers.ts";
import { CommandError, getProxyEndpoint, withConfig, withReloadedConfig } from "../runtime.ts";
import { rejectSudo } from "../setup/preconditions.ts";
import { printActions } from "../setup/printActions.ts";
import { stopProxyAndPrint } from "../setup/stopProxy.ts";

export const uninstallCommand = Command.make(
  "uninstall",
  { yes: makeBooleanFlag("yes", "Skip the confirmation.") },
  Effect.fnUntraced(
    function* ({ yes }) {
      const profile = yield* Profile;
      yield* rejectSudo;
      const snapshot = yield* profile.readSnapshot;
      const { paths } = snapshot;
      const [endpoint, table] = [yield* getProxyEndpoint, yield* BackendTable];
      const { actions: plannedActions, exposedCredential } = planUninstallActions(snapshot, endpoint, table);
      if (exposedCredential) {
        return yield* new CommandError({
          reason: `Uninstalling would restore your previous base URL, which would then receive ${exposedCredential}.`,
          hint: `Remove that credential from ${paths.settingsFile} first. Nothing was changed.`,
        });
      }
      yield* printActions(plannedActions);
      if (!yes) {
        yield* requireTerminal;
        if (!(yield* promptForConfirmation("Stop the proxy and revert setup?", false)))
          return yield* Console.log("Nothing was changed.");
      }

      const { actions } = planUninstallActions(yield* profile.lockAndReread(snapshot), endpoint, table);
      yield* profile.validateActions(actions);
      yield* profile.applyActions(actions);
      yield* profile.removeTemporaryFiles;
      yield* Effect.forEach(
        [paths.pickerStampFile, paths.checkedProfileFile, paths.moduleLoadedFile, paths.binDir],
        (yield* UserFiles).removePath,
      );
      yield* Console.log(
        actions.length > 0
          ? `Setup was reverted. Any API keys remain in ${paths.envFile}. Restart Claude Code.`
          : "Your settings contain no cc-proxy entries.",
      );
      yield* withReloadedConfig(stopProxyAndPrint);
      if (hasInstalledPlugin(snapshot.settings)) {
        yield* Console.log(
          "The plugin is still installed and would restart the proxy. Remove it with `claude plugin uninstall cc-proxy`.",
        );
      }
    },
    Effect.scoped,
    withConfig,
  ),
).pipe(
  Command.withDescription("Stop the proxy and revert the changes made by setup. Keeps your API keys."),
  Command.withExamples([
    { command: "cc-proxy uninstall", description: "Review the changes, then confirm" },
    { command: "cc-proxy uninstall -y", description: "Skip the confirmation" },
  ]),
);
