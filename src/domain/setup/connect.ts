import { isDeepStrictEqual } from "node:util";
import {
  BASE_URL_VARIABLE,
  buildNoProxyList,
  CREDENTIAL_HELPER_KEYS,
  CUSTOM_HEADERS_VARIABLE,
  findEnabledCloudVariables,
  getCustomHeader,
  withCustomHeader,
} from "../claudeCode/env.ts";
import { FALLBACK_MODEL_KEY, listConfiguredModels, listModelSlots } from "../claudeCode/modelSlots.ts";
import { type ClaudeSettings, getSettingsEnv } from "../claudeCode/settings.ts";
import { type Env, isHeaderSafe, splitList } from "../config.ts";
import { PINS_HEADER, TOKEN_HEADER } from "../headers.ts";
import { asString } from "../json/accessors.ts";
import { stripContextSuffix } from "../models/id.ts";
import { normalizeBackendUrl } from "../providers/plans.ts";
import { listVariablesToMigrate } from "../providers/variables.ts";
import type { RoutingTable } from "../routing/route.ts";
import { isAliasOption, removeAliasOptions, syncAliasOptions } from "./aliasOptions.ts";
import { applyBackendChanges, dropBackendRoutes } from "./backendChanges.ts";
import { applyClassifierPin, unpinClassifierModel } from "./classifierModel.ts";
import {
  type ClientState,
  createDestinationResolver,
  type Destination,
  type DestinationResolver,
  findRouteChanges,
  type ResolvedSlot,
  type RouteChange,
  resolveModelSlots,
} from "./destinations.ts";
import { type HookCommands, hasProxyHooks, setProxyHooks } from "./hookCommands.ts";
import {
  addAliasOverrides,
  hasPlaceholderToken,
  removeObsoleteAliasOverrides,
  removePlaceholderToken,
  setDefaultPermissionMode,
} from "./noAccount.ts";
import {
  COMPACT_WINDOW_VARIABLE,
  getOptionModelId,
  isManagedOption,
  type PickerModels,
  setPickerOptions,
} from "./picker.ts";
import { enableLocalPlugin, hasInstalledPlugin, LOCAL_PLUGIN_ID } from "./plugin.ts";
import {
  findNewlyQualifiedIds,
  type PreviousRoutes,
  pinToOptionBackends,
  preserveDestinations,
} from "./preserveRoutes.ts";
import { findMismatchedCredentials, isUsingThirdParty, type ProxyEndpoint } from "./proxyEndpoint.ts";

/** What setup writes to the settings in addition to the proxy's URL and token. */
export interface SetupOptions {
  readonly picker: PickerModels;
  /**
   * The picker options that setup last wrote. An option that differs from its entry here was edited, and is preserved.
   */
  readonly lastOffered?: ReadonlyArray<unknown>;
  readonly hookCommands: HookCommands;
  /** The directory that contains the installed copy of the bundles. */
  readonly binDir: string;
  /** If undefined, the `statusLine` setting is not changed. */
  readonly statuslineCommand?: string;
  /** The current `NO_PROXY` value. Defined only if an outbound proxy is configured. */
  readonly noProxy?: string;
  /** Whether the current base URL is that of another provider or gateway. */
  readonly isReplacingThirdPartyUrl: boolean;
  /** Whether Claude Code has no credential for Claude. */
  readonly isNoAccountMode: boolean;
  /** The backends that rejected their API key. */
  readonly rejectedBackendIds?: ReadonlyArray<string>;
  /** The variables that the user has just entered or removed, as opposed to those that setup imports. */
  readonly enteredVariables?: ReadonlyArray<string>;
  /** The variables that Claude Code inherits from the shell. */
  readonly shell?: Env;
}

export interface RoutingContext {
  readonly endpoint: ProxyEndpoint;
  readonly table: RoutingTable;
  /** The routing table before this command writes `~/.env`. Defaults to `table`. */
  readonly previousTable?: RoutingTable;
}

const withHeaderSetting = (current: ClaudeSettings, name: string, value: string | undefined): ClaudeSettings => {
  const env = { ...current.env };
  const headers = asString(env[CUSTOM_HEADERS_VARIABLE]);
  if (getCustomHeader(headers, name) === value) return current;
  env[CUSTOM_HEADERS_VARIABLE] = withCustomHeader(headers, name, value);
  if (!env[CUSTOM_HEADERS_VARIABLE]) delete env[CUSTOM_HEADERS_VARIABLE];
  return { ...current, env };
};

/**
 * Returns a copy of `current` with the proxy's `url` and `token`. A custom header carries the token, so that it does
 * not replace the Claude login.
 */
export const withProxyEndpoint = (current: ClaudeSettings, { url, token }: ProxyEndpoint): ClaudeSettings =>
  withHeaderSetting(
    { ...structuredClone(current), env: { ...current.env, [BASE_URL_VARIABLE]: url } },
    TOKEN_HEADER,
    token,
  );

