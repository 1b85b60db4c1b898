// The roles that `cc-proxy roles` assigns to models, and their representation in Claude Code's settings.

import { isEnvFlagEnabled } from "../claudeCode/env.ts";
import {
  FALLBACK_MODEL_KEY,
  FORCE_SUBAGENT_MODEL_VARIABLE,
  getModelSetting,
  hasClaudeInName,
  isModelAlias,
  isModelAvailable,
  listFallbackModels,
  listModelSlots,
  type ModelSettingKey,
  type ModelSlot,
  setModelSetting,
} from "../claudeCode/modelSlots.ts";
import { type ClaudeSettings, getSettingsEnv } from "../claudeCode/settings.ts";
import { CONFIG_OPTIONS } from "../config.ts";
import { Failure } from "../failure.ts";
import { asArray, asString, getField } from "../json/accessors.ts";
import { resolveClaudeAlias } from "../models/catalog.ts";
import { stripContextSuffix } from "../models/id.ts";
import { claude } from "../providers/builtIn/claude.ts";
import { resolveModelArgument } from "../routing/modelArgument.ts";
import type { RoutingTable } from "../routing/route.ts";
import { quoteText } from "../text.ts";
import { isAliasOption, SPLIT_ALIAS, syncAliasOptions } from "./aliasOptions.ts";
import { updateClassifierPin } from "./classifierModel.ts";
import type { RoutingContext } from "./connect.ts";
import {
  type ClientState,
  createDestinationResolver,
  isRouteChange,
  type ResolvedSlot,
  type RouteChange,
  resolveModelSlots,
} from "./destinations.ts";
import { addAliasOverrides, hasPlaceholderToken } from "./noAccount.ts";
import { getOptionModelId } from "./picker.ts";
import {
  AGENT_VARIABLES,
  ASSIGNED_ROLES_VARIABLE,
  getAgentModels,
  getAssignedRoles,
  MAX_AGENT_COUNT,
  ROLE_SETTING_KEYS,
} from "./roleVariables.ts";

/** The role definitions. `alias` is the model family that is used when the role is assigned to `claude`. */
export const ROLES = {
  plan: { description: "The model in plan mode", alias: "opus", isList: false },
  build: { description: "The model outside plan mode", alias: "sonnet", isList: false },
  subagents: { description: "The default model for subagents", alias: "sonnet", isList: false },
  search: { description: "The model for web search", alias: "sonnet", isList: false },
  agents: { description: "Models available as named subagents", alias: "opus", isList: true },
  "when-spent": { description: "Failover models for an exhausted quota, in order", alias: "opus", isList: true },
  "when-unavailable": { description: "Fallback models for an outage, in order", alias: "opus", isList: true },
};
export type Role = keyof typeof ROLES;
export const ROLE_NAMES = Object.keys(ROLES) as Role[];

/** The user's model arguments for each role to change. An empty array clears the role. */
export type RoleUpdates = Partial<Record<Role, ReadonlyArray<string>>>;

export interface RoleAssignments extends ClientState {
  readonly failoverModels: ReadonlyArray<string>;
}

/** Claude Code ignores any further entries of `fallbackModel`. */
const MAX_FALLBACK_MODELS = 3;

const SPLIT_ROLES = ["plan", "build"] as const;
const isSplitRole = (role: Role): boolean => SPLIT_ROLES.some((splitRole) => splitRole === role);

const mergeShellEnv = ({ settings, shell }: ClientState): ClaudeSettings => ({
  ...settings,
  env: { ...shell, ...settings.env },
});
const getDefaultModelKey = (client: ClientState): ModelSettingKey =>
  getModelSetting(mergeShellEnv(client), "ANTHROPIC_MODEL") ? "ANTHROPIC_MODEL" : "model";
const isSplit = (client: ClientState): boolean =>
  stripContextSuffix(getModelSetting(mergeShellEnv(client), getDefaultModelKey(client)) ?? "") === SPLIT_ALIAS;
const isSubagentModelForced = (client: ClientState): boolean =>
  isEnvFlagEnabled(getSettingsEnv(mergeShellEnv(client))[FORCE_SUBAGENT_MODEL_VARIABLE]);

