import { parseHttpUrl } from "../address.ts";
import type { Env } from "../config.ts";
import type { Backend, Plan, Provider, ProviderApiEndpoint } from "./provider.ts";
import { getBackendBaseUrl, getUrlOverrideVariable, TIER } from "./provider.ts";

const stripEndpointPath = (path: string): string =>
  path
    .replace(/(?<!\/)\/+$/, "")
    .replace(/\/v1\/messages$|\/chat\/completions$/, "")
    .replace(/\/v1$/, "");

export const getBasePath = (url: URL): string => stripEndpointPath(url.pathname);

const splitBaseUrl = ({ baseUrl }: Plan) => {
  const [, host = "", path = ""] = /^\w+:\/\/([^/]*)(.*)/.exec(baseUrl) ?? [];
  return { host, path };
};

const getPlanPath = (plan: Plan): string => splitBaseUrl(plan).path;

/**
 * Returns the prefix that a gateway adds before one of the plan's Messages paths in `basePath`, or `undefined` if
 * `basePath` ends with none of them.
 */
export const findMountPath = (plan: Plan, basePath: string): string | undefined => {
  // `otherPaths` is first, because the plan's own path may be empty and then matches every `basePath`.
  const planPath = [...(plan.otherPaths ?? []), getPlanPath(plan)].find((path) => basePath.endsWith(path));
  return planPath === undefined ? undefined : basePath.slice(0, basePath.length - planPath.length);
};

/**
 * Whether `backend` may send its API key to `endpoint`. At any URL but the plan's own, the key may be a gateway's, and
 * must not go to another origin.
 */
export const isEndpointAllowed = (backend: Backend, { origin }: ProviderApiEndpoint): boolean =>
  origin === undefined || getBackendBaseUrl(backend) === backend.plan.baseUrl;

export const isPlanHost = (plan: Plan, { hostname }: URL): boolean => {
  const pattern = splitBaseUrl(plan).host.replaceAll(".", "\\.").replace(/<\w+>/g, "[\\w-]+");
  return new RegExp(`^${pattern}$`).test(hostname) || plan.otherHosts?.includes(hostname) === true;
};

/** Whether the plan's host contains a user-specific `<placeholder>`. */
export const hasHostPlaceholder = (plan: Plan): boolean => plan.baseUrl.includes("<");

/** Returns the plan's base URL on the host of `input`, or `undefined` if that host does not belong to the plan. */
export const buildPlanBaseUrl = (plan: Plan, input: string): string | undefined => {
  const url = parseHttpUrl(input);
  return url && isPlanHost(plan, url) ? `https://${url.hostname}${getPlanPath(plan)}` : undefined;
};

const selectPlanByKey = (plans: ReadonlyArray<Plan>, key: string | undefined): Plan | undefined =>
  plans.find(({ keyPrefix }) => keyPrefix !== undefined && key?.startsWith(keyPrefix)) ?? plans[0];

/** Finds the plan whose host and path match `url`. `key` selects among plans that share a URL. */
export const findPlanByUrl = ({ plans }: Provider, url: URL, key?: string): Plan | undefined =>
  selectPlanByKey(
    plans.filter((plan) => isPlanHost(plan, url) && findMountPath(plan, getBasePath(url)) === ""),
    key,
  );

/**
 * Creates the plan of a custom Messages API server. It has no model matcher, because its ids can collide with any
 * provider's.
 */
export const createCustomPlan = ({ kind, auth }: Provider, url?: URL): Plan => ({
  name: "added",
  baseUrl: url?.origin ?? "",
  tier: kind === "gateway" ? TIER.metered : TIER.local,
  listEndpoint: { path: "/v1/models", auth },
  models: [],
});

/**
 * Selects the plan that matches `url` by host and path, or else by host, or else by path (behind a gateway). Defaults
 * to the first plan.
 */
export const selectPlan = (provider: Provider, url: URL | undefined, key: string | undefined): Plan => {
  const [defaultPlan = createCustomPlan(provider, url)] = provider.plans;
  if (url === undefined)
    return (
      selectPlanByKey(
        provider.plans.filter(({ baseUrl }) => baseUrl === defaultPlan.baseUrl),
        key,
      ) ?? defaultPlan
    );
  const hostMatches = provider.plans.filter((plan) => isPlanHost(plan, url));
  const pathMatches = provider.plans.filter((plan) => findMountPath(plan, getBasePath(url)) !== undefined);
  return (
    findPlanByUrl(provider, url, key) ??
    selectPlanByKey(hostMatches, key) ??
    selectPlanByKey(pathMatches, key) ??
    defaultPlan
  );
};

/** Returns the name of the variable that contains the provider's URL, or the one to write if none is set. */
export const resolveUrlVariable = ({ id, urlVariable }: Provider, env: Env): string =>
  env[getUrlOverrideVariable(id)] === undefined && urlVariable ? urlVariable : getUrlOverrideVariable(id);

/** Replaces the provider's OpenAI-compatible path in `url` with its Messages API path. */
export const toMessagesUrl = (provider: Provider, url: URL): URL => {
  if (findPlanByUrl(provider, url)) return url;
  const path = getBasePath(url);
  // Selector-only providers must also match by host: the user may have named a gateway `qianfan`, and `/v2` has another
  // meaning there.
  for (const plan of provider.plans.filter(
    (candidate) => provider.acceptsUnqualifiedIds || isPlanHost(candidate, url),
  )) {
    const matchedPath = plan.openAiPaths
      ?.map(stripEndpointPath)
      .find((openAiPath) => (openAiPath ? path.endsWith(openAiPath) : path === "" && isPlanHost(plan, url)));
    if (matchedPath === undefined) continue;
    return Object.assign(new URL(url), {
      pathname: path.slice(0, path.length - matchedPath.length) + getPlanPath(plan),
    });
  }
  return url;
};

/** Returns the plan that the URL and API key in `env` select for `provider`. */
export const resolvePlan = (provider: Provider, env: Env): Plan => {
  const url = parseHttpUrl(env[resolveUrlVariable(provider, env)] ?? "");
  return selectPlan(provider, url && toMessagesUrl(provider, url), env[provider.key?.variable ?? ""]);
};

/** Returns the canonical form of the base URL `text`, or `undefined` if it is not a valid backend URL. */
export const normalizeBackendUrl = (text: string | undefined): string | undefined => {
  const url = parseHttpUrl(text ?? "");
  return url && !(url.username || url.password || url.search) ? url.origin + getBasePath(url) : undefined;
};
