// The options that setup adds to Claude Code's /model picker. Their descriptions are stored in users' settings and
// parsed here, so the format must not change.

import { isObject } from "effect/Predicate";
import { listConfiguredModels } from "../claudeCode/modelSlots.ts";
import type { ClaudeSettings } from "../claudeCode/settings.ts";
import { isFailure } from "../failure.ts";
import { asArray, asNumber, asString, getField } from "../json/accessors.ts";
import { findModelAuthor } from "../models/authors.ts";
import {
  BASE_CONTEXT_WINDOW,
  EXTENDED_CONTEXT_WINDOW,
  isClosedWeightModel,
  stripContextSuffix,
  withContextSuffix,
} from "../models/id.ts";
import { findUndatedCatalogModel, getUpstreamModelId } from "../models/identity.ts";
import type { ModelEntry } from "../models/schema.ts";
import { claude } from "../providers/builtIn/claude.ts";
import { CLAUDE_MODEL_FILTER } from "../providers/custom.ts";
import { type AnyBackend, type Backend, isCustomProvider, isLocal, TIER } from "../providers/provider.ts";
import { type RoutingTable, resolveBackend, resolveRoute } from "../routing/route.ts";
import { escapeControlCharacters, formatContextWindow, truncateText } from "../text.ts";
import { isAbsentFrom } from "./settingsDiff.ts";

/** Identifies a picker option that cc-proxy manages, as a substring of its description. */
const MANAGED_MARKER = "routed via cc-proxy";

export const isManagedOption = (option: unknown): boolean =>
  asString(getField(option, "description"))?.includes(MANAGED_MARKER) === true;

export const getOptionModelId = (option: unknown): string =>
  stripContextSuffix(asString(getField(option, "model")) ?? "");

export const hasPickerOption = (settings: unknown, id: string): boolean =>
  asArray(getField(settings, "modelPicker", "options")).some((option) => getOptionModelId(option) === id);

export const formatOptionDescription = (contextWindowText: string, backendName: string): string =>
  `${contextWindowText} context on ${backendName}, ${MANAGED_MARKER}`;

const BACKEND_NAME_PATTERN = new RegExp(`(?<= context on ).{0,200}(?=, ${MANAGED_MARKER})`);
const getDescription = (option: unknown): string => asString(getField(option, "description")) ?? "";

const REMOTE_HOST_SUFFIX = "'s remote host";

/** Returns the backend name to display for a model that a local server forwards to a remote host. */
export const formatRemoteHostName = (backendName: string): string => backendName + REMOTE_HOST_SUFFIX;
export const isRemoteOption = (option: unknown): boolean =>
  getDescription(option).includes(`${REMOTE_HOST_SUFFIX}, ${MANAGED_MARKER}`);

/** Returns a copy of `option` with the ID `model`. A managed option's description is updated to `getBackendDisplayName`. */
export const withOptionModel = (option: object, model: string, backendName: string): object => ({
  ...option,
  model,
  ...(isManagedOption(option) && {
    description: getDescription(option).replace(BACKEND_NAME_PATTERN, () => backendName),
  }),
});

export interface MismatchedOption {
  readonly id: string;
  readonly expectedBackend: AnyBackend;
  readonly actualBackend: Backend;
}

/**
 * Returns the picker options that route to a backend other than the one in their description, for example after an API
 * key is deleted and a reseller matches its IDs.
 */
export const findMismatchedOptions = (settings: unknown, table: RoutingTable): MismatchedOption[] =>
  asArray(getField(settings, "modelPicker", "options")).flatMap((option): MismatchedOption | [] => {
    const name = BACKEND_NAME_PATTERN.exec(getDescription(option))?.[0];
    const expectedBackend = [...table.backends.values()].find(({ provider }) => provider.name === name);
    const id = getOptionModelId(option);
    const actualBackend = expectedBackend && resolveBackend(table, id);
    return expectedBackend && actualBackend && actualBackend !== expectedBackend
      ? { id, expectedBackend, actualBackend }
      : [];
  });

// An option normally has no `behavesAs`, so that Claude Code sends the same request as on a direct connection. Any value
// changes the request, sets Claude's prices, and resolves that model's alias in a subagent to the session's model.
/** The value that release 1.2 wrote. It adds a `system` message per step and doubles `max_tokens`. */
const LEGACY_BEHAVES_AS = "claude-opus-4-8";
/**
 * Prevents `system` messages in the message list, and implies a 200K context window, which the `[1m]` suffix raises.
 */