/** Returns the model IDs of the picker options other than the alias options, with their context window suffixes. */
export const listPickerModelIds = (settings: unknown): string[] =>
  asArray(getField(settings, "modelPicker", "options")).flatMap(
    (option) => (!isAliasOption(option) && asString(getField(option, "model"))) || [],
  );

const validateModelId = (id: string, client: ClientState, { endpoint, table }: RoutingContext): Failure | undefined => {
  if (!/^[\x21-\x7e]{1,200}$/.test(id) || isModelAlias(id))
    return new Failure(`${quoteText(id)} is not a valid model ID.`);
  const { url, description, backend } = createDestinationResolver(client, endpoint, table)(id);
  if (url === undefined) return new Failure(`Model ${quoteText(id)} is ${description.replace(/\.?$/, ".")}`);
  const isUnknownModel =
    backend === claude.id && !hasClaudeInName(id) && !listPickerModelIds(client.settings).includes(id);
  return isUnknownModel ? new Failure(`No backend serves model ${quoteText(id)}. See \`cc-proxy models\`.`) : undefined;
};

const validateRoleModels = (role: Role, ids: ReadonlyArray<string>, client: ClientState): Failure | undefined => {
  const { variable, parse, expectedFormat } = CONFIG_OPTIONS.failoverModels;
  const { availableModels } = client.settings;
  // `availableModels` does not restrict the model behind an alias, which is how `plan` and `build` are stored.
  const unavailableId =
    !isSplitRole(role) && Array.isArray(availableModels) && ids.find((id) => !isModelAvailable(availableModels, id));
  if (unavailableId)
    return new Failure(`Model ${quoteText(unavailableId)} is not in availableModels in your settings.`);
  if (role === "when-spent")
    return parse(ids.join())?.length === ids.length
      ? undefined
      : new Failure(`Invalid ${variable}: expected ${expectedFormat}.`);
  if (role === "when-unavailable")
    return ids.length > MAX_FALLBACK_MODELS
      ? new Failure(`--when-unavailable accepts at most ${MAX_FALLBACK_MODELS} models.`)
      : undefined;
  if (!ROLES[role].isList && ids.length > 1)
    return new Failure(`--${role} accepts one model, but got ${ids.map(quoteText).join(", ")}.`);
  if (role !== "agents") {
    const settingKey = ROLE_SETTING_KEYS[role];
    return ids.length === 0 && client.shell[settingKey]
      ? new Failure(`${settingKey} is set in your shell. Unset it there.`)
      : undefined;
  }
  if (ids.length > MAX_AGENT_COUNT) return new Failure(`--agents accepts at most ${MAX_AGENT_COUNT} models.`);
  return ids.length > 0 && isSubagentModelForced(client) ? new Failure(FORCED_SUBAGENT_MESSAGE) : undefined;
};

const FORCED_SUBAGENT_MESSAGE = `${FORCE_SUBAGENT_MODEL_VARIABLE} forces one model for all subagents, so --agents has no effect. Unset the variable.`;

/**
 * Returns the settings with the models in `ids` assigned to their roles. `originalSettings` excludes setup's changes.
 */
