import * as Command from "effect/cli/Command";
import * as Effect from "effect/Effect";
import { makeBooleanFlag } from "../flags.ts";
import { promptForApiKeys, requireTerminal } from "../prompts/providers.ts";
import { offerRoleSelection } from "../prompts/roles.ts";
import { runSetup } from "../setup/runSetup.ts";

export const setupCommand = Command.make(
  "setup",
  {
    yes: makeBooleanFlag("yes", "Skip all prompts and use the existing API keys."),
    dryRun: makeBooleanFlag("dry-run", "Show the changes that --yes would make, without applying them."),
    statusline: makeBooleanFlag("statusline", "Also show quotas in Claude Code's statusline."),
    replace: makeBooleanFlag("replace", "Allow route changes, and replacing an existing base URL or statusline."),
    withoutClaude: makeBooleanFlag(
      "without-claude",
      "Configure for use without a Claude account. Required only if setup cannot detect this.",
    ),
  },
  // Prompt for roles after `runSetup` has released the lock. They are saved separately.
  Effect.fnUntraced(function* (flags) {
    const isInteractive = !flags.yes && !flags.dryRun;

    if (isInteractive) yield* requireTerminal;
    yield* runSetup({ ...flags, yes: !isInteractive }, (env) =>
      isInteractive ? promptForApiKeys(env) : Effect.succeed({}),
    );
    if (isInteractive) yield* offerRoleSelection;
  }),
).pipe(
  Command.withDescription("Store your API keys, start the proxy and configure Claude Code to use it."),
  Command.withExamples([
    { command: "cc-proxy setup", description: "Choose providers and enter their API keys" },
    { command: "cc-proxy setup --dry-run", description: "Show the changes without making them" },
    { command: "cc-proxy setup -y", description: "Use the API keys in ~/.env, without prompts" },
  ]),
);
