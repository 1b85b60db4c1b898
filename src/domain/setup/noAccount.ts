// Settings for running Claude Code without a Claude account: a placeholder token, alias overrides and a permission
// mode.

import { isObject } from "effect/Predicate";
import type { LoginStatus } from "../claudeCode/credentials.ts";
import { AUTH_TOKEN_VARIABLE, NO_ACCOUNT_TOKEN } from "../claudeCode/env.ts";
import {
  CLASSIFIER_MODEL_VARIABLE,
  type ConfiguredModel,
  DISABLED_CLASSIFIER_MODEL,
  getAliasVariable,
  getModelSetting,
  listConfiguredModels,
  listModelSlots,
  MODEL_ALIASES,
  type ModelSettingKey,
  setModelSetting,
} from "../claudeCode/modelSlots.ts";
import type { ClaudeSettings } from "../claudeCode/settings.ts";
import { asString, getField } from "../json/accessors.ts";
import { isLightweightModel } from "../models/authors.ts";
import { stripContextSuffix } from "../models/id.ts";
import { claude } from "../providers/builtIn/claude.ts";
import { isAnthropic, isLocal, TIER_NAMES } from "../providers/provider.ts";
import { type RoutingTable, resolveBackend } from "../routing/route.ts";
import { escapeControlCharacters } from "../text.ts";
import { getOptionModelId, isManagedOption, isRemoteOption, requiresProxy } from "./picker.ts";
import { isAssignedByRole } from "./roleVariables.ts";

const LIGHT_MODEL_KEYS = [getAliasVariable("haiku"), "ANTHROPIC_SMALL_FAST_MODEL"];
/** Title generation and other side requests use these keys, regardless of the session's backend. */
const AUXILIARY_MODEL_KEYS = [...LIGHT_MODEL_KEYS, getAliasVariable("sonnet")];

export const NO_USABLE_MODEL_MESSAGE =
  "Claude Code is not logged in, and no backend has a usable model. Run `cc-proxy setup` in a terminal to add an API key or a running local server, or log in with `claude auth login`.";

export const hasPlaceholderToken = ({ env }: ClaudeSettings): boolean =>
  env?.[AUTH_TOKEN_VARIABLE] === NO_ACCOUNT_TOKEN;

export const removePlaceholderToken = (settings: ClaudeSettings): void => {
  if (hasPlaceholderToken(settings)) delete settings.env?.[AUTH_TOKEN_VARIABLE];
};

/** Returns the models in `settings` that setup selected. `originalSettings` excludes setup's changes. */
const listAliasOverrides = (settings: ClaudeSettings, originalSettings: ClaudeSettings): ConfiguredModel[] => {
  if (!hasPlaceholderToken(settings)) return [];
  const flagshipId = getModelSetting(settings, getAliasVariable("fable"));
  return listConfiguredModels(settings).filter(({ settingKey, id }) => {
    if (isAssignedByRole(settings, settingKey)) return false;
    const originalId = getModelSetting(originalSettings, settingKey);
    // `originalSettings` never contains a default selected in /model, so `model` is an override only if it is
    // `flagshipId`.
    return id !== originalId && !id.endsWith(`:${originalId}`) && (settingKey !== "model" || id === flagshipId);
  });
};

/** Returns the IDs that setup put behind Claude's aliases. `originalSettings` excludes setup's changes. */
export const listOverriddenAliasIds = (settings: ClaudeSettings, originalSettings: ClaudeSettings): string[] =>
  listAliasOverrides(settings, originalSettings).flatMap(({ settingKey, id }) =>
    MODEL_ALIASES.map(getAliasVariable).includes(settingKey) ? id : [],
  );

/**
 * Whether setup may override `settingKey`. An auxiliary key qualifies only if there is a single backend, so that no
 * request reaches a second provider, or if the default model resolves through it, as `opusplan` does.
 */
const canOverrideAlias = (settingKey: ModelSettingKey, settings: ClaudeSettings, { backends }: RoutingTable): boolean =>
  !AUXILIARY_MODEL_KEYS.includes(settingKey) ||
  [...backends.values()].filter((backend) => backend.state !== "unset" && !isAnthropic(backend.provider)).length ===
    1 ||
  listModelSlots(settings)[0]?.settingKey === settingKey;

