// Setup, uninstall and the hook first compute a plan, which is a list of actions. The process may be killed after any
// action, so the order ensures that no value exists only in memory and that Claude Code's base URL stays usable.

import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { type Address, getUrlPort, parseHttpUrl, parseLastAddress, resolveLastAddress } from "../address.ts";
import { BASE_URL_VARIABLE, CUSTOM_HEADERS_VARIABLE, hasAccessKey, isSameListener } from "../claudeCode/env.ts";
import { type ClaudeSettings, getSettingsEnv } from "../claudeCode/settings.ts";
import { CONFIG_OPTIONS } from "../config.ts";
import { type EnvFile, overwriteEnvFileVariable, setEnvFileVariables } from "../envFile.ts";
import { asString, getField, parseJson } from "../json/accessors.ts";
import type { Paths } from "../paths.ts";
import type { RoutingTable } from "../routing/route.ts";
import { serializeJsonFile } from "../text.ts";
import { syncAliasOptions } from "./aliasOptions.ts";
import {
  type ConnectResult,
  connectSettings,
  type RoutingContext,
  repairSettings,
  type SetupOptions,
  withProxyEndpoint,
} from "./connect.ts";
import {
  computeOriginalSettings,
  disconnectSettings,
  findExposedCredentials,
  isUserVariableRemoved,
} from "./disconnect.ts";
import type { EnvSources } from "./envImport.ts";
import { getInitialModels, migrateSettings } from "./migrations.ts";
import {
  getOptionModelId,
  hasPickerOption,
  isManagedOption,
  type PickerModels,
  setPickerOptions,
  toPickerOption,
} from "./picker.ts";
import { parsePickerStamp, serializePickerStamp } from "./pickerStamp.ts";
import { pinToOptionBackends } from "./preserveRoutes.ts";
import { isUsingThirdParty, type ProxyEndpoint } from "./proxyEndpoint.ts";
import {
  findRequiredBackups,
  getModelsBySettingKey,
  getSettingsBaseUrl,
  isWrittenBySetup,
  parseReceipt,
  parseSettingsOrEmpty,
  serializeRestoredSettings,
} from "./receipt.ts";
import { formatSettingsDiff } from "./settingsDiff.ts";

export interface FileChange {
  readonly kind: "file";
  readonly path: string;
  /** The file's content when the plan was computed, or `undefined` if it did not exist. */
  readonly before: string | undefined;
  /** The new content. `undefined` deletes the file. */
  readonly after: string | undefined;
  readonly isPrivate?: boolean;
  /** Lines to display to the user. They contain no secrets. */
  readonly summary?: ReadonlyArray<string>;
}

export type Action =
  | FileChange
  | { readonly kind: "stop"; readonly address: Address }
  | { readonly kind: "start"; readonly formerPort: number | undefined }
  | { readonly kind: "awaitSessionReload" };

/** The contents of the user's files at the time they were read. */
export interface ProfileSnapshot {
  readonly paths: Paths;
  readonly settingsText: string | undefined;
  readonly settings: ClaudeSettings;
  readonly envFile: EnvFile;
  readonly receiptText: string | undefined;
  readonly stampText: string | undefined;
  readonly failoverReceiptText?: string | undefined;
  readonly secretText: string | undefined;
  readonly addressText: string | undefined;
  /** The file names in `paths.stateDir`. */
  readonly stateFiles: ReadonlyArray<string>;
}

/** The configuration of the proxy to run. `running` is the state of the proxy that is listening on its port now. */
export interface ProxyLaunchSpec extends RoutingContext {
  readonly address: Address;
  readonly secret: string;
  readonly running: "current" | "outdated" | "closed";
}

const planFileChange = (
  path: string,
  before: string | undefined,
  after: string | undefined,
  options?: Partial<FileChange>,
): Action[] => (before === after ? [] : [{ kind: "file", path, before, after, ...options }]);

