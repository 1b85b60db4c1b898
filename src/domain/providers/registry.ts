// Resolves the providers that the environment defines: built-in providers, additional accounts, local servers and
// gateways.

import { isPrivateNetworkHost, parseHttpUrl } from "../address.ts";
import type { Env } from "../config.ts";
import { BUILT_IN_PROVIDERS, compareBySortOrder } from "./builtIn/index.ts";
import { createCustomProvider } from "./custom.ts";
import { isPlanHost, resolveUrlVariable } from "./plans.ts";
import type { Provider } from "./provider.ts";
import {
  getKeyCommandVariable,
  getKeyVariable,
  getKindVariable,
  getUrlOverrideVariable,
  isAnthropic,
  isCustomProvider,
} from "./provider.ts";
import { isSecretReference } from "./secretReference.ts";

const THIRD_PARTY_PROVIDERS = BUILT_IN_PROVIDERS.filter(
  (provider) => !isAnthropic(provider) && !isCustomProvider(provider),
);

export const findProviderByUrl = (url: URL): Provider | undefined =>
  THIRD_PARTY_PROVIDERS.find(
    ({ plans, hostPattern }) => hostPattern?.test(url.hostname) || plans.some((plan) => isPlanHost(plan, url)),
  );

/** Finds the provider of an additional account from its `id`, such as GLM for `glm_2`. */
const findProviderByAccountId = (id: string): Provider | undefined =>
  THIRD_PARTY_PROVIDERS.find((baseProvider) => id !== baseProvider.id && id.replace(/_\d+$/, "") === baseProvider.id);

/** Copies the descriptor `baseProvider` under a new `id`, with a separate key, quota and usage row. */
const createAccountProvider = (baseProvider: Provider, id: string): Provider => ({
  ...baseProvider,
  id,
  baseProviderId: baseProvider.id,
  name: `${baseProvider.name} (${id})`,
  sortOrder: baseProvider.sortOrder + 0.5,
  acceptsUnqualifiedIds: false,
  key: { variable: getKeyVariable(id), source: baseProvider.key?.source ?? "" },
  catalog: { ...baseProvider.catalog, listVariable: undefined },
  quotaLabel: baseProvider.quotaLabel && id,
});

export const CONFIGURABLE_KINDS = ["local", "gateway"] as const;

const LOCAL_SERVER_NAME_PATTERN = /^(ollama|lmstudio|llama_?cpp|vllm|sglang)(_|$)/;
// A team server is often on a private network, but it forwards prompts to remote providers, so it is a gateway.
const TEAM_SERVER_NAME_PATTERN = /^team(_|$)/;

/**
 * Resolves the descriptor of backend `id` from `PROXY_BACKEND_<NAME>_KIND`, or else from `id`, or else from its URL.
 */
export const resolveProvider = (id: string, env: Env): Provider => {
  const configuredKind = CONFIGURABLE_KINDS.find((kind) => kind === env[getKindVariable(id)]?.toLowerCase());
  const builtIn = BUILT_IN_PROVIDERS.find((provider) => provider.id === id);
  const url = parseHttpUrl(env[builtIn ? resolveUrlVariable(builtIn, env) : getUrlOverrideVariable(id)] ?? "");
  const isRemote = url !== undefined && !isPrivateNetworkHost(url.hostname);
  if (builtIn && (isAnthropic(builtIn) || !configuredKind))
    // A remote LM Studio needs the same request rules as a local one, but may be metered.
    return isCustomProvider(builtIn) && isRemote ? { ...builtIn, kind: "gateway" } : builtIn;
  if (configuredKind)
    return {
      ...createCustomProvider(id, configuredKind),
      ...(builtIn && { key: builtIn.key, urlVariable: builtIn.urlVariable }),
    };
  const baseProvider = findProviderByAccountId(id) ?? (url && findProviderByUrl(url));
  if (baseProvider) return createAccountProvider(baseProvider, id);
  if (isRemote || TEAM_SERVER_NAME_PATTERN.test(id)) return createCustomProvider(id, "gateway");
  return createCustomProvider(id, LOCAL_SERVER_NAME_PATTERN.test(id) ? "local" : "privateNetwork");
};

/**
 * If the provider's key variable is unset, uses `PROXY_BACKEND_<NAME>_KEY` or `PROXY_BACKEND_<NAME>_API_KEY` instead.
 */
const withConfiguredKeyVariable = (provider: Provider, env: Env): Provider => {
  const { id, key } = provider;
  if (!key || env[key.variable] !== undefined) return provider;
  // If a backend named `<name>_api` exists, the `_API_KEY` variable belongs to that backend.
  const candidateNames = [
    getKeyVariable(id),
    ...(env[getUrlOverrideVariable(`${id}_api`)] ? [] : [getKeyVariable(`${id}_api`)]),
  ];
  const variable = candidateNames.find((name) => env[name] !== undefined);
  return variable ? { ...provider, key: { ...key, variable } } : provider;
};

/** A literal key takes precedence over a key command. A secret reference, which is meant for another tool, does not. */
const withKeyCommandVariable = (provider: Provider, env: Env): Provider => {
  const { id, key } = provider;
  const commandVariable = getKeyCommandVariable(id);
  if (!key || env[commandVariable] === undefined) return provider;
  const literalKey = env[key.variable];
  return literalKey && !isSecretReference(literalKey) ? provider : { ...provider, key: { ...key, commandVariable } };
};

export const listProviders = (env: Env): Provider[] => {
  const configuredIds = Object.keys(env).flatMap((name) => {
    const [, id = "", suffix] = /^proxy_backend_(\w+)_(url|key|key_command)$/.exec(name.toLowerCase()) ?? [];
    return suffix === "url" || findProviderByAccountId(id) ? id : [];
  });
  return [...new Set([...BUILT_IN_PROVIDERS.map(({ id }) => id), ...configuredIds.sort()])]
    .map((id) => withKeyCommandVariable(withConfiguredKeyVariable(resolveProvider(id, env), env), env))
    .sort(compareBySortOrder);
};