const assignModels = (
  current: ClientState,
  ids: RoleUpdates,
  originalSettings: ClaudeSettings,
  table: RoutingTable,
): ClaudeSettings => {
  const settings = structuredClone(current.settings);
  const assignedRoles = new Set(getAssignedRoles(settings));
  const assignRole = (role: keyof typeof ROLE_SETTING_KEYS, id: string | undefined) => {
    // An unset alias tracks Claude's newest model, so the alias's default ID is not written.
    const isAliasDefault =
      isSplitRole(role) && id === resolveClaudeAlias(ROLES[role].alias) && !current.shell[ROLE_SETTING_KEYS[role]];
    setModelSetting(settings, ROLE_SETTING_KEYS[role], isAliasDefault ? undefined : id);
    if (id === undefined) assignedRoles.delete(role);
    else assignedRoles.add(role);
  };

  for (const role of ["subagents", "search"] as const) if (ids[role]) assignRole(role, ids[role][0]);
  if (ids["when-unavailable"]?.length) settings[FALLBACK_MODEL_KEY] = ids["when-unavailable"];
  else if (ids["when-unavailable"]) delete settings[FALLBACK_MODEL_KEY];
  if (ids.agents)
    for (const [index, settingKey] of AGENT_VARIABLES.entries())
      setModelSetting(settings, settingKey, ids.agents[index]);

  const [mainSlot, ...otherSlots] = listModelSlots(current.settings, current.shell);
  const findAliasSlot = (splitRole: "plan" | "build") => otherSlots.find(({ name }) => name === ROLES[splitRole].alias);
  const settingKey = getDefaultModelKey(current);
  const isEndingSplit = SPLIT_ROLES.some((splitRole) => ids[splitRole]?.length === 0);
  if (isEndingSplit) {
    // The model of the remaining role becomes the default model for both modes.
    const remainingRole = SPLIT_ROLES.find((splitRole) => ids[splitRole]?.length !== 0);
    const requestedId = remainingRole && ids[remainingRole]?.[0];
    const assignedId =
      remainingRole && assignedRoles.has(remainingRole)
        ? getModelSetting(settings, ROLE_SETTING_KEYS[remainingRole])
        : undefined;
    const originalId =
      stripContextSuffix(getModelSetting(originalSettings, settingKey) ?? "") === SPLIT_ALIAS
        ? undefined
        : getModelSetting(originalSettings, settingKey);
    if (requestedId || isSplit(current)) setModelSetting(settings, settingKey, requestedId ?? assignedId ?? originalId);
    for (const splitRole of SPLIT_ROLES)
      if (assignedRoles.has(splitRole) || ids[splitRole]) assignRole(splitRole, undefined);
  } else if (SPLIT_ROLES.some((splitRole) => ids[splitRole])) {
    for (const splitRole of SPLIT_ROLES) {
      // The role that is not in `ids` keeps the current default model.
      const shouldKeepDefault =
        !isSplit(current) &&
        !assignedRoles.has(splitRole) &&
        !mainSlot?.isBuiltIn &&
        mainSlot?.id !== findAliasSlot(splitRole)?.id;
      const id = ids[splitRole]?.[0] ?? (shouldKeepDefault ? mainSlot?.id : undefined);
      if (id) assignRole(splitRole, id);
    }
    if (!isSplit(current)) setModelSetting(settings, settingKey, SPLIT_ALIAS);
  }
  setModelSetting(
    settings,
    ASSIGNED_ROLES_VARIABLE,
    ROLE_NAMES.filter((role) => assignedRoles.has(role)).join() || undefined,
  );
  if (isEndingSplit && hasPlaceholderToken(settings)) addAliasOverrides(settings, originalSettings, table);
  syncAliasOptions(settings, originalSettings);
  return settings;
};

/** Whether `updates` explicitly targets this slot. A route change in any other slot requires the user's consent. */
const isUpdateTarget = ({ kind, name }: ModelSlot, updates: RoleUpdates): boolean =>
  (kind === "default" && Boolean(updates.build || updates.plan?.length === 0)) ||
  ((kind === "subagents" || kind === "search") && Boolean(updates[kind])) ||
  (kind === "fallback" && Boolean(updates["when-unavailable"])) ||
  (kind === "variable" && AGENT_VARIABLES.includes(name));

/** Stricter than `isRouteChange`: it also counts a slot that becomes routable, or is unroutable for another reason. */
const hasDestinationChanged = (before: ResolvedSlot, after: ResolvedSlot): boolean =>
  isRouteChange(before.destination, after.destination) ||
  before.destination.backend !== after.destination.backend ||
  before.destination.errorCode !== after.destination.errorCode ||
  (after.destination.errorCode === "rejected" && before.id !== after.id);

const formatSlotName = ({ kind, name }: ModelSlot): string => {
  if (kind === "alias") return `/model ${name} and agents that specify it`;
  return kind === "autoMode" ? "auto mode's safety check" : name;
};

export interface RoleUpdateResult {
  readonly next: RoleAssignments;
  /** The indirect route changes, in slots that resolve through an alias or the default model. */
  readonly routeChanges: ReadonlyArray<RouteChange>;
}

