import { isAnthropicBaseUrl } from "../claudeCode/env.ts";
import { DISABLED_CLASSIFIER_MODEL, hasClaudeInName } from "../claudeCode/modelSlots.ts";
import { Failure, isFailure } from "../failure.ts";
import { findModelAuthor } from "../models/authors.ts";
import { splitSelector, stripContextSuffix } from "../models/id.ts";
import { claude } from "../providers/builtIn/claude.ts";
import type { Plan } from "../providers/provider.ts";
import {
  type AnyBackend,
  type Backend,
  getUrlOverrideVariable,
  isCustomProvider,
  isLocal,
  TIER,
} from "../providers/provider.ts";
import { findClosestMatch, quoteText } from "../text.ts";

export interface Route {
  readonly backend: Backend;
  /** The upstream model id, or `undefined` if the request has no model. */
  readonly model: string | undefined;
  readonly reason: string;
  /**
   * Where the model runs. Set only for a custom server, which may forward prompts to a remote host. The `Router`
   * queries it.
   */
  readonly location?: "local" | "remote" | "unknown";
}

export interface RoutingTable {
  /** All built-in and custom backends, by id, in registry order. */
  readonly backends: ReadonlyMap<string, AnyBackend>;
  readonly defaultBackend: AnyBackend;
  /** Whether `DEFAULT_BACKEND` is unset, so that the user did not select `defaultBackend`. */
  readonly isDefaultImplicit?: boolean;
}

const matchesPlanPattern = ({ modelMatcher }: Plan, id: string): boolean =>
  modelMatcher !== undefined && (modelMatcher.allowsSlash || !id.includes("/")) && modelMatcher.test(id);

// A misconfigured backend still matches its ids, so that the user gets the configuration error instead of another
// provider.
const isConfigured = (backend: AnyBackend | undefined): boolean => backend !== undefined && backend.state !== "unset";

/**
 * Returns whether the id of `backend` is a selector even if it is not configured. Other ids may be local model names,
 * as in `mimo:7b`.
 */
const isSelectorReserved = (backend: AnyBackend): boolean =>
  isConfigured(backend) || backend.provider.acceptsUnqualifiedIds === true || isCustomProvider(backend.provider);

/** Returns the plan's canonical form of `id`, or `undefined` if the plan does not list that model. */
const findListedModel = ({ models, deprecatedModels = [], toUpstreamModel }: Plan, id: string): string | undefined => {
  const normalizedId = toUpstreamModel?.(id) ?? id;
  const isMatch = (listedId: string) =>
    listedId.length === normalizedId.length && listedId.toLowerCase() === normalizedId;
  return models.find(isMatch) ?? deprecatedModels.find(isMatch);
};

// Matches Ollama's names, such as `qwen3:32b` and `hf.co/…`. In OpenRouter's `author/model:variant`, the slash precedes
// the colon.
const LOCAL_NAME_PATTERN = /^[^/]*:|^(hf|huggingface)\.co\//;
// Matches an Ollama tag: `qwen:7b` is a name and a tag, not a selector and a model.
const LOCAL_TAG_PATTERN = /^(latest|[\d.]+b)(-|$)/i;
// Matches the prefix in other tools' `ollama/model` syntax, which has the same form as OpenRouter's ids.
const LOCAL_PREFIX_PATTERN = /^(?:(ollama)(?:_chat)?|(lm[_-]?studio)|(?:hosted_)?(vllm)|(llama[._-]?cpp)|(local))$/;
// Unlike LM Studio, these servers are not in the routing table until they are configured.
const LOCAL_SELECTORS = new Set(["ollama", "llamacpp", "vllm"]);

/** Returns the id of the local server named before the first slash in `id`, even if that server is not configured. */
const findLocalServerPrefix = (backends: RoutingTable["backends"], id: string): string | undefined => {
  const prefix = id.slice(0, Math.max(id.indexOf("/"), 0));
  const backend = backends.get(prefix);
  if (backend && isLocal(backend)) return prefix;
  return LOCAL_PREFIX_PATTERN.exec(prefix)?.slice(1).join("").replace(/[._-]/, "");
};

export const routeToBackend = (
  backend: AnyBackend,
  requestedModel: string | undefined,
  model: string | undefined,
  reason: string,
): Route | Failure =>
  backend.state === "ready"
    ? { backend, model, reason }
    : new Failure(
        `${requestedModel === undefined ? "This request" : quoteText(requestedModel)} routes to ${backend.provider.name}, ${backend.reason}`,
      );

/** Returns the ids of the models that `backend` is known to serve without a request for its model list. */
export const listKnownModels = (backend: AnyBackend): ReadonlyArray<string> => [
  ...(backend.state === "ready" ? backend.configuredModelIds : []),
  ...backend.plan.models,
];

/** Returns the model that the name of `backend` selects, or `undefined` if none of its models is known. */
export const findFirstModel = (backend: AnyBackend): string | undefined => listKnownModels(backend)[0];

