import * as Console from "effect/Console";
import * as Effect from "effect/Effect";
import { isFailure } from "../../domain/failure.ts";
import { getUpstreamModelId } from "../../domain/models/identity.ts";
import { isAnthropic } from "../../domain/providers/provider.ts";
import { resolveModelArgument } from "../../domain/routing/modelArgument.ts";
import { resolveRoute } from "../../domain/routing/route.ts";
import { createDestinationResolver, formatResolvedSlot, formatRouteChanges } from "../../domain/setup/destinations.ts";
import { hasPlaceholderToken } from "../../domain/setup/noAccount.ts";
import { getOriginalSettings, isProfileConnected, planRoleUpdateActions } from "../../domain/setup/plan.ts";
import type { Role, RoleAssignments, RoleUpdates } from "../../domain/setup/roles.ts";
import {
  applyRoleUpdates,
  buildRoleNotices,
  getRoleModels,
  listPickerModelIds,
  ROLE_NAMES,
  ROLES,
  resolveAliasSlots,
} from "../../domain/setup/roles.ts";
import { escapeControlCharacters, findClosestMatch, formatColumns, quoteText } from "../../domain/text.ts";
import { BackendTable, CurrentConfig } from "../../services/ConfigStore.ts";
import { Discovery } from "../../services/Discovery.ts";
import { Profile } from "../../services/Profile.ts";
import { CommandError, getProxyEndpoint, printJson } from "../runtime.ts";
import { getClientShellEnv } from "./resolveProxy.ts";

export const NO_MODEL = "none";

export const readRoleState = Effect.gen(function* () {
  const snapshot = yield* (yield* Profile).readSnapshot;
  const { settings } = snapshot;
  if (!isProfileConnected(snapshot)) return yield* new CommandError({ reason: "Run `cc-proxy setup` first." });
  const assignments: RoleAssignments = {
    settings,
    shell: yield* getClientShellEnv(settings),
    hasLogin: !hasPlaceholderToken(settings),
    failoverModels: (yield* CurrentConfig).failoverModels,
  };
  return { snapshot, assignments, routing: { endpoint: yield* getProxyEndpoint, table: yield* BackendTable } };
});

export const formatUnsetRole = (role: Role): string => (ROLES[role].isList ? NO_MODEL : "the session's model");

export const printRoles = Effect.fnUntraced(function* (asJson: boolean) {
  const { assignments, routing } = yield* readRoleState;
  const resolveDestination = createDestinationResolver(assignments, routing.endpoint, routing.table);
  const [aliases, notes] = [resolveAliasSlots(assignments, routing), buildRoleNotices(assignments)];
  if (asJson) {
    const describeModel = (id: string) => ({
      id,
      backend: resolveDestination(id).url ? resolveDestination(id).backend : null,
      goesTo: resolveDestination(id).description,
    });
    return yield* printJson({
      roles: Object.fromEntries(ROLE_NAMES.map((role) => [role, getRoleModels(assignments, role).map(describeModel)])),
      aliases: Object.fromEntries(
        aliases.map(({ name, id, followers }) => [name, { ...describeModel(id), followers }]),
      ),
      notes,
    });
  }
  const rows = ROLE_NAMES.flatMap((role) => {
    const texts = getRoleModels(assignments, role).map((id) => `${id} -> ${resolveDestination(id).description}`);
    return (texts.length > 0 ? texts : [formatUnsetRole(role)]).map((text, index) => [index === 0 ? role : "", text]);
  });
  const aliasRows = aliases.flatMap((alias) => [
    [alias.name, formatResolvedSlot(alias)],
    ["", `for ${alias.followers.join(", ")}`],
  ]);
  const lines = formatColumns([...rows, [], ...aliasRows]).split("\n");
  lines.splice(rows.length + 1, 0, "Other uses of each alias:");
  yield* Console.log([...lines, ...(notes.length > 0 ? ["", ...notes.map(escapeControlCharacters)] : [])].join("\n"));
});

export const planRoleUpdates = Effect.fnUntraced(function* (updates: RoleUpdates) {
  const { snapshot, assignments, routing } = yield* readRoleState;
  const outcome = applyRoleUpdates(assignments, updates, routing, getOriginalSettings(snapshot, routing));
  if (isFailure(outcome)) return yield* new CommandError({ reason: `${outcome.message} Nothing was changed.` });
  const failoverModels = updates["when-spent"] && outcome.next.failoverModels;
  if (failoverModels && snapshot.envFile.error) return yield* new CommandError({ reason: snapshot.envFile.error });
  return {
    routeChanges: formatRouteChanges(outcome.routeChanges),
    actions: planRoleUpdateActions(snapshot, routing, outcome.next.settings, failoverModels),
  };
});

/** Fails if a provider's model list lacks a model in `updates`. A list that cannot be fetched rejects nothing. */
export const rejectUnlistedModels = Effect.fnUntraced(function* (updates: RoleUpdates) {
  // Reports an invalid update without a request to any provider.
  yield* planRoleUpdates(updates);
  const { assignments, routing } = yield* readRoleState;
  const pickerIds = listPickerModelIds(assignments.settings);
  const routes = Object.values(updates)
    .flatMap((modelArguments) => modelArguments ?? [])
    .map((argument) => resolveModelArgument(argument, pickerIds, routing.table))
    .filter((id) => !pickerIds.includes(id))
    .map((id) => resolveRoute(routing.table, id))
    .flatMap((route) => (isFailure(route) || isAnthropic(route.backend.provider) ? [] : route));
  for (const [backend, backendRoutes] of Map.groupBy(routes, ({ backend }) => backend)) {
    const { entries, errors } = yield* (yield* Discovery).fetchCatalog(backend);
    if (errors.length > 0 || entries.length === 0) continue;
    const listedIds = [...entries.map(getUpstreamModelId), ...backend.configuredModelIds];
    const isListed = (model: string) =>
      listedIds.some(
        (id) => [model, `${model}:latest`].includes(id.toLowerCase()) || id === model.replace(/:\w+$/, ""),
      );
    const { model } = backendRoutes.find(({ model = "" }) => !isListed(model.toLowerCase())) ?? {};
    if (model === undefined) continue;
    const match = findClosestMatch(model, listedIds);
    return yield* new CommandError({
      reason: `${backend.provider.name} does not list the model ${quoteText(model)}.${match ? ` The closest match is ${quoteText(match)}.` : ""}`,
      hint: "Nothing was changed. See `cc-proxy models`, or add --force.",
    });
  }
});
