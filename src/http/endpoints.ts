import { isAbsolute } from "node:path";
import * as Effect from "effect/Effect";
import * as Redacted from "effect/Redacted";
import { splitList } from "../domain/config.ts";
import { isFailure } from "../domain/failure.ts";
import { detectClaudeCredential, SESSION_HEADER } from "../domain/headers.ts";
import { paginateModels, parseListQuery } from "../domain/models/query.ts";
import { isLocal } from "../domain/providers/provider.ts";
import { ALLOWLIST_PATH } from "../domain/routing/allowlist.ts";
import { explainRoute } from "../domain/routing/explanation.ts";
import { routeRequest } from "../domain/routing/request.ts";
import { computeChallengeResponse } from "../domain/secret.ts";
import { CHALLENGE_PARAMETER, PID_HEADER, type ProxyStatus } from "../domain/status.ts";
import { VERSION } from "../domain/version.ts";
import { readAllowlist } from "../host/allowlistFiles.ts";
import { Allowlists } from "../services/Allowlists.ts";
import { BackendTable, CurrentConfig } from "../services/ConfigStore.ts";
import { Discovery } from "../services/Discovery.ts";
import { Failover } from "../services/Failover.ts";
import { RequestLog } from "../services/RequestLog.ts";
import { Router } from "../services/Router.ts";
import { ProxyIds } from "../services/Upstream.ts";
import { isOwnerAccessKey, isProxyCredential, type Principal } from "./auth.ts";
import { RequestRejectedError } from "./errors.ts";
import { guardMethod } from "./guards.ts";
import { Listener } from "./listener.ts";
import { guardLoop, listProxyIds } from "./loopGuard.ts";
import { parseRoutingHeaders, parseSearchParams, type RequestContext } from "./requestContext.ts";

/** Health checks bypass authentication, the concurrency limit and the log, because the hook sends one per prompt. */
export const isHealthCheck = ({ path }: RequestContext): boolean => path === "/_ping" || path === "/_status";

export const handleHealthCheck = Effect.fnUntraced(function* (context: RequestContext) {
  yield* guardMethod(context, "GET", "HEAD");
  context.log.suppressRecord();
  if (context.path === "/_ping") return context.writer.sendEmpty(200);
  const { port, startedAt } = yield* Listener;
  const { ready, defaultBackend } = yield* BackendTable;
  const { secret, configErrors } = yield* CurrentConfig;
  const challenge = parseSearchParams(context).get(CHALLENGE_PARAMETER);
  const cacheWarnings = yield* (yield* RequestLog).listCacheWarnings ?? Effect.succeed([]);
  const status: ProxyStatus = {
    port,
    version: VERSION,
    defaultBackend: defaultBackend.provider.id,
    providers: ready.map(({ provider }) => provider.id),
    pid: process.pid,
    startedAt,
    ...(challenge !== null && {
      proof: secret ? computeChallengeResponse(Redacted.value(secret), port, challenge) : "",
      problems: configErrors,
      ...(cacheWarnings.length > 0 && { cacheWarnings }),
    }),
    ...(challenge !== null && (yield* (yield* Failover).hasActiveCooldown) && { isAnyLimitSpent: true }),
  };
  context.writer.sendJson(200, JSON.stringify(status));
});

/** Handles `GET /_route`: returns the route of a request with the same headers and the `model` query parameter. */
export const handleRouteQuery = Effect.fnUntraced(function* (context: RequestContext, principal: Principal) {
  yield* guardMethod(context, "GET");
  context.log.suppressRecord();
  const params = parseSearchParams(context);
  const route = yield* (yield* Router).route({
    ...parseRoutingHeaders(context, principal),
    model: params.get("model") ?? undefined,
  });
  // A backend's URL is not shown to team members.
  if (params.has("explain") && !principal.member)
    return context.writer.sendJson(200, JSON.stringify(explainRoute(route)));
  const { backend, model, location } = route;
  context.writer.sendJson(
    200,
    JSON.stringify({
      backend: backend.provider.id,
      model,
      ...(isLocal(backend) && location !== "remote" && { isLocal: true }),
    }),
  );
});

/**
 * Handles `GET /_allowlist`: lists the `models` that the session may use, and those that only its allowlist excludes.
 * A model that is unroutable for another reason is in neither list.
 */
