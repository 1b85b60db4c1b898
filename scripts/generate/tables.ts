import { CONFIG_OPTIONS } from "../../src/domain/config.ts";
import { ModelEntry } from "../../src/domain/models/schema.ts";
import { BUILT_IN_PROVIDERS } from "../../src/domain/providers/builtIn/index.ts";
import {
  getEnablingVariable,
  getRequestRules,
  isAnthropic,
  isCustomProvider,
  type Provider,
  TIER_NAMES,
} from "../../src/domain/providers/provider.ts";
import { stripCacheTtlRule } from "../../src/domain/request/cacheTtl.ts";
import type { RequestRule } from "../../src/domain/request/draft.ts";
import { createModelIdRule } from "../../src/domain/request/edit.ts";
import { replaceImagesRule } from "../../src/domain/request/media.ts";
import { kimiModelRule } from "../../src/domain/request/modelRules.ts";
import { dropAllThinkingRule } from "../../src/domain/request/thinking.ts";
import { RESPONSE_RULES } from "../../src/domain/response/message.ts";
import { PARITY_DIFFERENCES } from "../lib/parityDifferences.ts";
import { toJsonSchema } from "./models.ts";

const formatCode = (text: unknown) => (text === undefined || `${text}` === "" ? "" : `\`${text}\``);

const formatTable = (columns: ReadonlyArray<string>, rows: ReadonlyArray<ReadonlyArray<string>>): string =>
  [columns, columns.map(() => "---"), ...rows]
    .map((cells) => `| ${cells.map((cell) => cell.replaceAll("|", "\\|")).join(" | ")} |`)
    .join("\n");

const formatProviderNames = (isIncluded: (provider: Provider) => boolean): string => {
  const excluded = BUILT_IN_PROVIDERS.filter((provider) => !isIncluded(provider));
  const joinNames = (providers: Provider[]) =>
    providers.map((provider) => (isCustomProvider(provider) ? "local" : provider.name)).join(", ");
  return excluded.length === 0
    ? "all"
    : excluded.length < BUILT_IN_PROVIDERS.length / 2
      ? `all but ${joinNames(excluded)}`
      : joinNames(BUILT_IN_PROVIDERS.filter(isIncluded));
};

/** Lists the backends that use a rule, with the models that each restricts it to. */
const formatRuleBackends = ({ apply }: RequestRule): string => {
  const findRule = (provider: Provider) => getRequestRules(provider).find((rule) => rule.apply === apply);
  const scopes = new Set(
    BUILT_IN_PROVIDERS.flatMap((provider) => findRule(provider) ?? []).map(({ models }) => models?.text),
  );
  return [...scopes]
    .map((scope) => {
      const names = formatProviderNames(
        (provider) => findRule(provider) !== undefined && findRule(provider)?.models?.text === scope,
      );
      return scope === undefined ? names : `${names} (${scope})`;
    })
    .join("; ");
};

const formatEditsTable = () => {
  const modelIdRule = createModelIdRule(undefined);
  const byEdit = new Map(BUILT_IN_PROVIDERS.flatMap(getRequestRules).map((rule) => [rule.apply, rule]));
  const sortedRules = [...byEdit.values()].sort((a, b) => a.name.localeCompare(b.name, "en"));
  const rows = [
    [modelIdRule, "request", "all"] as const,
    ...sortedRules.map((rule) => [rule, "request", formatRuleBackends(rule)] as const),
    [replaceImagesRule, "request", "all but GLM, which has an image tool (text-only models)"] as const,
    [kimiModelRule, "request", "all but local (Kimi's models)"] as const,
    [dropAllThinkingRule, "request", "all, with `PROXY_STRIP_THINKING=all`"] as const,
    [
      stripCacheTtlRule,
      "request",
      "all but Claude, with a Claude login ([exceptions](#differences-from-a-direct-connection))",
    ] as const,
    ...RESPONSE_RULES.map(
      (rule) => [rule, "response", formatProviderNames((provider) => !isAnthropic(provider))] as const,
    ),
  ];
  return formatTable(
    ["Rule", "Applies to", "Backends", "Change", "Reason"],
    rows.map(([{ name, description, rationale }, side, backends]) => [name, side, backends, description, rationale]),
  );
};

