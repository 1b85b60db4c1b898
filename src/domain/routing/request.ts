import { unescape as percentDecode } from "node:querystring";
import { splitList } from "../config.ts";
import { Failure, isFailure } from "../failure.ts";
import { type JsonDocument, type NodeIndex, ROOT } from "../json/document.ts";
import { stripContextSuffix, stripSelector } from "../models/id.ts";
import { BUILT_IN_PROVIDERS } from "../providers/builtIn/index.ts";
import type { Backend } from "../providers/provider.ts";
import { isAnthropic } from "../providers/provider.ts";
import { toSetKey } from "../request/toolIds.ts";
import { quoteText } from "../text.ts";
import {
  type Allowlist,
  describeAllowlist,
  getAllowedBackends,
  isBackendAllowed,
  validateAllowlist,
} from "./allowlist.ts";
import { type Route, type RoutingTable, resolveRoute, routeToBackend } from "./route.ts";

/** The inputs to routing. A CLI command that resolves a model id sets only `model`. */
export interface RouteQuery {
  readonly model: string | undefined;
  readonly path?: string;
  readonly json?: JsonDocument | undefined;
  /** Whether Claude Code is configured without a Claude account. */
  readonly hasNoAccount?: boolean;
  readonly allowlist?: Allowlist;
  /** The value of `PINS_HEADER`. */
  readonly pins?: string | undefined;
}

export const BATCH_PATH = "/v1/messages/batches";

const NO_ACCOUNT_REJECTION = new Failure(
  "This request routes to Claude, but cc-proxy is configured without a Claude account. Select another model with /model. In auto mode, select another mode with Shift+Tab. If you have logged in since setup, run `cc-proxy setup` again.",
);

const getAllValues = (json: JsonDocument, object: NodeIndex, name: string): NodeIndex[] =>
  json.getKeys(object).flatMap((key) => (json.equalsString(key, name) ? json.getValueNode(key) : []));

/** A batch is forwarded unedited to one backend, so every model id in it must route to `backend` unchanged. */
const validateBatchModels = (table: RoutingTable, json: JsonDocument, backend: Backend): Failure | undefined => {
  const models = getAllValues(json, ROOT, "requests")
    .flatMap((requests) => json.getItems(requests))
    .flatMap((request) => getAllValues(json, request, "params"))
    .flatMap((params) => getAllValues(json, params, "model"));
  const ids = models.map((model) => json.getString(model) ?? json.getSourceText(model));
  for (const requestedModel of new Map(ids.map((id) => [toSetKey(id), id])).values()) {
    const outcome = resolveRoute(table, requestedModel);
    if (isFailure(outcome)) return outcome;
    if (outcome.backend === backend && outcome.model === requestedModel) continue;
    return new Failure(
      `A batch is forwarded unedited to ${backend.provider.name}, so it cannot include model ${quoteText(requestedModel)}. Send that request to /v1/messages.`,
    );
  }
  return undefined;
};

const isRouteAllowed = (allowlist: Allowlist, { backend }: Route): boolean =>
  isBackendAllowed(allowlist, backend.provider.id);

const MAX_SUGGESTED_MODELS = 3;

/** Formats example model ids for `backend`. Adds a selector to an id that would otherwise route to another backend. */
const formatSuggestedModels = (table: RoutingTable, backend: Backend): string => {
  const { provider, plan, configuredModelIds } = backend;
  const ids = [...new Set([...configuredModelIds, ...plan.models])].slice(0, MAX_SUGGESTED_MODELS).map((id) => {
    const outcome = resolveRoute(table, id);
    return !isFailure(outcome) && outcome.backend === backend ? id : `${provider.id}:${id}`;
  });
  return `${provider.name} (${ids.length > 0 ? `such as ${ids.join(", ")}` : `${provider.id}:<model>`})`;
};

/**
 * After a 403, Claude Code retries with older versions of a Claude model and shows only the last error. The rejection
 * of a request body therefore names the family, because the user may not have selected this version.
 */
const formatBlockedModel = ({ model, json }: RouteQuery): string => {
  if (model === undefined) return "this request";
  const familyPrefix = json && /^claude-(opus|sonnet|fable)-/.exec(model)?.[0];
  return quoteText(familyPrefix ? `${familyPrefix}*` : model);
};