/** Reverts the alias overrides that are no longer allowed, or all of them if `hasLogin` is true. */
export const removeObsoleteAliasOverrides = (
  settings: ClaudeSettings,
  originalSettings: ClaudeSettings,
  table: RoutingTable,
  hasLogin: boolean,
): void => {
  const obsoleteOverrides = listAliasOverrides(settings, originalSettings).filter(
    // Release 1.2 also overrode the classifier model.
    ({ settingKey }) =>
      hasLogin || settingKey === CLASSIFIER_MODEL_VARIABLE || !canOverrideAlias(settingKey, settings, table),
  );
  for (const { settingKey } of obsoleteOverrides)
    setModelSetting(settings, settingKey, getModelSetting(originalSettings, settingKey));
};

/**
 * Selects the main and light override models. Prefers a model that the user configured, then the first picker option of
 * the cheapest provider. Local servers rank last, with their local models before their remote ones.
 */
const selectAliasOverrides = (
  settings: ClaudeSettings,
  table: RoutingTable,
  rejectedBackendIds: ReadonlyArray<string>,
) => {
  const managedOptions = (settings.modelPicker?.options ?? []).filter(isManagedOption);
  const remoteIds = managedOptions.filter(isRemoteOption).map(getOptionModelId);
  const toCandidate = (id: string) => {
    const backend = resolveBackend(table, id);
    return backend && !isAnthropic(backend.provider)
      ? { id, backend, isRemote: remoteIds.includes(stripContextSuffix(id)) }
      : [];
  };
  const candidates = managedOptions.flatMap((option) => toCandidate(asString(getField(option, "model")) ?? ""));
  const getRank = ({ backend, isRemote }: (typeof candidates)[number]) =>
    isLocal(backend) ? TIER_NAMES.length + Number(isRemote) : backend.plan.tier;
  const configuredCandidates = [
    "ANTHROPIC_MODEL",
    "model",
    getAliasVariable("opus"),
    getAliasVariable("sonnet"),
  ].flatMap((preferredKey) =>
    listConfiguredModels(settings).flatMap(({ settingKey, id }) =>
      settingKey === preferredKey ? toCandidate(id) : [],
    ),
  );
  const usableCandidates = candidates.filter(({ backend }) => !rejectedBackendIds.includes(backend.provider.id));
  const [main] = [
    ...configuredCandidates,
    ...usableCandidates.toSorted((left, right) => getRank(left) - getRank(right)),
  ];
  const light = candidates.find(
    ({ id, backend, isRemote }) => backend === main?.backend && isRemote === main.isRemote && isLightweightModel(id),
  );
  return main && { main: main.id, light: (light ?? main).id };
};

/**
 * Adds the placeholder token and the alias overrides. Adds nothing if no model is usable, so that Claude Code still
 * prompts for a login.
 */
export const addAliasOverrides = (
  settings: ClaudeSettings,
  originalSettings: ClaudeSettings,
  table: RoutingTable,
  rejectedBackendIds: ReadonlyArray<string> = [],
): void => {
  for (const { settingKey, id } of listAliasOverrides(settings, originalSettings))
    if (!resolveBackend(table, id))
      setModelSetting(settings, settingKey, getModelSetting(originalSettings, settingKey));
  const overrides = selectAliasOverrides(settings, table, rejectedBackendIds);
  removePlaceholderToken(settings);
  if (!overrides) return;
  settings.env = { ...settings.env, [AUTH_TOKEN_VARIABLE]: NO_ACCOUNT_TOKEN };
  // Without `ANTHROPIC_DEFAULT_MODEL`, the "Default" option in /model would resolve to the unset Sonnet alias.
  const defaultOptionKeys = canOverrideAlias(getAliasVariable("sonnet"), settings, table)
    ? []
    : ["ANTHROPIC_DEFAULT_MODEL"];
  const unsetKeys = ["model", ...MODEL_ALIASES.map(getAliasVariable), ...defaultOptionKeys].filter(
    (settingKey) => getModelSetting(settings, settingKey) === undefined,
  );
  const claudeModels = listConfiguredModels(settings).filter(
    ({ settingKey, id }) => settingKey !== CLASSIFIER_MODEL_VARIABLE && resolveBackend(table, id)?.provider === claude,
  );
  for (const settingKey of [...unsetKeys, ...claudeModels.map(({ settingKey }) => settingKey)]) {
    const overrideId = LIGHT_MODEL_KEYS.includes(settingKey) ? overrides.light : overrides.main;
    setModelSetting(settings, settingKey, canOverrideAlias(settingKey, settings, table) ? overrideId : undefined);
  }
};