/** Routes `requestedModel`, which is the id of `backend`, to that backend's first model. */
const routeBackendName = (backend: AnyBackend, defaultBackend: AnyBackend, requestedModel: string): Route | Failure => {
  // A custom default backend may have a model with the same name, as Ollama has `qwen`.
  const isAmbiguous = !defaultBackend.provider.acceptsUnqualifiedIds && backend !== defaultBackend;
  const model = isAmbiguous ? undefined : findFirstModel(backend);
  if (model !== undefined || backend.state !== "ready")
    return routeToBackend(
      backend,
      requestedModel,
      model,
      "the id is this backend's name, which selects its first model",
    );
  const defaultHint = isAmbiguous
    ? ` For a model of that name on the default backend, use ${quoteText(`${defaultBackend.provider.id}:${requestedModel}`)}.`
    : "";
  return new Failure(
    `${quoteText(requestedModel)} is a backend name and not a model id, so the request was not forwarded. Use "${backend.provider.id}:<model>" with a model from \`cc-proxy models\`.${defaultHint}`,
  );
};

/** Whether `backend` is Claude at Anthropic's URL. A gateway at another URL may serve any model. */
const servesOnlyClaudeModels = (backend: AnyBackend): boolean =>
  backend.provider === claude && backend.state === "ready" && isAnthropicBaseUrl(backend.origin.origin);

export const resolveRoute = (
  { backends, defaultBackend, isDefaultImplicit }: RoutingTable,
  requestedModel: string | undefined,
): Route | Failure => {
  if (requestedModel === undefined)
    return routeToBackend(
      defaultBackend,
      requestedModel,
      undefined,
      "the request has no model, so the default backend is used",
    );

  if (requestedModel === DISABLED_CLASSIFIER_MODEL)
    return new Failure(
      "Auto mode's classifier is disabled, because the sonnet alias does not resolve to Claude. Select another mode with Shift+Tab.",
    );

  const isDefaultCatchAll = !defaultBackend.provider.acceptsUnqualifiedIds;
  const { selector, rest } = splitSelector(requestedModel, (name) => {
    const backend = backends.get(name);
    return backend !== undefined && (isSelectorReserved(backend) || !isDefaultCatchAll);
  });
  const model = stripContextSuffix(rest);
  const id = model.toLowerCase();
  const buildRoute = (
    backend: AnyBackend,
    reason: string,
    upstreamModel = backend.plan.toUpstreamModel?.(id) ?? model,
  ) => routeToBackend(backend, requestedModel, upstreamModel, reason);

  const selectedBackend = selector === undefined ? undefined : backends.get(selector);
  if (
    selectedBackend &&
    ((isSelectorReserved(selectedBackend) && !selectedBackend.provider.acceptsUnqualifiedIds) ||
      !LOCAL_TAG_PATTERN.test(id))
  )
    return buildRoute(selectedBackend, "the selector specifies this backend");

  const backendName = selectedBackend ? "" : id.trim().replaceAll("-", "_");
  const namedBackend = backends.get(backendName);
  if (namedBackend && (isConfigured(namedBackend) || !isDefaultCatchAll))
    return routeBackendName(namedBackend, defaultBackend, requestedModel);
  if (LOCAL_SELECTORS.has(backendName) && !isDefaultCatchAll)
    return new Failure(formatUnconfiguredServerError(requestedModel, backendName));

  const haikuBackend = id.startsWith("claude-haiku-") ? backends.get(claude.id) : undefined;
  if (haikuBackend)
    return buildRoute(haikuBackend, "claude-haiku-* routes to Claude unless a selector specifies another backend");

  // The model ids of Claude gateways can also contain a colon.
  if (selectedBackend || (LOCAL_NAME_PATTERN.test(id) && !/^[^:/]*claude-/.test(id))) {
    return isDefaultCatchAll
      ? buildRoute(
          defaultBackend,
          "the id is a local model name, and the default backend is a custom backend",
          stripContextSuffix(requestedModel),
        )
      : new Failure(formatUnknownSelectorError(backends, requestedModel));
  }

  const server = findLocalServerPrefix(backends, id);
  if (server !== undefined) {
    return isDefaultCatchAll && !isConfigured(backends.get(server))
      ? buildRoute(
          defaultBackend,
          "the id has a gateway-style local server prefix, and the default backend is a custom backend",
        )
      : new Failure(formatSlashPrefixError(backends, requestedModel, server));
  }

  // Prefer the model's author to a cheaper reseller, which may add hidden input tokens.
  const authorBackend = backends.get(findModelAuthor(id)?.backend ?? "");
  if (
    isConfigured(authorBackend) &&
    authorBackend?.provider.acceptsUnqualifiedIds &&
    matchesPlanPattern(authorBackend.plan, id)
  )
    return buildRoute(authorBackend, "this backend's provider is the model's author");

  // A local default backend may serve any open-weight model, so resellers are then excluded.
  const isReseller = (backend: AnyBackend) =>
    backend.plan.tier === TIER.reseller || (authorBackend ?? backend) !== backend;
  const candidates = [...backends.values()].filter(
    (backend) => backend.provider.acceptsUnqualifiedIds && !(isLocal(defaultBackend) && isReseller(backend)),
  );
  const [reseller] = candidates
    .filter((backend) => isConfigured(backend) && findListedModel(backend.plan, id))
    .sort((a, b) => a.plan.tier - b.plan.tier);
  if (reseller)
    return buildRoute(
      reseller,
      "this is the cheapest configured plan that serves the model",
      findListedModel(reseller.plan, id),
    );

  // Consider unconfigured backends only if the default is Claude. Any other default may be a gateway that serves these
  // ids.
  const matchingBackend =
    candidates.find((backend) => isConfigured(backend) && matchesPlanPattern(backend.plan, id)) ??
    (defaultBackend.provider === claude
      ? candidates.find(({ provider }) => provider.plans.some((plan) => matchesPlanPattern(plan, id)))
      : undefined);
  if (matchingBackend) return buildRoute(matchingBackend, "the id matches this backend's model pattern");

  if (isDefaultImplicit && servesOnlyClaudeModels(defaultBackend) && !hasClaudeInName(id))
    return new Failure(formatUnknownModelError(backends, requestedModel));

  return buildRoute(
    defaultBackend,
    "no backend matches the id, so the default backend is used; run `cc-proxy models` to check the spelling",
  );
};