const LONG_PROMPT_MODEL = "claude-sonnet-4-6";
/** Claude Code ignores a lower `autoCompactWindow`. */
const MIN_COMPACT_WINDOW_TOKENS = 100_000;
/** Claude Code's default for Claude's 1M models. Every step resends the context, so a larger one dominates the cost. */
const MAX_COMPACT_WINDOW_TOKENS = 400_000;
export const COMPACT_WINDOW_VARIABLE = "CLAUDE_CODE_AUTO_COMPACT_WINDOW";

export interface PickerModel {
  readonly id: string;
  readonly label: string;
  readonly contextWindow: number | undefined;
  /** The display name of the backend that receives this model's requests. */
  readonly backend: string;
  readonly requiresLongPrompt?: boolean;
}

export interface PickerModels {
  /** The models in picker order. */
  readonly models: ReadonlyArray<PickerModel>;
  /**
   * Whether the model list of the backend for `id` could not be fetched. The existing options of that backend are kept.
   */
  readonly isListUnavailable: (id: string) => boolean;
}

/**
 * Routes `id` with Claude as the default backend, because the configured default accepts even IDs that it does not
 * serve.
 */
const routeWithClaudeDefault = ({ backends, defaultBackend }: RoutingTable, id: string) =>
  resolveRoute({ backends, defaultBackend: backends.get(claude.id) ?? defaultBackend }, id);

export const requiresProxy = (table: RoutingTable, id: string): boolean => {
  // The `arn:` prefix of a Bedrock ID is not a selector.
  if (id.startsWith("arn:")) return false;
  const result = routeWithClaudeDefault(table, id);
  return isFailure(result) || result.backend.provider !== claude;
};

export const toPickerModel = (entry: ModelEntry, backend: Backend): PickerModel => {
  const id = getUpstreamModelId(entry);
  const catalogEntry = findUndatedCatalogModel(id);
  const isLocalModel = entry.tier === TIER.local;
  const { name } = backend.provider;
  return {
    id: entry.id,
    label: isCustomProvider(backend.provider) ? entry.id : (catalogEntry?.label ?? entry.display_name),
    contextWindow: entry.context_window ?? (isLocalModel ? undefined : findModelAuthor(id)?.defaultContextWindow),
    backend: isLocal(backend) && !isLocalModel ? formatRemoteHostName(name) : name,
    // A translating gateway for GPT or Gemini may drop `system` messages. Claude Code recognizes a Claude model by its ID.
    requiresLongPrompt:
      !isLocalModel && isCustomProvider(backend.provider) && isClosedWeightModel(id) && !CLAUDE_MODEL_FILTER.test(id),
  };
};

export const toPickerOption = ({ id, label, contextWindow, backend, requiresLongPrompt }: PickerModel) => ({
  model: withContextSuffix(id, contextWindow),
  label:
    escapeControlCharacters(truncateText(label)) +
    (contextWindow !== undefined && contextWindow >= EXTENDED_CONTEXT_WINDOW ? " (1M)" : ""),
  description: formatOptionDescription(
    contextWindow === undefined ? "Unknown" : formatContextWindow(contextWindow),
    backend,
  ),
  ...(requiresLongPrompt && { behavesAs: LONG_PROMPT_MODEL }),
});

const omitLegacyBehavesAs = (option: unknown): unknown => {
  if (!isObject(option)) return option;
  const { behavesAs, ...otherFields } = option;
  return behavesAs === LEGACY_BEHAVES_AS ? otherFields : option;
};

/** A model's `autoCompactWindow` overrides the user's general value in `settings`, so it must not exceed that. */
const getCompactWindow = (settings: ClaudeSettings, contextWindow = BASE_CONTEXT_WINDOW): number => {
  const userWindows = [settings.autoCompactWindow, settings.env?.[COMPACT_WINDOW_VARIABLE]]
    .map(Number)
    .filter((tokens) => tokens > 0);
  return Math.max(Math.min(contextWindow, MAX_COMPACT_WINDOW_TOKENS, ...userWindows), MIN_COMPACT_WINDOW_TOKENS);
};

/**
 * Merges `models` into the picker as one block, at the index of the first managed option. A user-defined option for the
 * same ID takes precedence. Options that the user edited or deleted since `lastOffered` stay edited or deleted.
 */