/** The permission mode that Claude Code displays as "manual". It allows nothing that auto mode would deny. */
const MANUAL_MODE = "default";

const getPermissionMode = (settings: ClaudeSettings): unknown => getField(settings.permissions, "defaultMode");
const isAutoMode = (settings: ClaudeSettings): boolean => (getPermissionMode(settings) ?? "auto") === "auto";

export const isManualMode = (settings: ClaudeSettings): boolean => getPermissionMode(settings) === MANUAL_MODE;

/**
 * Replaces auto mode, which is the default and requires Claude, with manual mode while there is no Claude account.
 * Restores it from `originalSettings` after a login. Any other mode is kept.
 */
export const setDefaultPermissionMode = (settings: ClaudeSettings, originalSettings: ClaudeSettings): void => {
  const permissions = settings.permissions ?? {};
  if (!isObject(permissions)) return;
  if (hasPlaceholderToken(settings)) {
    if (isAutoMode(settings)) settings.permissions = { ...permissions, defaultMode: MANUAL_MODE };
  } else if (isManualMode(settings) && isAutoMode(originalSettings)) {
    if (getPermissionMode(originalSettings) === undefined) delete permissions.defaultMode;
    else permissions.defaultMode = getPermissionMode(originalSettings);
    if (Object.keys(permissions).length === 0 && originalSettings.permissions === undefined)
      delete settings.permissions;
  }
};

/**
 * Whether to use no-account mode. If `login` is `unknown`, `--without-claude` or an existing placeholder token decides.
 */
export const shouldUseNoAccountMode = (
  login: LoginStatus,
  settings: ClaudeSettings,
  hasWithoutClaudeFlag: boolean,
): boolean => (login === "unknown" ? hasWithoutClaudeFlag || hasPlaceholderToken(settings) : login === "absent");

const PERMISSION_PROMPT_HINT = "For fewer permission prompts, use accept-edits mode with /sandbox.";

/** Returns the notices about the Claude account that setup prints last. `settings` includes setup's changes. */
export const buildAccountNotices = (
  settings: ClaudeSettings,
  table: RoutingTable,
  login: LoginStatus,
  hasWithoutClaudeFlag: boolean,
): string[] => {
  if (hasPlaceholderToken(settings)) {
    const model = escapeControlCharacters(
      getModelSetting(settings, "ANTHROPIC_MODEL") ?? getModelSetting(settings, "model") ?? "",
    );
    return [
      `Claude Code will run without a Claude account, on ${model}. If you log in later, run setup again.`,
      ...(isManualMode(settings)
        ? [`It starts in manual mode, because only Claude can check commands in auto mode. ${PERMISSION_PROMPT_HINT}`]
        : []),
    ];
  }
  const overriddenAliases = MODEL_ALIASES.filter((alias) => {
    const id = getModelSetting(settings, getAliasVariable(alias));
    return id !== undefined && requiresProxy(table, id);
  });
  return [
    ...(login === "present" && hasWithoutClaudeFlag
      ? ["You have a Claude credential, so --without-claude was ignored."]
      : []),
    ...(login === "unknown"
      ? [
          "Setup cannot detect whether you are logged in. If you have no Claude account, run setup with --without-claude.",
        ]
      : []),
    ...(overriddenAliases[0]
      ? [
          `These aliases do not resolve to Claude: ${overriddenAliases.join(", ")}. To reset one, remove its variable from settings.json, such as ${getAliasVariable(overriddenAliases[0])}.`,
        ]
      : []),
    getModelSetting(settings, CLASSIFIER_MODEL_VARIABLE) === DISABLED_CLASSIFIER_MODEL
      ? `The sonnet alias does not resolve to Claude, so auto mode's classifier is disabled and you are prompted instead. ${PERMISSION_PROMPT_HINT}`
      : `Auto mode checks only Claude's commands, and prompts you for those of other models. ${PERMISSION_PROMPT_HINT}`,
  ];
};