export const omitSettingsEnv = (settings: ClaudeSettings, names: ReadonlyArray<string>): ClaudeSettings => ({
  ...settings,
  env: Object.fromEntries(Object.entries(settings.env ?? {}).filter(([name]) => !names.includes(name))),
});

/**
 * Resolves the routes that the user configured. The backend in a picker option takes precedence over a reseller that
 * matches the ID, and obsolete alias overrides are removed first. An unroutable ID resolves through the proxy if that
 * route uses an API key from this profile's settings.
 */
const resolveConfiguredRoutes = (
  current: ClientState,
  routing: RoutingContext,
  originalSettings: ClaudeSettings,
): PreviousRoutes & { readonly settings: ClaudeSettings } => {
  const { endpoint, table, previousTable = table } = routing;
  const settings = structuredClone(current.settings);
  unpinClassifierModel(settings, originalSettings);
  // If setup imported a provider's base URL, its alias overrides preserve the user's previous routes and must stay.
  if (!isUsingThirdParty(originalSettings, endpoint))
    removeObsoleteAliasOverrides(settings, originalSettings, table, current.hasLogin);
  if (current.hasLogin) removePlaceholderToken(settings);
  for (const routingTable of [previousTable, table]) pinToOptionBackends(settings, routingTable);
  const client = { ...current, settings };
  const resolveCurrent = createDestinationResolver(client, endpoint, previousTable);
  const resolveViaProxy = createDestinationResolver(
    { ...client, settings: withProxyEndpoint(settings, endpoint) },
    endpoint,
    previousTable,
  );
  const env = getSettingsEnv(settings);
  const hasProfileKey = ({ key }: Destination) => listVariablesToMigrate(env).some((name) => env[name] === key);
  const resolveDestination: DestinationResolver = (id) =>
    resolveCurrent(id).url === undefined && hasProfileKey(resolveViaProxy(id))
      ? resolveViaProxy(id)
      : resolveCurrent(id);
  return {
    settings,
    resolveDestination,
    resolvedSlots: listModelSlots(settings, client.shell).map(
      (slot): ResolvedSlot => ({ ...slot, destination: resolveDestination(slot.id) }),
    ),
  };
};

/**
 * Removes the global token limits that a provider's installer set, because they would now apply to every backend. The
 * compaction window is kept for each model that matches `isProviderModel`.
 */
export const scopeTokenLimits = (settings: ClaudeSettings, isProviderModel: (id: string) => boolean): void => {
  const autoCompactWindow = Number(settings.env?.[COMPACT_WINDOW_VARIABLE]);
  for (const name of [COMPACT_WINDOW_VARIABLE, "CLAUDE_CODE_MAX_OUTPUT_TOKENS"]) delete settings.env?.[name];
  const picker = settings.modelPicker;
  // `replaceBuiltInOptions` would hide the picker options for Claude's models.
  if (picker?.replaceBuiltInOptions === true) picker.replaceBuiltInOptions = false;
  if (!(autoCompactWindow > 0)) return;
  const optionIds = (picker?.options ?? [])
    .filter((option) => !isManagedOption(option) && !isAliasOption(option))
    .map(getOptionModelId);
  for (const id of [
    ...listConfiguredModels(settings).map((model) => stripContextSuffix(model.id)),
    ...optionIds,
  ].filter(isProviderModel))
    settings.modelSettings = {
      ...settings.modelSettings,
      [id]: { autoCompactWindow, ...settings.modelSettings?.[id] },
    };
};

export interface ConnectResult {
  readonly settings: ClaudeSettings;
  /** The routes that could not be preserved. They require the user's consent. */
  readonly routeChanges: ReadonlyArray<RouteChange>;
}

