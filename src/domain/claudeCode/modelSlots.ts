// The models that Claude Code's settings select: the default, the aliases, and those for subagents and background
// tasks.

import type { Env } from "../config.ts";
import { asString, getField } from "../json/accessors.ts";
import { resolveClaudeAlias } from "../models/catalog.ts";
import { stripContextSuffix } from "../models/id.ts";
import type { ClaudeSettings } from "./settings.ts";

/** The key that stores a model ID in the settings: `model`, `fallbackModel` or the name of a variable in `env`. */
export type ModelSettingKey = string;

export const getAliasVariable = (alias: string): ModelSettingKey => `ANTHROPIC_DEFAULT_${alias.toUpperCase()}_MODEL`;
export const MODEL_ALIASES = ["opus", "sonnet", "haiku", "fable"];

/** Matches the names of the variables that hold a model ID for Claude Code. */
export const MODEL_VARIABLE_PATTERN = /^(ANTHROPIC_(\w+_)?MODEL|(CLAUDE_CODE|CC_PROXY_AGENT)_\w+_MODEL)$/;

export const SUBAGENT_MODEL_VARIABLE = "CLAUDE_CODE_SUBAGENT_MODEL";

export const SEARCH_MODEL_VARIABLE = "CLAUDE_CODE_WEB_SEARCH_MODEL";

/** Selects the model of auto mode's classifier, which otherwise follows the Sonnet alias. */
export const CLASSIFIER_MODEL_VARIABLE = "CLAUDE_CODE_AUTO_MODE_MODEL";
/** The classifier model that Claude Code uses if the Sonnet alias is unset. */
export const DEFAULT_CLASSIFIER_MODEL = "claude-sonnet-5";
/** A reserved ID that the proxy rejects, so that no model receives the classifier's request. */
export const DISABLED_CLASSIFIER_MODEL = "cc-proxy-no-classifier";

/**
 * Forces the subagent model on Explore and Plan, but also on every agent that specifies a model, so cc-proxy never sets
 * it.
 */
export const FORCE_SUBAGENT_MODEL_VARIABLE = "CLAUDE_CODE_SUBAGENT_MODEL_FORCE";

/** Whether `id` is an alias. Claude Code resolves aliases itself, so they never reach the proxy. */
export const isModelAlias = (id: string): boolean =>
  [...MODEL_ALIASES, "default", "best", "opusplan", "inherit"].includes(stripContextSuffix(id).toLowerCase());

export const hasClaudeInName = (id: string): boolean => /claude/i.test(id);

export const getModelSetting = (settings: ClaudeSettings, settingKey: ModelSettingKey): string | undefined =>
  asString(settingKey === "model" ? settings.model : settings.env?.[settingKey]) || undefined;

export const setModelSetting = (
  settings: ClaudeSettings,
  settingKey: ModelSettingKey,
  id: string | undefined,
): void => {
  if (id === undefined) delete (settingKey === "model" ? settings : settings.env)?.[settingKey];
  else if (settingKey === "model") settings.model = id;
  else settings.env = Object.assign(settings.env ?? {}, { [settingKey]: id });
};

export interface ConfiguredModel {
  readonly settingKey: ModelSettingKey;
  readonly id: string;
}

export const listConfiguredModels = (settings: ClaudeSettings): ConfiguredModel[] =>
  ["model", ...Object.keys(settings.env ?? {}).filter((name) => MODEL_VARIABLE_PATTERN.test(name))].flatMap(
    (settingKey) => {
      const id = getModelSetting(settings, settingKey);
      return id === undefined || isModelAlias(id) || id === DISABLED_CLASSIFIER_MODEL ? [] : { settingKey, id };
    },
  );

/** A purpose for which Claude Code selects a model, whether or not the user has configured one. */
export interface ModelSlot {
  readonly kind: "default" | "alias" | "titles" | "autoMode" | "subagents" | "search" | "fallback" | "variable";
  /** Unique. The alias for kind `alias`, the variable's name for kind `variable`, and otherwise display text. */
  readonly name: string;
  /** The model ID that Claude Code sends. */
  readonly id: string;
  /** The key that sets `id`, or that would override it if `isBuiltIn` is true. */
  readonly settingKey: ModelSettingKey;
  /** True if no setting defines `id`, which then represents Claude Code's built-in choice from that model family. */
  readonly isBuiltIn: boolean;
}

export const DEFAULT_SLOT_NAME = "default model";
export const AUTO_MODE_SLOT_NAME = "auto mode";
const DEFAULT_MODEL_KEYS = ["ANTHROPIC_MODEL", "model", "ANTHROPIC_DEFAULT_MODEL"];
/** The setting's value is one model ID or an array of IDs. */
export const FALLBACK_MODEL_KEY = "fallbackModel";

