import * as Redacted from "effect/Redacted";
import { getUrlPort, isLocalHost, parseHttpUrl } from "../address.ts";
import { CONFIG_ERROR_HINT, CONFIG_OPTIONS, type Config, type Env, isHeaderSafe, splitList } from "../config.ts";
import type { RoutingTable } from "../routing/route.ts";
import { createCustomProvider } from "./custom.ts";
import { createCustomPlan, findMountPath, getBasePath, resolvePlan, selectPlan, toMessagesUrl } from "./plans.ts";
import type { Backend } from "./provider.ts";
import {
  type AnyBackend,
  getBackendBaseUrl,
  getEnablingVariable,
  getKeyCommandVariable,
  getKindVariable,
  getUrlOverrideVariable,
  type Provider,
} from "./provider.ts";
import { CONFIGURABLE_KINDS, listProviders } from "./registry.ts";
import { hasSubstitution, isSecretReference } from "./secretReference.ts";

type RoutingConfig = Pick<Config, "port" | "defaultBackend"> &
  Partial<Pick<Config, "billing">> & { readonly keysByCommand?: ReadonlyMap<string, string> | undefined };

/** Returns `backend` with the `key` that its key command printed, and with the plan that the key's prefix selects. */
export const withCommandKey = (backend: Backend, key: string): Backend => ({
  ...backend,
  key: Redacted.make(key),
  plan: backend.provider.plans.some(({ keyPrefix }) => keyPrefix)
    ? selectPlan(backend.provider, new URL(getBackendBaseUrl(backend)), key)
    : backend.plan,
});

const INSPECTION_VARIABLE_PATTERN = /^(HTTPS?_PROXY|NODE_EXTRA_CA_CERTS|NODE_USE_SYSTEM_CA|SSL_CERT_(FILE|DIR))$/i;

const resolveBackend = (provider: Provider, env: Env, config: RoutingConfig): AnyBackend => {
  const { port: proxyPort, billing, keysByCommand } = config;
  const readVariable = (name: string | undefined) => (name === undefined ? undefined : env[name]);
  const urlVariable = [getUrlOverrideVariable(provider.id), provider.urlVariable].find(readVariable);
  const urlText = readVariable(urlVariable) ?? provider.plans[0]?.baseUrl;
  const plan = resolvePlan(provider, env);
  const keyCommand = readVariable(provider.key?.commandVariable);
  const key = keyCommand ? undefined : (readVariable(provider.key?.variable) ?? provider.key?.defaultValue);
  const toInvalidBackend = (configError: string): AnyBackend => ({
    state: "invalid",
    provider,
    plan,
    configError,
    reason: `which is disabled because ${configError}. ${CONFIG_ERROR_HINT}`,
  });

  // A URL alone enables a backend that is reachable only by its selector, because its host decides whether a key is
  // required.
  const isKeyMissing =
    (key ?? keyCommand) === undefined && provider.key !== undefined && (provider.acceptsUnqualifiedIds || !urlVariable);
  if (urlText === undefined || isKeyMissing) {
    const reason = `which is not configured. Run \`cc-proxy backend add ${provider.id}\` in a terminal, or set ${getEnablingVariable(provider)} in ~/.env. The background proxy does not read your shell's environment.`;
    return { state: "unset", provider, plan, reason };
  }
  const kind = readVariable(getKindVariable(provider.id))?.toLowerCase();
  if (kind !== undefined && kind !== provider.kind)
    return toInvalidBackend(`${getKindVariable(provider.id)} must be ${CONFIGURABLE_KINDS.join(" or ")}`);
  const unexpandedVariable = hasSubstitution(urlText)
    ? urlVariable
    : isSecretReference(key ?? "") && provider.key?.variable;
  const keyCommandHint =
    unexpandedVariable === urlVariable
      ? ""
      : `, or a command that prints the key in ${getKeyCommandVariable(provider.id)}, such as "op read op://vault/item/field"`;
  if (unexpandedVariable)
    return toInvalidBackend(
      `the line of ${unexpandedVariable} holds a secret reference or an unexpanded substitution, and cc-proxy requires the literal value${keyCommandHint}`,
    );
  const url = parseHttpUrl(urlText);
  if (url === undefined) return toInvalidBackend(`${urlVariable} is not an http:// or https:// URL`);
  if (url.username || url.password || url.search || url.hash) {
    return toInvalidBackend(`${urlVariable} holds a login, a query or a fragment`);
  }
  if (isLocalHost(url.hostname) && getUrlPort(url) === proxyPort)
    return toInvalidBackend(`${urlVariable} is the proxy's own address`);
  if (key !== undefined && !isHeaderSafe(key)) {
    return toInvalidBackend(
      `${provider.key?.variable} holds a space, a curly quote or another character that no key has`,
    );
  }
  if (key !== undefined && /^["'`]/.test(key))
    return toInvalidBackend(`${provider.key?.variable} has an unmatched quote`);
  const basePath = getBasePath(toMessagesUrl(provider, url));
  const backend: Backend = {
    state: "ready",
    provider,
    plan,
    origin: new URL(url.origin),
    basePath,
    mountPath: findMountPath(plan, basePath) ?? "",
    key: key === undefined ? undefined : Redacted.make(key),
    ...(keyCommand && { keyCommand: Redacted.make(keyCommand) }),
    configuredModelIds: splitList(readVariable(provider.catalog.listVariable)),
    billingMode: billing?.get(provider.id),
    mayBeInspected: Object.keys(env).some((name) => INSPECTION_VARIABLE_PATTERN.test(name) && env[name]),
  };
  const commandKey = keyCommand && keysByCommand?.get(keyCommand);
  return commandKey ? withCommandKey(backend, commandKey) : backend;
};

/**
 * Builds the routing table from `env`. A backend or default backend whose configuration is invalid keeps its value from
 * `lastGood`.
 */
export const buildRoutingTable = (
  env: Env,
  config: RoutingConfig,
  lastGood?: RoutingTable,
): RoutingTable & { readonly configErrors: ReadonlyArray<string> } => {
  const configErrors: string[] = [];
  const backends = new Map<string, AnyBackend>();
  for (const provider of listProviders(env)) {
    const backend = resolveBackend(provider, env, config);
    const previousBackend = lastGood?.backends.get(provider.id);
    const shouldKeepPrevious = backend.state === "invalid" && previousBackend?.state === "ready";
    if (shouldKeepPrevious)
      configErrors.push(
        `The configuration change for ${provider.name} was not applied because ${backend.configError}. ${CONFIG_ERROR_HINT}`,
      );
    backends.set(provider.id, shouldKeepPrevious ? previousBackend : backend);
  }
  const configuredDefault = backends.get(config.defaultBackend);
  const isDefaultImplicit = env[CONFIG_OPTIONS.defaultBackend.variable] === undefined;
  if (configuredDefault) return { backends, defaultBackend: configuredDefault, isDefaultImplicit, configErrors };

  const configError = `DEFAULT_BACKEND must be one of ${[...backends.keys()].join(", ")}. ${CONFIG_ERROR_HINT}`;
  // Do not default to Claude: the name may be a typo for a local server, whose prompts must stay local.
  const provider = createCustomProvider("the default backend");
  const invalidDefault: AnyBackend = {
    state: "invalid",
    provider,
    plan: createCustomPlan(provider),
    reason: `but ${configError}`,
  };
  const defaultBackend = backends.get(lastGood?.defaultBackend.provider.id ?? "") ?? invalidDefault;
  return {
    backends,
    defaultBackend,
    isDefaultImplicit: lastGood?.isDefaultImplicit,
    configErrors: [...configErrors, configError],
  };
};
