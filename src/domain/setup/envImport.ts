// Computes the variables that setup imports into `~/.env` from Claude Code's settings and the shell.

import { isPrivateNetworkHost } from "../address.ts";
import { API_KEY_VARIABLES, BASE_URL_VARIABLE, NO_ACCOUNT_TOKEN } from "../claudeCode/env.ts";
import { CONFIG_OPTIONS, type Env, filterEnv, mergeEnv, normalizeVariableName, splitList } from "../config.ts";
import { findServerByDefaultPort } from "../local/servers.ts";
import { claude } from "../providers/builtIn/claude.ts";
import { BUILT_IN_PROVIDERS } from "../providers/builtIn/index.ts";
import { createCustomProvider } from "../providers/custom.ts";
import { getCurrentProviderUrl } from "../providers/planChoices.ts";
import { normalizeBackendUrl, resolveUrlVariable } from "../providers/plans.ts";
import { getKeyCommandVariable, getUrlOverrideVariable, isAnthropic, type Provider } from "../providers/provider.ts";
import { findProviderByUrl, listProviders } from "../providers/registry.ts";
import { belongsInEnvFile } from "../providers/variables.ts";

/** Derives a backend ID from `hostname`, such as `siliconflow` from api.siliconflow.cn. */
const deriveBackendId = (hostname: string): string => {
  const labels = hostname.replace(/\.(com?|net|org|ac)\.\w\w$/, ".x").split(".");
  const name = labels.at(-2)?.replaceAll("-", "_") ?? "";
  if (!/^[a-z]\w*$/.test(name)) return "gateway";
  return BUILT_IN_PROVIDERS.some(({ id }) => id === name) ? `${name}_gateway` : name;
};

const resolveProvider = (url: URL): Provider => {
  const builtInProvider = findProviderByUrl(url);
  if (builtInProvider) return builtInProvider;
  if (isPrivateNetworkHost(url.hostname)) return findServerByDefaultPort(url) ?? createCustomProvider("local");
  return createCustomProvider(deriveBackendId(url.hostname));
};

/**
 * Returns the variables that configure a backend with both `baseUrl` and `key`. If `existingEnv` has another key or
 * host for `baseProvider`, the pair becomes a new backend, such as `glm_2`. A variable that must stay unset is
 * `undefined`.
 */
export const buildBackendEnv = (
  baseProvider: Provider,
  baseUrl: string,
  key: string | undefined,
  existingEnv: Env,
): Env => {
  for (let suffix = 1; ; suffix++) {
    const provider = suffix === 1 ? baseProvider : createCustomProvider(`${baseProvider.id}_${suffix}`);
    const [urlVariable, keyVariable] = [getUrlOverrideVariable(provider.id), provider.key?.variable ?? ""];
    const existingUrl = existingEnv[urlVariable] ?? existingEnv[provider.urlVariable ?? ""];
    const existingKey = existingEnv[keyVariable] ?? existingEnv[getKeyCommandVariable(provider.id)];
    const defaultUrl = provider.plans[0]?.baseUrl;
    const isOtherHost =
      (existingUrl === undefined ? (defaultUrl ?? baseUrl) : normalizeBackendUrl(existingUrl)) !== baseUrl;
    // A provider that accepts unqualified IDs is disabled without an API key, so its URL alone does not define a
    // backend.
    const isInUse = existingKey !== undefined || (!provider.acceptsUnqualifiedIds && existingUrl !== undefined);
    if (isInUse && (isOtherHost || existingKey !== key)) continue;
    const isUrlRequired = isOtherHost || (existingUrl === undefined && !provider.acceptsUnqualifiedIds);
    return { [keyVariable]: key, [urlVariable]: isUrlRequired ? baseUrl : undefined };
  }
};

/**
 * Converts the base URL and API key in `settingsEnv` to backend variables. Returns none for a remote host that received
 * only the Claude login, because the proxy forwards that login only to Claude.
 */
export const importDirectBackend = (settingsEnv: Env, existingEnv: Env, hasKeyHelper: boolean): Env => {
  const baseUrl = normalizeBackendUrl(settingsEnv[BASE_URL_VARIABLE]?.trim());
  const key = API_KEY_VARIABLES.map((name) => settingsEnv[name]?.trim()).find(
    (value) => value && value !== NO_ACCOUNT_TOKEN,
  );
  if (!baseUrl) return {};
  const url = new URL(baseUrl);
  if (key === undefined && !hasKeyHelper && !isPrivateNetworkHost(url.hostname)) return {};
  const provider = resolveProvider(url);
  const storedKey = existingEnv[provider.key?.variable ?? ""];
  // Only the client can run `apiKeyHelper`, so use the key that is stored for the same base URL.
  const canUseStoredKey = hasKeyHelper && normalizeBackendUrl(getCurrentProviderUrl(provider, existingEnv)) === baseUrl;
  return buildBackendEnv(provider, baseUrl, key ?? (canUseStoredKey ? storedKey : undefined), existingEnv);
};

/** Adds the backends in `importedEnv` to those that receive the client certificate, as their base URL already did. */
export const buildClientCertEnv = (importedEnv: Env, existingEnv: Env): Env => {
  const { variable } = CONFIG_OPTIONS.clientCertBackends;
  const backendIds = Object.keys(importedEnv).flatMap(
    (name) => /^PROXY_BACKEND_(\w+)_URL$/.exec(name)?.[1]?.toLowerCase() ?? [],
  );
  if (!existingEnv.CLAUDE_CODE_CLIENT_CERT || backendIds.length === 0) return {};
  return { [variable]: [...new Set([...splitList(existingEnv[variable]), ...backendIds])].join() };
};