const formatUnconfiguredServerError = (requestedModel: string, server: string): string =>
  `Model ${quoteText(requestedModel)} selects a local server that is not configured, so the request was not forwarded. Start the server and run \`cc-proxy setup\` in a terminal, or set ${getUrlOverrideVariable(server)} in ~/.env.`;

const formatLocalModelHint = (backends: RoutingTable["backends"], requestedModel: string): string => {
  const servers = [...backends.values()]
    .filter((backend) => isCustomProvider(backend.provider) && isConfigured(backend))
    .map(({ provider }) => provider.id);
  const server = servers.find((id) => id === "ollama") ?? servers[0];
  return `If it is a local model, use ${quoteText(`${server ?? "ollama"}:${requestedModel}`)}${server ? "" : `, and set ${getUrlOverrideVariable("ollama")} in ~/.env`}.`;
};

const formatUnknownModelError = (backends: RoutingTable["backends"], requestedModel: string): string => {
  const configuredBackends = [...backends.values()].filter(isConfigured);
  const qualifiedIds = new Map<string, string>();
  for (const backend of configuredBackends) {
    const { id: backendId, acceptsUnqualifiedIds } = backend.provider;
    for (const id of listKnownModels(backend))
      if (!qualifiedIds.has(id)) qualifiedIds.set(id, acceptsUnqualifiedIds ? id : `${backendId}:${id}`);
  }
  const backendNames = configuredBackends.filter(findFirstModel).map(({ provider }) => provider.id);
  const match = findClosestMatch(stripContextSuffix(requestedModel), [...qualifiedIds.keys(), ...backendNames]);
  const hint =
    match === undefined
      ? formatLocalModelHint(backends, requestedModel)
      : `The closest match is ${quoteText(qualifiedIds.get(match) ?? match)}.`;
  return `Model ${quoteText(requestedModel)} matches no backend, so the request was not forwarded. ${hint} See \`cc-proxy models\`. To send it to Claude, use ${quoteText(`${claude.id}:${requestedModel}`)}.`;
};

const formatSlashPrefixError = (backends: RoutingTable["backends"], requestedModel: string, server: string): string => {
  const qualifiedId = quoteText(`${server}:${requestedModel.slice(requestedModel.indexOf("/") + 1)}`);
  const setupHint = isConfigured(backends.get(server)) ? "" : `, and set ${getUrlOverrideVariable(server)} in ~/.env`;
  return `Model ${quoteText(requestedModel)} appears to have a local server prefix, so the request was not forwarded. Use ${qualifiedId}${setupHint}.`;
};

const formatUnknownSelectorError = (backends: RoutingTable["backends"], requestedModel: string): string => {
  const prefix = /^\s*([\w-]+):/.exec(requestedModel)?.[1]?.toLowerCase();
  if (prefix !== undefined && backends.has(prefix) && requestedModel.trim().length === prefix.length + 1) {
    return `${quoteText(requestedModel)} has a selector but no model id. Add the model id after the colon.`;
  }
  if (prefix !== undefined && LOCAL_SELECTORS.has(prefix) && !backends.has(prefix)) {
    return formatUnconfiguredServerError(requestedModel, prefix);
  }
  const selectorHint =
    prefix && !backends.has(prefix)
      ? ` If ${quoteText(prefix)} is a selector, use one of ${[...backends].flatMap(([name, backend]) => (isSelectorReserved(backend) ? name : [])).join(", ")}, or set ${getUrlOverrideVariable(prefix.slice(0, 40).replaceAll("-", "_"))} to add it.`
      : "";
  return `Model ${quoteText(requestedModel)} matches no backend, so the request was not forwarded. ${formatLocalModelHint(backends, requestedModel)}${selectorHint}`;
};

export const resolveBackend = (table: RoutingTable, id: string): Backend | undefined => {
  const outcome = resolveRoute(table, id);
  return isFailure(outcome) ? undefined : outcome.backend;
};