export const applyRoleUpdates = (
  current: RoleAssignments,
  updates: RoleUpdates,
  routing: RoutingContext,
  originalSettings: ClaudeSettings,
): RoleUpdateResult | Failure => {
  const { endpoint, table } = routing;
  const ids: RoleUpdates = {};
  for (const role of ROLE_NAMES) {
    const resolvedIds = updates[role]?.map((argument) =>
      resolveModelArgument(argument, listPickerModelIds(current.settings), table, ROLES[role].alias),
    );
    if (!resolvedIds) continue;
    ids[role] = [...new Set(role === "when-spent" ? resolvedIds.map(stripContextSuffix) : resolvedIds)];
    const failure =
      resolvedIds.map((id) => validateModelId(id, current, routing)).find(Boolean) ??
      validateRoleModels(role, ids[role], current);
    if (failure) return failure;
  }
  const next: RoleAssignments = {
    ...current,
    settings: assignModels(current, ids, originalSettings, table),
    failoverModels: ids["when-spent"] ?? current.failoverModels,
  };
  updateClassifierPin(next.settings, originalSettings, routing);
  const nextSlots = resolveModelSlots(next, endpoint, table);
  const routeChanges = resolveModelSlots(current, endpoint, table).flatMap((slot) => {
    const nextSlot = nextSlots.find(({ name }) => name === slot.name);
    return nextSlot && hasDestinationChanged(slot, nextSlot) && !isUpdateTarget(slot, updates)
      ? { slotName: formatSlotName(slot), from: slot.destination, to: nextSlot.destination }
      : [];
  });
  return { next, routeChanges };
};

/** Returns the model IDs assigned to `role`. If empty, the role uses the session's model or is disabled. */
export const getRoleModels = (current: RoleAssignments, role: Role): ReadonlyArray<string> => {
  if (role === "when-spent") return current.failoverModels;
  if (role === "when-unavailable") return listFallbackModels(current.settings);
  if (role === "agents") return getAgentModels(current.settings);
  const findIds = (isMatch: (slot: ModelSlot) => boolean) =>
    listModelSlots(current.settings, current.shell)
      .filter(isMatch)
      .map(({ id }) => id);
  if (role === "plan" || role === "build")
    return isSplit(current) ? findIds(({ name }) => name === ROLES[role].alias) : [];
  return getModelSetting(mergeShellEnv(current), ROLE_SETTING_KEYS[role]) ? findIds(({ kind }) => kind === role) : [];
};

/** Returns the resolved slot of each alias. `followers` names the slots that resolve through that alias. */
export const resolveAliasSlots = (current: ClientState, { endpoint, table }: RoutingContext) => {
  const slots = resolveModelSlots(current, endpoint, table);
  return slots
    .filter(({ kind }) => kind === "alias")
    .map((alias) => ({
      ...alias,
      followers: slots
        .filter(({ kind, settingKey }) => settingKey === alias.settingKey && kind !== "default")
        .map(formatSlotName),
    }));
};

/** Returns notices for the cases in which Claude Code's behavior differs from the displayed role assignments. */
export const buildRoleNotices = (current: RoleAssignments): string[] => {
  const assignedRoles = getAssignedRoles(current.settings);
  const getSplitModelId = (splitRole: "plan" | "build") =>
    stripContextSuffix(getModelSetting(current.settings, ROLE_SETTING_KEYS[splitRole]) ?? claude.id);
  const splitRole = SPLIT_ROLES.find((role) => assignedRoles.includes(role));
  const restoreCommand = splitRole && `cc-proxy roles --${splitRole} ${getSplitModelId(splitRole)}`;
  const optionIds = (current.settings.modelPicker?.options ?? []).map(getOptionModelId);
  const assignedIds = new Set(ROLE_NAMES.flatMap((role) => getRoleModels(current, role).map(stripContextSuffix)));
  return [
    isSplit(current)
      ? "Shift+Tab enters plan mode. In /model, press s, because Enter saves one model for both the plan and build roles."
      : restoreCommand &&
        `The plan and build roles use one model again, which happens after pressing Enter in /model. To separate them, run: ${restoreCommand}`,

    getRoleModels(current, "subagents").length > 0 &&
      !assignedRoles.includes("subagents") &&
      !isSubagentModelForced(current) &&
      "Explore and Plan use the session's model. Set the role with --subagents to apply it to them too.",
    isSubagentModelForced(current) && getAgentModels(current.settings).length > 0 && FORCED_SUBAGENT_MESSAGE,
    ...[...assignedIds].map(
      (id) =>
        !optionIds.includes(id) && !hasClaudeInName(id) && `${quoteText(id)} is not in /model. Check its spelling.`,
    ),
  ].filter((notice) => typeof notice === "string");
};
