import * as Console from "effect/Console";
import * as Command from "effect/cli/Command";
import * as Flag from "effect/cli/Flag";
import * as Effect from "effect/Effect";
import { splitList } from "../../domain/config.ts";
import { repeatListFlags } from "../../domain/listArguments.ts";
import { claude } from "../../domain/providers/builtIn/claude.ts";
import type { Role } from "../../domain/setup/roles.ts";
import { ROLE_NAMES, ROLES } from "../../domain/setup/roles.ts";
import { BackendServicesLive } from "../../layers/app.ts";
import { makeBooleanFlag } from "../flags.ts";
import { isTerminal, promptForRoles, RESTART_NOTICE, updateRoles } from "../prompts/roles.ts";
import { withConfig, withReloadedConfig } from "../runtime.ts";
import { NO_MODEL, printRoles, rejectUnlistedModels } from "../setup/roles.ts";

const makeRoleFlag = (role: Role) => {
  const { description, isList } = ROLES[role];
  const parseModelIds = (text: string) => (text.trim().toLowerCase() === NO_MODEL ? [] : splitList(text));
  return Flag.String(role).pipe(
    Flag.withDescription(`${description}${isList ? " (separated by commas or spaces)" : ""}.`),
    Flag.filter(
      (text) => splitList(text).length > 0,
      () => `a model id or "${NO_MODEL}"`,
    ),
    Flag.atLeast(0),
    Flag.map((values) => (values.length > 0 ? parseModelIds(values.join(",")) : undefined)),
  );
};

export const normalizeRolesArguments = (args: ReadonlyArray<string>): string[] =>
  repeatListFlags(
    args,
    ROLE_NAMES.filter((role) => ROLES[role].isList).map((role) => `--${role}`),
  );

export const rolesCommand = Command.make(
  "roles",
  {
    updates: Object.fromEntries(ROLE_NAMES.map((role) => [role, makeRoleFlag(role)])),
    yes: makeBooleanFlag("yes", "Skip the confirmation when other models that use the same alias also change."),
    force: makeBooleanFlag("force", "Accept a model that its provider does not list."),
    json: makeBooleanFlag("json", "Print the roles as JSON."),
  },
  Effect.fnUntraced(function* ({ updates, yes, force, json }) {
    const hasUpdates = Object.values(updates).some(Boolean);
    if (hasUpdates && !force) yield* Effect.provide(rejectUnlistedModels(updates), BackendServicesLive);
    if (hasUpdates && !(yield* updateRoles(updates, yes))) return yield* Console.log("Nothing was changed.");
    yield* hasUpdates ? withReloadedConfig(printRoles(json)) : printRoles(json);
    if (json) return;
    if (hasUpdates) yield* Console.log(RESTART_NOTICE);
    else if (isTerminal()) yield* promptForRoles;
    else
      yield* Console.log(`To change a role, pass --<role> <model>. The model may also be ${claude.id} or ${NO_MODEL}.`);
  }, withConfig),
).pipe(
  Command.withDescription(
    `Show or change the model assigned to each role. Each value is a model id, a backend name or "${NO_MODEL}".`,
  ),
  Command.withExamples([
    { command: "cc-proxy roles --plan opus --build glm", description: "Plan with Opus, and build with GLM" },
    { command: "cc-proxy roles --when-spent glm,deepseek -y", description: "Fail over to GLM, then to DeepSeek" },
    { command: "cc-proxy roles --subagents none", description: "Unset a role" },
  ]),
);