/** Writes each of `texts` to an unused file name, so that a backup never overwrites another. */
const planBackups = ({ paths, stateFiles }: ProfileSnapshot, texts: ReadonlyArray<string>): Action[] => {
  const names = Array.from(
    { length: stateFiles.length + texts.length },
    (_, index) => `settings-before-setup${index === 0 ? "" : `-${index + 1}`}.json`,
  ).filter((name) => !stateFiles.includes(name));
  const summary = ["+ a backup of your settings, with the values that are removed from settings.json"];
  return texts.flatMap((text, index) =>
    planFileChange(join(paths.stateDir, names[index] ?? ""), undefined, text, { summary }),
  );
};

/**
 * Returns the texts to back up before the receipt is replaced. An unparsable receipt is included, because it may
 * contain the only copy of an API key.
 */
const findReceiptBackups = ({ receiptText }: ProfileSnapshot, retainedSettings: ClaudeSettings): string[] => {
  const receipt = parseReceipt(receiptText);
  return receipt || receiptText === undefined ? findRequiredBackups(receipt, retainedSettings) : [receiptText];
};

const planSettingsWrite = (
  profile: ProfileSnapshot,
  nextSettings: ClaudeSettings,
  originalSettings: ClaudeSettings,
): Action[] => {
  const { paths, settings, settingsText, receiptText } = profile;
  const summary = formatSettingsDiff(settings, nextSettings);
  if (summary.length === 0) return [];
  const previousReceipt = parseReceipt(receiptText);
  const receipt = {
    original: serializeRestoredSettings(
      originalSettings,
      previousReceipt ? previousReceipt.original : (settingsText ?? null),
    ),
    written: serializeJsonFile(nextSettings),
    foundModels: previousReceipt ? getInitialModels(previousReceipt) : getModelsBySettingKey(settings),
  };
  const pendingReceiptText = serializeJsonFile({ ...receipt, earlier: previousReceipt });
  return [
    ...planBackups(profile, findReceiptBackups(profile, originalSettings)),
    ...planFileChange(paths.receiptFile, receiptText, pendingReceiptText, { isPrivate: true }),
    ...planFileChange(paths.settingsFile, settingsText, receipt.written, { summary, isPrivate: true }),
    ...planFileChange(paths.receiptFile, pendingReceiptText, serializeJsonFile(receipt)),
  ];
};

/** Whether the profile's base URL is still the one that setup wrote. */
export const isProfileConnected = ({ settings, receiptText }: ProfileSnapshot): boolean =>
  hasAccessKey(getSettingsBaseUrl(settings)) || isWrittenBySetup(settings, parseReceipt(receiptText));

export const planEnvFileWrite = (
  { paths, envFile: { text } }: ProfileSnapshot,
  envUpdates: Readonly<Record<string, string>>,
  enteredVariables: ReadonlyArray<string> = [],
): Action[] => {
  const summary = Object.entries(envUpdates).map(([name, value]) => `${value ? "+" : "-"} ${name}`);
  if (summary.length === 0) return [];
  // An imported value must not destroy the only copy of a key, whereas the user replaces a key on purpose.
  const nextText = Object.entries(envUpdates).reduce(
    (fileText, [name, value]) =>
      enteredVariables.includes(name)
        ? overwriteEnvFileVariable(fileText, name, value)
        : setEnvFileVariables(fileText, { [name]: value }),
    text ?? "",
  );
  return planFileChange(paths.envFile, text, nextText, { summary, isPrivate: true });
};

/** The target state of the profile. */
interface ProfileUpdate {
  readonly envUpdates: Readonly<Record<string, string>>;
  readonly enteredVariables?: ReadonlyArray<string> | undefined;
  readonly nextSettings: ClaudeSettings;
  readonly writeActions: ReadonlyArray<Action>;
  /** The previous port, which running sessions may still use. Ignored if this plan changes the base URL. */
  readonly formerPort?: number | undefined;
}