/** For these variables the shell overrides `~/.env`, so that `PROXY_PORT=4001 cc-proxy setup` changes the port. */
export const ADDRESS_VARIABLES = [CONFIG_OPTIONS.port, CONFIG_OPTIONS.host, CONFIG_OPTIONS.token].map(
  ({ variable }) => variable,
);

/**
 * Removes the variables that setup stores only in a terminal. Without one, as in a CI job or a provisioning script, the
 * environment's API keys are meant for that process alone.
 */
export const omitTerminalOnlyVariables = (shell: Env): Env =>
  filterEnv(shell, (name) => ADDRESS_VARIABLES.includes(name) || !belongsInEnvFile(normalizeVariableName(name)));

/** Whether `name` is `DEFAULT_BACKEND` with a value that is not a known backend. Other tools use that variable too. */
export const isUnrelatedVariable = (name: string, env: Env): boolean => {
  const backend = env[name]?.toLowerCase() ?? "";
  const isKnownBackend =
    BUILT_IN_PROVIDERS.some(({ id }) => id === backend) || env[getUrlOverrideVariable(backend)] !== undefined;
  return normalizeVariableName(name) === CONFIG_OPTIONS.defaultBackend.variable && !isKnownBackend;
};

/** Variables that would change the proxy's address or the routing of other profiles. */
const GLOBAL_VARIABLES = [
  ...ADDRESS_VARIABLES,
  CONFIG_OPTIONS.defaultBackend.variable,
  getUrlOverrideVariable(claude.id),
];

/** Rewrites `settingsEnv` so that it overrides nothing that other profiles use in the shared `envFileValues`. */
const resolveEnvConflicts = (settingsEnv: Env, envFileValues: Env, isDefaultProfile: boolean): Env => {
  const existingEnv = mergeEnv(envFileValues);
  const profileEnv = mergeEnv(settingsEnv);
  let resolvedEnv = filterEnv(profileEnv, (name) => isDefaultProfile || !GLOBAL_VARIABLES.includes(name));
  for (const provider of listProviders({ ...existingEnv, ...profileEnv }).filter(
    (candidate) => !isAnthropic(candidate),
  )) {
    const keyVariable = provider.key?.variable ?? "";
    const names = [keyVariable, getUrlOverrideVariable(provider.id), provider.urlVariable];
    const isInUse =
      (existingEnv[keyVariable] ?? existingEnv[getKeyCommandVariable(provider.id)]) !== undefined ||
      (!provider.acceptsUnqualifiedIds && existingEnv[resolveUrlVariable(provider, existingEnv)]);
    const url = normalizeBackendUrl(getCurrentProviderUrl(provider, { ...existingEnv, ...profileEnv }));
    if (!isInUse || !url || !names.some((name) => name && profileEnv[name])) continue;
    const backendEnv = buildBackendEnv(provider, url, profileEnv[keyVariable] ?? existingEnv[keyVariable], {
      ...resolvedEnv,
      ...existingEnv,
    });
    resolvedEnv = { ...filterEnv(resolvedEnv, (name) => !names.includes(name)), ...backendEnv };
  }
  return resolvedEnv;
};

export interface EnvSources {
  readonly enteredEnv?: Env;
  readonly envFileValues: Env;
  readonly settingsEnv: Env;
  readonly shell?: Env;
  /** Whether to import the third-party base URL in `settingsEnv` as a backend. */
  readonly shouldImportBaseUrl?: boolean;
  readonly hasKeyHelper?: boolean;
  /** Defined if other profiles may depend on `~/.env`. If undefined, a value in `settings.json` overrides that file. */
  readonly sharing?: { readonly isDefaultProfile: boolean } | undefined;
}

/** Returns the variables that setup must add to or change in `~/.env`. */
export const computeEnvFileUpdates = (sources: EnvSources): Record<string, string> => {
  const { enteredEnv = {}, envFileValues, settingsEnv, shell = {}, sharing, hasKeyHelper = false } = sources;
  const profileEnv = sharing ? resolveEnvConflicts(settingsEnv, envFileValues, sharing.isDefaultProfile) : settingsEnv;
  const importedEnv = sources.shouldImportBaseUrl
    ? importDirectBackend(settingsEnv, mergeEnv(profileEnv, envFileValues), hasKeyHelper)
    : {};
  const mergedEnv = mergeEnv(
    enteredEnv,
    importedEnv,
    buildClientCertEnv(importedEnv, mergeEnv(profileEnv, envFileValues, shell)),
    profileEnv,
    filterEnv(shell, (name) => ADDRESS_VARIABLES.includes(name)),
    envFileValues,
    filterEnv(
      shell,
      (name) =>
        !(normalizeVariableName(name) in importedEnv) && !isUnrelatedVariable(name, { ...envFileValues, ...shell }),
    ),
  );
  const existingEnv = mergeEnv(envFileValues);
  // `mergeEnv` omits the empty values, which remove their variables.
  return Object.fromEntries(
    Object.entries({ ...mergedEnv, ...enteredEnv }).flatMap(([name, value = ""]) =>
      (belongsInEnvFile(name) || name in enteredEnv) && value !== (existingEnv[name] ?? "") ? [[name, value]] : [],
    ),
  );
};