export const listFallbackModels = (settings: unknown): string[] =>
  [getField(settings, FALLBACK_MODEL_KEY)].flat().flatMap((id) => asString(id) ?? []);

const SMALL_MODEL_VARIABLE = "ANTHROPIC_SMALL_FAST_MODEL";

/** Lists every model that Claude Code selects automatically. `settings.env` takes precedence over `shellEnv`. */
export const listModelSlots = (settings: ClaudeSettings, shellEnv: Env = {}): ModelSlot[] => {
  const mergedSettings = { ...settings, env: { ...shellEnv, ...settings.env } };
  const isSet = (settingKey: ModelSettingKey) => getModelSetting(mergedSettings, settingKey) !== undefined;
  const resolveAlias = (name: string): ModelSlot => {
    const settingKey = getAliasVariable(name);
    return {
      kind: "alias",
      name,
      id: getModelSetting(mergedSettings, settingKey) ?? resolveClaudeAlias(name),
      settingKey,
      isBuiltIn: !isSet(settingKey),
    };
  };
  const resolveSlot = (
    kind: ModelSlot["kind"],
    name: string,
    settingKey: ModelSettingKey | undefined,
    defaultSlot: ModelSlot,
    id = settingKey && getModelSetting(mergedSettings, settingKey),
  ): ModelSlot => {
    if (!settingKey || !id) return { ...defaultSlot, kind, name };
    if (!isModelAlias(id)) return { kind, name, id, settingKey, isBuiltIn: false };
    // Outside plan mode, `opusplan` resolves to Sonnet.
    const alias = stripContextSuffix(id).toLowerCase().replace("opusplan", "sonnet");
    return { ...(MODEL_ALIASES.includes(alias) ? resolveAlias(alias) : defaultSlot), kind, name };
  };
  const mainKey = DEFAULT_MODEL_KEYS.find(isSet);
  const mainSlot = resolveSlot("default", DEFAULT_SLOT_NAME, mainKey, resolveAlias("opus"));
  const haikuSlot = resolveAlias("haiku");
  const handledKeys = [
    mainKey,
    SMALL_MODEL_VARIABLE,
    ...MODEL_ALIASES.map(getAliasVariable),
    SUBAGENT_MODEL_VARIABLE,
    SEARCH_MODEL_VARIABLE,
    CLASSIFIER_MODEL_VARIABLE,
  ];
  return [
    mainSlot,
    ...MODEL_ALIASES.map(resolveAlias),
    resolveSlot(
      "titles",
      "titles",
      SMALL_MODEL_VARIABLE,
      haikuSlot.isBuiltIn && !hasClaudeInName(mainSlot.id) ? mainSlot : haikuSlot,
    ),
    resolveSlot("autoMode", AUTO_MODE_SLOT_NAME, CLASSIFIER_MODEL_VARIABLE, resolveAlias("sonnet")),
    resolveSlot("subagents", "subagents", SUBAGENT_MODEL_VARIABLE, mainSlot),
    resolveSlot("search", "web search", SEARCH_MODEL_VARIABLE, mainSlot),
    ...listFallbackModels(settings).map((id, index) =>
      resolveSlot("fallback", `fallback ${index + 1}`, FALLBACK_MODEL_KEY, mainSlot, id),
    ),
    ...listConfiguredModels(mergedSettings).flatMap(({ settingKey }) =>
      handledKeys.includes(settingKey) ? [] : resolveSlot("variable", settingKey, settingKey, mainSlot),
    ),
  ];
};

/**
 * Whether `availableModels` allows `model`. An entry also matches as a prefix: `claude-opus-4` allows
 * `claude-opus-4-8`, and `opus` allows the whole family.
 */
export const isModelAvailable = (availableModels: ReadonlyArray<unknown>, model: string): boolean =>
  availableModels.some(
    (entry) =>
      entry === model ||
      [`${entry}-`, `claude-${entry}-`].some((prefix) => `${stripContextSuffix(model)}-`.startsWith(prefix)),
  );

/**
 * Whether the managed setting `deniedModels` blocks `model`, ignoring case. An entry matches a Claude model also as a
 * prefix, and any other model only exactly.
 */
export const isModelDenied = (deniedModels: ReadonlyArray<unknown>, model: string): boolean => {
  const normalizeId = (id: unknown) => stripContextSuffix(String(id).toLowerCase());
  const [entries, id] = [deniedModels.map(normalizeId), normalizeId(model)];
  return id.startsWith("claude-") ? isModelAvailable(entries, id) : entries.includes(id);
};

/** Whether Claude Code accepts `model` as the classifier. Outside `availableModels`, it uses the Sonnet alias instead. */
export const isClassifierAvailable = ({ availableModels }: Readonly<Record<string, unknown>>, model: string): boolean =>
  !Array.isArray(availableModels) || isModelAvailable(availableModels, model);