/** Orders `writeActions` among the actions that stop and start the proxy. */
const planProxyStart = (
  profile: ProfileSnapshot,
  proxy: ProxyLaunchSpec,
  { envUpdates, nextSettings, writeActions, ...update }: ProfileUpdate,
): Action[] => {
  const { paths, settings } = profile;
  const { address, endpoint } = proxy;
  const wasConnected = isProfileConnected(profile);
  const lastAddress = parseLastAddress(profile.addressText);
  const url = getSettingsBaseUrl(settings);
  const replacedUrl = wasConnected && !isSameListener(url, endpoint.url) ? parseHttpUrl(url ?? "") : undefined;
  const formerPort = replacedUrl ? getUrlPort(replacedUrl) : update.formerPort;
  const prepareActions = [
    ...planEnvFileWrite(profile, envUpdates, update.enteredVariables),
    ...planFileChange(paths.secretFile, profile.secretText, `${proxy.secret}\n`, {
      isPrivate: true,
      summary: ["+ a secret that authenticates your proxy"],
    }),
    ...planFileChange(
      paths.addressFile,
      profile.addressText,
      serializeJsonFile({ ...address, pid: lastAddress.pid, formerPort }),
    ),
  ];
  const previousAddress = resolveLastAddress(lastAddress, address);
  const stopPrevious: Action[] = isDeepStrictEqual(previousAddress, { ...address })
    ? []
    : [{ kind: "stop", address: previousAddress }];
  const stopOutdated: Action[] = proxy.running === "outdated" ? [{ kind: "stop", address }] : [];
  const start: Action[] = proxy.running === "current" ? [] : [{ kind: "start", formerPort }];
  const hasAccessChanged = [BASE_URL_VARIABLE, CUSTOM_HEADERS_VARIABLE].some(
    (name) => settings.env?.[name] !== nextSettings.env?.[name],
  );
  const reload: Action[] = wasConnected && hasAccessChanged ? [{ kind: "awaitSessionReload" }] : [];
  // Claude Code retries a refused connection but not a rejected request, so the port stays closed until it has the new
  // key.
  if (wasConnected && !replacedUrl)
    return [...prepareActions, ...stopOutdated, ...stopPrevious, ...writeActions, ...reload, ...start];
  // Running sessions load a new base URL almost immediately, so the proxy must start before the settings are written.
  return [...prepareActions, ...stopOutdated, ...start, ...writeActions, ...reload, ...stopPrevious];
};

export const getOriginalSettings = (
  { settings, receiptText }: ProfileSnapshot,
  { endpoint, table }: RoutingContext,
): ClaudeSettings => computeOriginalSettings(settings, parseReceipt(receiptText), endpoint, table);

/** Returns the picker options that cc-proxy last wrote, which are the baseline for detecting the user's edits. */
const getLastOfferedOptions = ({ stampText, receiptText }: ProfileSnapshot): ReadonlyArray<unknown> =>
  parsePickerStamp(stampText).offered ??
  parseSettingsOrEmpty(parseReceipt(receiptText)?.written).modelPicker?.options?.filter(isManagedOption) ??
  [];

const planStampWrite = (profile: ProfileSnapshot, picker: PickerModels, nextSettings: ClaudeSettings): Action[] => {
  const newOptions = picker.models.map(toPickerOption);
  const isRetained = (id: string) => picker.isListUnavailable(id) || hasPickerOption(nextSettings, id);
  const retainedOptions = getLastOfferedOptions(profile).filter(
    (option) =>
      isRetained(getOptionModelId(option)) && !newOptions.map(getOptionModelId).includes(getOptionModelId(option)),
  );
  // Sorted, so that a failure to fetch a model list does not change the stamp file.
  const offered = [...newOptions, ...retainedOptions].toSorted((left, right) =>
    getOptionModelId(left).localeCompare(getOptionModelId(right), "en"),
  );
  return planFileChange(profile.paths.pickerStampFile, profile.stampText, serializePickerStamp(offered));
};

export interface SetupPlan extends ConnectResult {
  readonly actions: ReadonlyArray<Action>;
}

