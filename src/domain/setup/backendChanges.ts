// Computes the changes to `~/.env` and the settings when the user replaces a backend's key or removes the backend.

import {
  FALLBACK_MODEL_KEY,
  listConfiguredModels,
  listFallbackModels,
  setModelSetting,
} from "../claudeCode/modelSlots.ts";
import type { ClaudeSettings } from "../claudeCode/settings.ts";
import { type BillingMode, CONFIG_OPTIONS, type Env, parseConfig, splitList } from "../config.ts";
import {
  type AnyBackend,
  getBackendBaseUrl,
  getKeyCommandVariable,
  getKeyVariable,
  getKindVariable,
  getUrlOverrideVariable,
  type Provider,
} from "../providers/provider.ts";
import { resolveModelArgument } from "../routing/modelArgument.ts";
import { type RoutingTable, resolveBackend } from "../routing/route.ts";
import type { RoutingContext } from "./connect.ts";
import type { PreviousRoutes } from "./preserveRoutes.ts";
import { ASSIGNED_ROLES_VARIABLE, getAssignedRoles, ROLE_SETTING_KEYS } from "./roleVariables.ts";

type EnvUpdates = Record<string, string>;

const listKeyVariables = ({ id, key }: Provider): string[] => [
  ...new Set([key?.variable ?? getKeyVariable(id), getKeyVariable(id), getKeyCommandVariable(id)]),
];

const toRemovals = (names: ReadonlyArray<string | undefined>): EnvUpdates =>
  Object.fromEntries(names.flatMap((name) => (name ? [[name, ""]] : [])));

/** Sets the key or the key command of `provider`, and removes the other. */
export const buildKeyUpdate = (provider: Provider, source: { key: string } | { command: string }): EnvUpdates => {
  const variables = listKeyVariables(provider);
  const update =
    "key" in source ? { [variables[0] ?? ""]: source.key } : { [getKeyCommandVariable(provider.id)]: source.command };
  return { ...toRemovals(variables), ...update };
};

export const buildBillingUpdate = (backendId: string, env: Env, mode: BillingMode | undefined): EnvUpdates => {
  const modes = new Map(parseConfig(env).values.billing);
  if (mode) modes.set(backendId, mode);
  else if (!modes.delete(backendId)) return {};
  return { [CONFIG_OPTIONS.billing.variable]: [...modes].map((entry) => entry.join(":")).join() };
};

/** Removes the variables of `provider`, and its entries in the options that list backends or models. */
export const buildRemovalUpdate = (provider: Provider, env: Env, table: RoutingTable): EnvUpdates => {
  const { id, urlVariable, catalog } = provider;
  const { failoverModels, compress, clientCertBackends } = CONFIG_OPTIONS;
  const removeEntries = ({ variable }: { variable: string }, isMatch: (entry: string) => boolean) => {
    const entries = splitList(env[variable]);
    return entries.some(isMatch) ? { [variable]: entries.filter((entry) => !isMatch(entry)).join() } : {};
  };
  const isBackendName = (entry: string) => entry.toLowerCase() === id;
  const isBackendModel = (entry: string) =>
    isBackendName(entry) || resolveBackend(table, resolveModelArgument(entry, [], table))?.provider.id === id;
  return {
    ...toRemovals(listKeyVariables(provider)),
    ...toRemovals([getUrlOverrideVariable(id), urlVariable, getKindVariable(id), catalog.listVariable]),
    ...buildBillingUpdate(id, env, undefined),
    ...removeEntries(failoverModels, isBackendModel),
    ...removeEntries(compress, isBackendName),
    ...removeEntries(clientCertBackends, isBackendName),
  };
};

/**
 * Returns the backends that the user removed, and `previousTable` with the keys that the user replaced, because a new
 * key at the same URL is no route change.
 */
export const applyBackendChanges = (
  { table, previousTable = table }: RoutingContext,
  enteredVariables: ReadonlyArray<string> = [],
) => {
  const removedBackendIds: string[] = [];
  const backends = new Map(previousTable.backends);
  for (const [id, previous] of previousTable.backends) {
    const variables = [...listKeyVariables(previous.provider), getUrlOverrideVariable(id)];
    if (previous.state !== "ready" || !variables.some((name) => enteredVariables.includes(name))) continue;
    const next = table.backends.get(id);
    if (next === undefined || next.state === "unset") removedBackendIds.push(id);
    else if (next.state === "ready" && getBackendBaseUrl(next) === getBackendBaseUrl(previous)) backends.set(id, next);
  }
  const defaultBackend: AnyBackend =
    backends.get(previousTable.defaultBackend.provider.id) ?? previousTable.defaultBackend;
  return { previousTable: { ...previousTable, backends, defaultBackend }, removedBackendIds };
};

/** Removes the models of `backendIds` from `settings`. Returns the routes that remain to be preserved. */
export const dropBackendRoutes = (
  settings: ClaudeSettings,
  previous: PreviousRoutes,
  backendIds: ReadonlyArray<string>,
): PreviousRoutes => {
  const isRemoved = (id: string) => backendIds.includes(previous.resolveDestination(id).backend ?? "");
  for (const { settingKey, id } of listConfiguredModels(settings)) {
    if (!isRemoved(id)) continue;
    setModelSetting(settings, settingKey, undefined);
    const [role] = Object.entries(ROLE_SETTING_KEYS).find(([, roleKey]) => roleKey === settingKey) ?? [];
    const remainingRoles = getAssignedRoles(settings).filter((assignedRole) => assignedRole !== role);
    setModelSetting(settings, ASSIGNED_ROLES_VARIABLE, remainingRoles.join() || undefined);
  }
  const fallbackModels = listFallbackModels(settings);
  if (fallbackModels.some(isRemoved)) settings[FALLBACK_MODEL_KEY] = fallbackModels.filter((id) => !isRemoved(id));
  if (fallbackModels.length > 0 && fallbackModels.every(isRemoved)) delete settings[FALLBACK_MODEL_KEY];
  return {
    resolvedSlots: previous.resolvedSlots.filter(({ id }) => !isRemoved(id)),
    resolveDestination: (id) => (isRemoved(id) ? { description: "removed" } : previous.resolveDestination(id)),
  };
};