const buildAllowlistRejection = (
  table: RoutingTable,
  allowlist: Allowlist,
  query: RouteQuery,
  blockedRoute: Route,
): Failure => {
  const allowlistError = validateAllowlist(allowlist);
  if (allowlistError) return new Failure(`Blocked: the allowlist is invalid. ${allowlistError.message}`);
  const models = getAllowedBackends(allowlist).flatMap((id) => {
    const backend = table.backends.get(id);
    const isUsable = backend?.state === "ready" && !(query.hasNoAccount && isAnthropic(backend.provider));
    return isUsable ? formatSuggestedModels(table, backend) : [];
  });
  const hint =
    models.length > 0
      ? `Use /model to select a model from ${models.join(" or ")}, and press s to apply it to this session only.`
      : "None of your configured backends is allowed. See `cc-proxy only`.";
  return new Failure(
    `Blocked: ${formatBlockedModel(query)} routes to ${blockedRoute.backend.provider.name}, but the allowlist permits ${describeAllowlist(allowlist)}. ${hint}`,
  );
};

/**
 * Rejects a model that a local server may forward to a remote host, because allowing the server does not allow that
 * host. Runs after `routeRequest`, once the server has been queried for `location`.
 */
export const validateModelLocation = (
  allowlist: Allowlist,
  { backend, model = "", location }: Route,
): Failure | undefined => {
  if (allowlist.length === 0 || location === undefined || location === "local") return undefined;
  const { name } = backend.provider;
  const [cause, hint] =
    location === "remote"
      ? [`${name} forwards ${quoteText(model)} to a remote host`, "Use /model to select a model that it runs locally."]
      : [
          `${name} did not report whether it runs ${quoteText(model)} locally`,
          "Check that it is running and has that model.",
        ];
  return new Failure(`Blocked: ${cause}, and the allowlist permits ${describeAllowlist(allowlist)}. ${hint}`);
};

export const isMediaPath = (path: string): boolean => BUILT_IN_PROVIDERS.some(({ mediaPath }) => mediaPath === path);

const routeMediaRequest = ({ backends }: RoutingTable, path: string): Route | Failure | undefined => {
  const backend = [...backends.values()].find(({ provider }) => provider.mediaPath === path);
  return backend && routeToBackend(backend, undefined, undefined, "the path is this backend's media endpoint");
};

const findPinnedModel = ({ model = "", pins }: RouteQuery): string | undefined =>
  splitList(pins).find((pin) => stripSelector(pin) === stripContextSuffix(model));

/**
 * Returns the route for `query`, or a rejection. Rejections that depend only on the model id come from `resolveRoute`.
 */
export const routeRequest = (table: RoutingTable, query: RouteQuery): Route | Failure => {
  const { model, path = "", json, hasNoAccount, allowlist = [] } = query;
  const outcome = routeMediaRequest(table, path) ?? resolveRoute(table, findPinnedModel(query) ?? model);
  if (isFailure(outcome)) return outcome;
  if (!isRouteAllowed(allowlist, outcome)) return buildAllowlistRejection(table, allowlist, query, outcome);
  if (hasNoAccount && isAnthropic(outcome.backend.provider)) return NO_ACCOUNT_REJECTION;
  return (json && path.startsWith(BATCH_PATH) && validateBatchModels(table, json, outcome.backend)) || outcome;
};

const MODEL_PATH_PREFIX = "/v1/models/";

export const parseModelFromPath = (path: string): string | undefined =>
  (path.startsWith(MODEL_PATH_PREFIX) && percentDecode(path.slice(MODEL_PATH_PREFIX.length))) || undefined;

/** Returns the request target (path and query) to send to the backend. */
export const buildOutboundTarget = (
  { path, target }: { readonly path: string; readonly target: string },
  { backend, model }: Route,
): string => {
  if (path === backend.provider.mediaPath) return backend.mountPath + target;
  const requestedModel = parseModelFromPath(path);
  // Backends do not support selectors, so a model id in the path is rewritten like one in the body.
  const isRenamed = requestedModel !== undefined && model !== undefined && model !== requestedModel;
  return (
    backend.basePath + (isRenamed ? MODEL_PATH_PREFIX + encodeURIComponent(model) + target.slice(path.length) : target)
  );
};