/** Plans the actions that connect the profile and start the proxy. */
export const planSetupActions = (
  profile: ProfileSnapshot,
  proxy: ProxyLaunchSpec,
  envUpdates: ProfileUpdate["envUpdates"],
  options: SetupOptions,
): SetupPlan => {
  const originalSettings = getOriginalSettings(profile, proxy);
  // Settings that setup wrote count as connected, even if the proxy's address has changed since.
  const current = isProfileConnected(profile) ? withProxyEndpoint(profile.settings, proxy.endpoint) : profile.settings;
  // Setup restores a deleted picker option and preserves an edited one.
  const lastOffered = getLastOfferedOptions(profile).filter((option) =>
    hasPickerOption(current, getOptionModelId(option)),
  );
  const connectResult = connectSettings(current, proxy, { ...options, lastOffered }, originalSettings);
  const nextSettings = connectResult.settings;
  const writeActions = [
    ...planSettingsWrite(profile, nextSettings, originalSettings),
    ...planStampWrite(profile, options.picker, nextSettings),
  ];
  return {
    ...connectResult,
    actions: planProxyStart(profile, proxy, {
      envUpdates,
      enteredVariables: options.enteredVariables,
      nextSettings,
      writeActions,
    }),
  };
};

/**
 * Plans the actions that start the proxy and update a connected profile's base URL. If `shouldRepair` is true, it also
 * repairs the settings, unless that would change a route.
 */
export const planRepairActions = (
  profile: ProfileSnapshot,
  proxy: ProxyLaunchSpec,
  envUpdates: ProfileUpdate["envUpdates"],
  shouldRepair = true,
): SetupPlan => {
  const originalSettings = getOriginalSettings(profile, proxy);
  const repairResult =
    shouldRepair && isProfileConnected(profile) ? repairSettings(profile.settings, proxy, originalSettings) : undefined;
  const routeChanges = repairResult?.routeChanges ?? [];
  const connectedSettings =
    repairResult && routeChanges.length === 0
      ? repairResult.settings
      : withProxyEndpoint(profile.settings, proxy.endpoint);
  const nextSettings = isProfileConnected(profile)
    ? migrateSettings(connectedSettings, profile.paths.binDir)
    : profile.settings;
  const { formerPort } = parseLastAddress(profile.addressText);
  const actions = planProxyStart(profile, proxy, {
    envUpdates,
    nextSettings,
    writeActions: planSettingsWrite(profile, nextSettings, originalSettings),
    formerPort,
  });
  return { settings: nextSettings, routeChanges, actions };
};

/** Returns the inputs that determine which variables move from this profile's settings to `~/.env`. */
export const getEnvSources = ({ paths, settings, envFile, secretText, receiptText }: ProfileSnapshot): EnvSources => {
  const isDefaultProfile = paths.stateDir === paths.userDir;
  const isFirstSetup = isDefaultProfile && secretText === undefined && receiptText === undefined;
  return {
    envFileValues: envFile.values ?? {},
    settingsEnv: getSettingsEnv(settings),
    hasKeyHelper: Boolean(settings.apiKeyHelper),
    sharing: isFirstSetup ? undefined : { isDefaultProfile },
  };
};

/** Plans an update of the managed picker options. Options that the user edited or deleted are not changed. */
export const planPickerRefreshActions = (
  profile: ProfileSnapshot,
  picker: PickerModels,
  target: ProxyEndpoint,
  table: RoutingTable,
): Action[] => {
  const originalSettings = getOriginalSettings(profile, { endpoint: target, table });
  const nextSettings = structuredClone(profile.settings);
  pinToOptionBackends(nextSettings, table);
  setPickerOptions(nextSettings, picker, originalSettings, getLastOfferedOptions(profile));
  syncAliasOptions(nextSettings, originalSettings);
  return [
    ...planSettingsWrite(profile, nextSettings, originalSettings),
    ...planStampWrite(profile, picker, nextSettings),
  ];
};

