import * as Console from "effect/Console";
import * as Prompt from "effect/cli/Prompt";
import * as Effect from "effect/Effect";
import { stripContextSuffix } from "../../domain/models/id.ts";
import { claude } from "../../domain/providers/builtIn/claude.ts";
import type { Role, RoleAssignments, RoleUpdates } from "../../domain/setup/roles.ts";
import { getRoleModels, listPickerModelIds, ROLE_NAMES, ROLES } from "../../domain/setup/roles.ts";
import { escapeControlCharacters, formatColumns } from "../../domain/text.ts";
import { Profile } from "../../services/Profile.ts";
import { CommandError, withConfig, withReloadedConfig } from "../runtime.ts";
import { rejectSudo } from "../setup/preconditions.ts";
import { formatUnsetRole, NO_MODEL, planRoleUpdates, printRoles, readRoleState } from "../setup/roles.ts";
import { createMultiSelectPrompt } from "./multiSelect.ts";

const confirmAction = (message: string) => Prompt.run(Prompt.Confirm({ message, initial: false }));
export const isTerminal = () => Boolean(process.stdin.isTTY && process.stdout.isTTY);

/**
 * Plans `updates` again and applies them, unless the route changes differ from `confirmedChanges`. The caller holds the
 * lock.
 */
const applyRoleUpdates = Effect.fnUntraced(function* (updates: RoleUpdates, confirmedChanges: string) {
  const profile = yield* Profile;
  const { actions, routeChanges } = yield* planRoleUpdates(updates);
  if (routeChanges !== confirmedChanges)
    return yield* new CommandError({
      reason: "Your settings were modified concurrently.",
      hint: "Run the command again.",
    });
  yield* profile.validateActions(actions);
  yield* profile.applyActions(actions);
});

/** Returns whether `updates` were applied. */
export const updateRoles = Effect.fnUntraced(function* (updates: RoleUpdates, skipsConfirmation: boolean) {
  yield* rejectSudo;
  const confirmedChanges = (yield* planRoleUpdates(updates)).routeChanges;
  if (confirmedChanges) {
    yield* Console.error(`These routes will also change:\n${confirmedChanges}`);
    if (!skipsConfirmation && !isTerminal())
      return yield* new CommandError({
        reason: "Nothing was changed.",
        hint: "Add --yes to confirm the route changes.",
      });
    if (!skipsConfirmation && !(yield* confirmAction("Change these routes?"))) return false;
  }
  // Acquire the lock after the confirmation, so that a hook does not block on user input.
  yield* (yield* Profile).acquireLock;
  yield* withReloadedConfig(applyRoleUpdates(updates, confirmedChanges));
  return true;
}, Effect.scoped);

const promptForModels = (role: Role, assignments: RoleAssignments) => {
  const currentIds = getRoleModels(assignments, role).map(stripContextSuffix);
  const ids = [...new Set([...listPickerModelIds(assignments.settings).map(stripContextSuffix), ...currentIds])];
  const choices = [...ids, ...(assignments.hasLogin ? [claude.id] : [])].map((value) => ({
    title: escapeControlCharacters(value),
    value,
  }));
  const message = ROLES[role].description;
  if (ROLES[role].isList) return Prompt.run(createMultiSelectPrompt(message, choices, currentIds));
  const prompt = Prompt.AutoComplete({ message, choices: [...choices, { title: NO_MODEL, value: NO_MODEL }] });
  return Effect.map(Prompt.run(prompt), (modelId) => (modelId === NO_MODEL ? [] : [modelId]));
};

export const RESTART_NOTICE = "Restart Claude Code for this to take effect.";

/** Saves each update immediately, so Ctrl-C only closes the dialog. */
export const promptForRoles = Effect.gen(function* () {
  let hasChanged = false;
  const promptForOneRole = Effect.gen(function* () {
    const { assignments } = yield* readRoleState;
    const titles = formatColumns(
      ROLE_NAMES.map((role) => [
        role,
        getRoleModels(assignments, role).map(stripContextSuffix).join(", ") || formatUnsetRole(role),
      ]),
    ).split("\n");
    const choices = [
      { title: "Done", value: undefined },
      ...ROLE_NAMES.map((value, index) => ({ title: titles[index] ?? "", value })),
    ];
    const role = yield* Prompt.run(Prompt.Select<Role | undefined>({ message: "Change a role?", choices }));
    if (!role) return false;
    const applyUpdate = updateRoles({ [role]: yield* promptForModels(role, assignments) }, false);
    if (
      yield* Effect.catchTag(
        applyUpdate,
        ["CommandError", "InvalidSettingsError", "WriteConflictError"],
        ({ message }) => Effect.as(Console.error(message), false),
      )
    )
      hasChanged = true;
    return true;
  });
  yield* Effect.catchTag(
    Effect.repeat(withReloadedConfig(promptForOneRole), { while: (shouldContinue) => shouldContinue }),
    "QuitError",
    () => Effect.void,
  );
  if (hasChanged) yield* Effect.andThen(withReloadedConfig(printRoles(false)), Console.log(RESTART_NOTICE));
});

/** The last prompt of setup. It is skipped if the picker has no models. */
export const offerRoleSelection = Effect.gen(function* () {
  if (listPickerModelIds((yield* (yield* Profile).readSettings).settings).length === 0) return;
  yield* Console.log(
    "Models can have roles: planning, building, subagents, web search, or taking over\nat a usage limit or in an outage. Change them later with `cc-proxy roles` or /cc-proxy:roles.",
  );
  if (yield* Effect.orElseSucceed(confirmAction("Choose roles now?"), () => false)) yield* withConfig(promptForRoles);
});