/** Returns a copy of `current` that sends Claude Code's requests through the proxy. Idempotent. */
export const connectSettings = (
  current: ClaudeSettings,
  routing: RoutingContext,
  options: SetupOptions,
  originalSettings: ClaudeSettings,
): ConnectResult => {
  const { endpoint, table } = routing;
  const { isReplacingThirdPartyUrl, shell = {} } = options;
  const hasLogin = !options.isNoAccountMode;
  const { previousTable, removedBackendIds } = applyBackendChanges(routing, options.enteredVariables);
  const previous = resolveConfiguredRoutes(
    { settings: current, shell, hasLogin },
    { ...routing, previousTable },
    originalSettings,
  );
  const previousEnv = getSettingsEnv(previous.settings);
  const conflictingVariables = [
    ...findMismatchedCredentials(previousEnv, endpoint, isReplacingThirdPartyUrl),
    ...findEnabledCloudVariables(previousEnv),
  ];
  const strippedSettings = omitSettingsEnv(previous.settings, [
    ...conflictingVariables,
    ...listVariablesToMigrate(previousEnv),
  ]);
  // `PINS_HEADER` is needed only by running sessions, and setup tells the user to restart them.
  const settings = withHeaderSetting(withProxyEndpoint(strippedSettings, endpoint), PINS_HEADER, undefined);
  if (isReplacingThirdPartyUrl) for (const key of CREDENTIAL_HELPER_KEYS) delete settings[key];
  const client = { settings, shell, hasLogin };
  const retainedRoutes = dropBackendRoutes(settings, previous, removedBackendIds);
  preserveDestinations(client, retainedRoutes, routing, options.picker.models);
  if (isReplacingThirdPartyUrl) {
    const resolveDestination = createDestinationResolver(client, endpoint, table);
    scopeTokenLimits(
      settings,
      (id) => resolveDestination(id).url === normalizeBackendUrl(previousEnv[BASE_URL_VARIABLE]),
    );
  }
  if (options.noProxy !== undefined) {
    const noProxy = buildNoProxyList(endpoint.url, previousEnv.NO_PROXY, previousEnv.no_proxy, options.noProxy);
    settings.env = { ...settings.env, NO_PROXY: noProxy, no_proxy: noProxy };
  }
  setPickerOptions(settings, options.picker, originalSettings, options.lastOffered);
  if (options.isNoAccountMode) {
    // `addAliasOverrides` must be able to set the variable of the "Default" option.
    removeAliasOptions(settings, originalSettings);
    addAliasOverrides(settings, originalSettings, table, options.rejectedBackendIds);
  }
  syncAliasOptions(settings, originalSettings);
  setDefaultPermissionMode(settings, originalSettings);
  // A hook must start the proxy. The installed plugin provides its own, so the settings then need none.
  setProxyHooks(settings, hasInstalledPlugin(settings) ? undefined : options.hookCommands);
  enableLocalPlugin(settings, options.binDir);
  if (options.statuslineCommand) settings.statusLine = { type: "command", command: options.statuslineCommand };
  const routeChanges = findRouteChanges(previous.resolvedSlots, resolveModelSlots(client, endpoint, table));
  return applyClassifierPin({ settings, routeChanges }, originalSettings, routing);
};

/** Repairs the settings of a connected profile after `~/.env` changed or the profile's variables were moved into it. */
export const repairSettings = (
  current: ClaudeSettings,
  routing: RoutingContext,
  originalSettings: ClaudeSettings,
): ConnectResult => {
  const { endpoint, table } = routing;
  const hasLogin = !hasPlaceholderToken(current);
  const previous = resolveConfiguredRoutes(
    { settings: withProxyEndpoint(current, endpoint), shell: {}, hasLogin },
    routing,
    originalSettings,
  );
  const client = {
    settings: omitSettingsEnv(previous.settings, listVariablesToMigrate(getSettingsEnv(current))),
    shell: {},
    hasLogin,
  };
  preserveDestinations(client, previous, routing);
  syncAliasOptions(client.settings, originalSettings);
  const previousPins = splitList(getCustomHeader(getSettingsEnv(current)[CUSTOM_HEADERS_VARIABLE], PINS_HEADER));
  const pins = [...findNewlyQualifiedIds(current, client.settings).filter(isHeaderSafe), ...previousPins];
  const settings = withHeaderSetting(client.settings, PINS_HEADER, [...new Set(pins)].join(",") || undefined);
  const routeChanges = findRouteChanges(previous.resolvedSlots, resolveModelSlots(client, endpoint, table));
  return applyClassifierPin({ settings, routeChanges }, originalSettings, routing);
};

/**
 * Converts `next` to an overlay for `claude --settings`. Claude Code merges it over the user's settings, so a removed
 * value becomes an empty string. It omits `permissions.defaultMode`, which would override a stricter project setting.
 */
export const buildSettingsOverlay = (
  current: ClaudeSettings,
  next: ClaudeSettings,
  hookCommands: HookCommands,
): ClaudeSettings => {
  const changedNames = Object.keys({ ...current.env, ...next.env }).filter(
    (name) => current.env?.[name] !== next.env?.[name],
  );
  const overlay: ClaudeSettings = {
    env: Object.fromEntries([BASE_URL_VARIABLE, ...changedNames].map((name) => [name, next.env?.[name] ?? ""])),
    model: current.model === next.model ? undefined : (next.model ?? "default"),
    modelPicker: next.modelPicker,
    modelSettings: next.modelSettings,
    availableModels: next.availableModels,
    ...(!isDeepStrictEqual(current.enabledPlugins, next.enabledPlugins) && {
      enabledPlugins: { [LOCAL_PLUGIN_ID]: !hasInstalledPlugin(next) },
      extraKnownMarketplaces: next.extraKnownMarketplaces,
    }),
    [FALLBACK_MODEL_KEY]: next[FALLBACK_MODEL_KEY],
    modelOverrides: next.modelOverrides,
    ...Object.fromEntries(CREDENTIAL_HELPER_KEYS.map((key) => [key, current[key] === next[key] ? undefined : ""])),
  };
  if (!hasInstalledPlugin(current) && !hasProxyHooks(current)) setProxyHooks(overlay, hookCommands);
  return overlay;
};