const FAILOVER_VARIABLE = CONFIG_OPTIONS.failoverModels.variable;

/**
 * Returns the value of `PROXY_WHEN_SPENT` before `cc-proxy roles` set it, or the current value if the user edited it
 * since.
 */
const getOriginalFailoverList = ({ envFile, failoverReceiptText }: ProfileSnapshot): string => {
  const receipt = parseJson(failoverReceiptText ?? "");
  const modelList = envFile.values?.[FAILOVER_VARIABLE] ?? "";
  return getField(receipt, "written") === modelList ? (asString(getField(receipt, "original")) ?? "") : modelList;
};

const planFailoverListWrite = (
  { paths, envFile: { text, values, error } }: ProfileSnapshot,
  modelList: string,
): Action[] =>
  error || modelList === (values?.[FAILOVER_VARIABLE] ?? "")
    ? []
    : planFileChange(paths.envFile, text, overwriteEnvFileVariable(text ?? "", FAILOVER_VARIABLE, modelList), {
        summary: [`${modelList ? "~" : "-"} ${FAILOVER_VARIABLE}`],
        isPrivate: true,
      });

/** Plans the writes for `cc-proxy roles`. They are recorded in the receipts, so that uninstall reverts them too. */
export const planRoleUpdateActions = (
  profile: ProfileSnapshot,
  routing: RoutingContext,
  nextSettings: ClaudeSettings,
  failoverModels: ReadonlyArray<string> | undefined,
): Action[] => {
  const settingsActions = planSettingsWrite(profile, nextSettings, getOriginalSettings(profile, routing));
  if (!failoverModels) return settingsActions;
  const receipt = { original: getOriginalFailoverList(profile), written: failoverModels.join() };
  return [
    ...settingsActions,
    ...planFileChange(profile.paths.failoverReceiptFile, profile.failoverReceiptText, serializeJsonFile(receipt)),
    ...planFailoverListWrite(profile, receipt.written),
  ];
};

/**
 * Plans the uninstall. The settings are restored first, so that Claude Code's base URL never addresses a closed port.
 */
export const planUninstallActions = (
  profile: ProfileSnapshot,
  target: ProxyEndpoint,
  table: RoutingTable,
): { readonly actions: Action[]; readonly exposedCredential?: string } => {
  const { paths, settings, settingsText, receiptText } = profile;
  const receipt = parseReceipt(receiptText);
  const nextSettings = disconnectSettings(settings, receipt, target, table);
  const summary = formatSettingsDiff(settings, nextSettings);
  const originalSettings = computeOriginalSettings(settings, receipt, target, table);
  const backups = [
    ...findReceiptBackups(profile, nextSettings),
    ...(isUserVariableRemoved(originalSettings, nextSettings) ? [serializeJsonFile(originalSettings)] : []),
  ];
  const restoredSettingsText =
    serializeRestoredSettings(nextSettings, receipt ? receipt.original : (settingsText ?? "{}\n")) ?? undefined;
  const actions = [
    ...planBackups(profile, backups),
    ...(summary.length > 0
      ? planFileChange(paths.settingsFile, settingsText, restoredSettingsText, { summary, isPrivate: true })
      : []),
    ...planFileChange(paths.receiptFile, receiptText, undefined),
    ...planFailoverListWrite(profile, getOriginalFailoverList(profile)),
    ...planFileChange(paths.failoverReceiptFile, profile.failoverReceiptText, undefined),
  ];
  return { actions, exposedCredential: findExposedCredentials(settings, nextSettings, target)[0] };
};

export const isThirdPartyProfile = (profile: ProfileSnapshot, target: ProxyEndpoint): boolean =>
  !isProfileConnected(profile) &&
  // If a receipt exists, managed picker options do not imply that a base URL which setup did not write is the proxy's.
  isUsingThirdParty({ ...profile.settings, ...(profile.receiptText && { modelPicker: undefined }) }, target);