export const handleModelFilter = Effect.fnUntraced(function* (context: RequestContext, principal: Principal) {
  context.log.suppressRecord();
  const [{ route }, table] = [yield* Router, yield* BackendTable];
  const routing = parseRoutingHeaders(context, principal);
  const allowed: string[] = [];
  const rejected: string[] = [];
  let isRestricted = false;
  for (const model of splitList(parseSearchParams(context).get("models") ?? "")) {
    const allowedRoute = yield* Effect.orElseSucceed(route({ ...routing, model }), () => undefined);
    isRestricted ||= Boolean(allowedRoute?.allowlist.length);
    (allowedRoute ? allowed : rejected).push(model);
  }
  const isRoutable = (model: string) => !isFailure(routeRequest(table, { ...routing, model, allowlist: [] }));
  context.writer.sendJson(200, JSON.stringify({ allowed, excluded: isRestricted ? rejected.filter(isRoutable) : [] }));
});

/**
 * Handles `POST /_allowlist`, which precedes a read of the file `path` by an agent on `model`. Either the response says
 * why the read is blocked, or the file's allowlist applies to the session from now on.
 */
export const handleFileAccess = Effect.fnUntraced(function* (context: RequestContext, principal: Principal) {
  yield* guardMethod(context, "POST");
  const params = parseSearchParams(context);
  const routing = parseRoutingHeaders(context, principal);
  const [path, model] = [params.get("path") ?? "", params.get("model")];
  if (!isAbsolute(path) || !model || !routing.sessionId) {
    const reason = `${ALLOWLIST_PATH} requires an absolute ?path=, a ?model= and the header ${SESSION_HEADER}.`;
    return yield* new RequestRejectedError({ status: 400, reason });
  }
  context.log.suppressRecord();
  const fileAllowlist = principal.isLocalClient ? readAllowlist([path]) : [];
  if (fileAllowlist.length === 0) return context.writer.sendJson(200, "{}");
  const allowlist = [...fileAllowlist, ...(routing.allowlist ?? [])];
  const blocked = yield* Effect.match((yield* Router).route({ ...routing, model, allowlist }), {
    onFailure: ({ message }) => message,
    onSuccess: () => undefined,
  });
  if (!blocked) yield* (yield* Allowlists).extendSession(routing.sessionId, fileAllowlist);
  context.writer.sendJson(200, JSON.stringify({ blocked }));
});

/** Handles `/_shutdown`, and returns 404 for any other path that starts with `/_`. No such path is forwarded. */
export const handleControlRequest = Effect.fnUntraced(function* (context: RequestContext, { member }: Principal) {
  const { request, target, pathKey } = context;
  const { port, drain } = yield* Listener;
  // A reverse proxy blocks `/_shutdown` by path. A team token in the `/_key/` prefix must not bypass that rule.
  const isPrefixAllowed = pathKey === undefined || isOwnerAccessKey(yield* CurrentConfig, port, pathKey);
  if (target !== "/_shutdown" || !isPrefixAllowed) {
    return yield* new RequestRejectedError({
      status: 404,
      reason: "No such endpoint.",
      hint: "Use /_ping, /_status, /_route, /_allowlist, /_spent, /_handover or /_shutdown.",
    });
  }
  yield* guardMethod(context, "POST");
  if (member) return yield* new RequestRejectedError({ status: 403, reason: "A member token cannot stop the proxy." });
  if ((request.headers[PID_HEADER] ?? String(process.pid)) !== String(process.pid)) {
    const reason = `${PID_HEADER} does not match pid ${process.pid}: the proxy has already been replaced, and was not stopped.`;
    return yield* new RequestRejectedError({ status: 409, reason });
  }
  drain();
  context.writer.sendJson(200, JSON.stringify({ ok: true }));
});

export const handleListModels = Effect.fnUntraced(function* (context: RequestContext) {
  yield* guardMethod(context, "GET");
  const query = parseListQuery(parseSearchParams(context));
  const [config, { port }] = [yield* CurrentConfig, yield* Listener];
  yield* guardLoop(context, port, 1);
  const credential = detectClaudeCredential(context.request.rawHeaders, (secret) =>
    isProxyCredential(config, port, secret),
  );
  const listModels = (yield* Discovery)
    .listModels(credential)
    .pipe(Effect.provideService(ProxyIds, listProxyIds(context, port)));
  const page = isFailure(query) ? query : paginateModels(yield* listModels, query);
  if (isFailure(page)) return yield* new RequestRejectedError({ status: 400, reason: page.message });
  context.writer.sendJson(200, JSON.stringify(page));
});