const mergePickerOptions = (
  settings: ClaudeSettings,
  { models, isListUnavailable }: PickerModels,
  lastOffered: ReadonlyArray<unknown>,
): unknown[] => {
  const options = settings.modelPicker?.options ?? [];
  const isEdited = (option: unknown) =>
    lastOffered.some((offeredOption) => getOptionModelId(offeredOption) === getOptionModelId(option)) &&
    isAbsentFrom([...lastOffered, ...lastOffered.map(omitLegacyBehavesAs)])(option);
  const isUserOption = (option: unknown) => !isManagedOption(option) || isEdited(option);
  const [existingIds, userIds] = [options.map(getOptionModelId), options.filter(isUserOption).map(getOptionModelId)];
  const deletedIds = lastOffered.map(getOptionModelId).filter((id) => !existingIds.includes(id));

  const managedOptions = options.filter((option) => !isUserOption(option));
  const newOptions = models.filter(({ id }) => !userIds.includes(id) && !deletedIds.includes(id)).map(toPickerOption);
  // A default model or an alias needs its picker option, which defines its context window.
  const configuredIds = listConfiguredModels(settings).map(({ id }) => stripContextSuffix(id));
  const isRetained = (id: string) =>
    (isListUnavailable(id) || configuredIds.includes(id)) &&
    !newOptions.some((option) => getOptionModelId(option) === id);
  const retainedOptions = managedOptions
    .filter((option) => isRetained(getOptionModelId(option)))
    .map(omitLegacyBehavesAs);
  const block = [...newOptions, ...retainedOptions];
  // Preserves the order of the options if a backend's model list could not be fetched and nothing else changed.
  if (
    block.length === managedOptions.length &&
    !block.some(isAbsentFrom(managedOptions)) &&
    retainedOptions.some((option) => isListUnavailable(getOptionModelId(option)))
  )
    return options;
  return options.filter(isUserOption).toSpliced(Math.max(0, options.indexOf(managedOptions[0])), 0, ...block);
};

/** Writes the picker options and their `autoCompactWindow`. A value that the user set in `originalSettings` is kept. */
export const setPickerOptions = (
  settings: ClaudeSettings,
  pickerModels: PickerModels,
  originalSettings: ClaudeSettings,
  lastOffered: ReadonlyArray<unknown> = [],
): void => {
  const previousIds = settings.modelPicker?.options?.filter(isManagedOption).map(getOptionModelId) ?? [];
  const options = mergePickerOptions(settings, pickerModels, lastOffered);
  if (options.length === 0 && settings.modelPicker === undefined) return;
  settings.modelPicker = { ...settings.modelPicker, options };
  settings.modelPicker.replaceBuiltInOptions ??= false;

  const managedIds = new Set(options.filter(isManagedOption).map(getOptionModelId));
  const setCompactWindow = (id: string, autoCompactWindow: number | undefined) => {
    if (originalSettings.modelSettings?.[id]?.autoCompactWindow !== undefined) return;
    const { autoCompactWindow: _, ...otherFields } = settings.modelSettings?.[id] ?? {};
    const entry = autoCompactWindow === undefined ? otherFields : { ...otherFields, autoCompactWindow };
    if (Object.keys(entry).length === 0) delete settings.modelSettings?.[id];
    else settings.modelSettings = { ...settings.modelSettings, [id]: entry };
  };
  for (const id of previousIds) if (!managedIds.has(id)) setCompactWindow(id, undefined);
  for (const id of managedIds) {
    const model = pickerModels.models.find((pickerModel) => pickerModel.id === id);
    // A retained option is in no model list, so its previous value is all that is known of its context window.
    const previousWindow = asNumber(settings.modelSettings?.[id]?.autoCompactWindow);
    if (model || previousWindow)
      setCompactWindow(id, getCompactWindow(settings, model ? model.contextWindow : previousWindow));
  }

  // This legacy variable would override the managed option for the same model.
  const customOptionVariable = "ANTHROPIC_CUSTOM_MODEL_OPTION";
  if (managedIds.has(stripContextSuffix(asString(settings.env?.[customOptionVariable]) ?? ""))) {
    for (const suffix of ["", "_NAME", "_DESCRIPTION"]) delete settings.env?.[customOptionVariable + suffix];
  }
};