const formatEntryFieldsTable = () => {
  const { properties, required } = toJsonSchema(ModelEntry) as {
    properties: Record<string, { description: string }>;
    required: string[];
  };
  return formatTable(
    ["Field", "Present", "Meaning"],
    Object.entries(properties).map(([name, { description }]) => [
      formatCode(name),
      required.includes(name) ? "always" : "optional",
      description,
    ]),
  );
};

/** Each function fills the `<!-- generated: name -->` block of its key in the docs. */
export const TABLE_GENERATORS: Record<string, () => string> = {
  edits: formatEditsTable,
  differences: () =>
    formatTable(
      ["Difference", "Reason"],
      PARITY_DIFFERENCES.map(({ description, reason }) => [description, reason]),
    ),
  "entry fields": formatEntryFieldsTable,
  settings: () =>
    formatTable(
      ["Variable", "Default", "Meaning"],
      Object.values(CONFIG_OPTIONS).map(({ variable, defaultValue, description }) => [
        formatCode(variable),
        formatCode(defaultValue) || "unset",
        description,
      ]),
    ),
  backends: () =>
    formatTable(
      ["Backend", "Selector", "Enabled by", "Id pattern"],
      BUILT_IN_PROVIDERS.map((provider) => [
        provider.name,
        formatCode(`${provider.id}:`),
        formatCode(getEnablingVariable(provider)) || "always on",
        [...new Set(provider.plans.map(({ modelMatcher }) => modelMatcher?.text))].join("; on other plans ") || "none",
      ]),
    ),
  plans: () =>
    formatTable(
      ["Provider", "Plan", "Base URL", "Tier", "Model list", "Quota"],
      BUILT_IN_PROVIDERS.flatMap(({ name, plans, isUnverified }) =>
        plans.map((plan, index) => [
          index === 0 ? name + (isUnverified ? " (unverified)" : "") : "",
          plan.name + (plan.keyPrefix ? `, detected by the key prefix ${formatCode(plan.keyPrefix)}` : ""),
          [plan.baseUrl, ...(plan.otherHosts ?? [])].map(formatCode).join(", or the host "),
          TIER_NAMES[plan.tier] + (plan.mayBeMetered ? " or metered" : ""),
          formatCode(plan.listEndpoint?.path) || "built in",
          formatCode(plan.quota?.path),
        ]),
      ),
    ),
  keys: () =>
    formatTable(
      ["Variable", "Provider", "Where to get a key"],
      BUILT_IN_PROVIDERS.flatMap(({ key, name }) => (key ? [[formatCode(key.variable), name, key.source]] : [])),
    ),
};

export const generateEnvExample = (): string => {
  const formatEntry = (comment: string, variable: string, value: unknown = "") =>
    `# ${comment.replaceAll("`", "")}\n#${variable}=${value}\n`;
  const backends = BUILT_IN_PROVIDERS.flatMap(({ name, key, urlVariable, catalog }) => [
    ...(urlVariable ? [formatEntry(`Enables ${name}.`, urlVariable, "http://localhost:1234")] : []),
    ...(key ? [formatEntry(`${name} key, from ${key.source}`, key.variable)] : []),
    ...(catalog.listVariable
      ? [formatEntry(`Comma-separated ${name} ids to list and to offer in /model.`, catalog.listVariable)]
      : []),
  ]);
  return [
    "# Copy the lines that you need to ~/.env, without their #. `cc-proxy setup` does that for keys.\n",
    ...backends,
    formatEntry(
      "Adds a backend with the selector ollama:<id>. With a built-in name, overrides that backend's URL.",
      "PROXY_BACKEND_OLLAMA_URL",
      "http://localhost:11434",
    ),
    ...Object.values(CONFIG_OPTIONS).map(({ description, variable, defaultValue }) =>
      formatEntry(description, variable, defaultValue),
    ),
  ].join("\n");
};
