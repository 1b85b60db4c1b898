import * as Effect from "effect/Effect";
import * as Exit from "effect/Exit";
import { SESSION_REGISTRATION_MODEL } from "../domain/failover/protocol.ts";
import { validateClaudeCredential } from "../domain/foreignCredentials.ts";
import {
  BACKEND_HEADER,
  buildOutboundHeaders,
  canBeProxy,
  isOtherBackendKey,
  NO_RETRY_HEADER,
  VIA_HEADER,
} from "../domain/headers.ts";
import { type JsonDocument, ROOT } from "../domain/json/document.ts";
import { isAnthropic } from "../domain/providers/provider.ts";
import { findRejectedCapability } from "../domain/response/capabilities.ts";
import { BATCH_PATH, buildOutboundTarget, isMediaPath, parseModelFromPath } from "../domain/routing/request.ts";
import type { Route } from "../domain/routing/route.ts";
import { truncateText } from "../domain/text.ts";
import { BackendTable, CurrentConfig } from "../services/ConfigStore.ts";
import { Failover } from "../services/Failover.ts";
import { LocalServers } from "../services/LocalServers.ts";
import { type AllowedRoute, Router } from "../services/Router.ts";
import { Sanitizer } from "../services/Sanitizer.ts";
import { Upstream } from "../services/Upstream.ts";
import { isMissingClaudeLogin, isProxyCredential, type Principal } from "./auth.ts";
import { type BodyMode, type RequestBody, withRequestBody } from "./body.ts";
import { withCacheTtlRule } from "./cacheTtl.ts";
import { RequestRejectedError } from "./errors.ts";
import { logFailover, parseClientIdentity } from "./failover.ts";
import { guardFallback } from "./fallbackGuard.ts";
import { guardMethod } from "./guards.ts";
import { isImageRejection } from "./imageRejection.ts";
import { sendWithKeyRetry } from "./keyCommand.ts";
import { Listener } from "./listener.ts";
import { listProxyIds } from "./loopGuard.ts";
import { relayResponse } from "./relay.ts";
import { parseRoutingHeaders, type RequestContext } from "./requestContext.ts";
import { runRemainingSlices, runTimeSlice } from "./timeSlices.ts";

const MESSAGE_PATHS = ["/v1/messages", "/v1/messages/count_tokens", BATCH_PATH];
const CONNECTIVITY_CHECK_PATH = "/api/hello";

const formatDebugInfo = (json: JsonDocument): string => {
  const system = json.get(ROOT, "system");
  const metadataKeys = json.getKeys(json.get(ROOT, "metadata")).map((key) => json.getString(key));
  return truncateText(
    `system: ${system === undefined ? 0 : json.getEnd(system) - json.getStart(system)} bytes; metadata: ${metadataKeys}`,
  );
};

/** A side request has no tools, or only one: a web search, or the schema of its result. */
const isAgentStep = (json: JsonDocument): boolean => json.getItems(json.get(ROOT, "tools")).length > 1;

const selectBodyMode = ({ method, path }: RequestContext, isMedia: boolean): BodyMode =>
  isMedia ? "opaque" : method === "POST" && MESSAGE_PATHS.includes(path) ? "required" : "optional";

const resolveRoute = Effect.fnUntraced(function* (
  context: RequestContext,
  principal: Principal,
  requestedModel: string | undefined,
  json: JsonDocument | undefined,
) {
  const { path, log, writer } = context;
  log.recordRequestedModel(requestedModel);
  const route = yield* (yield* Router).route({
    ...parseRoutingHeaders(context, principal),
    model: requestedModel,
    path,
    json,
    requiresKey: true,
  });
  log.recordRoute(route);
  writer.backend = route.backend;
  if (!isMissingClaudeLogin(context, principal, route)) return route;
  // A member's local proxy periodically probes whether this server is Ollama. Those requests have no model.
  if (requestedModel === undefined) log.suppressRecord();
  return yield* new RequestRejectedError({
    status: 400,
    reason: "The team server does not provide the requested model, and Claude models require your own login.",
    hint: "Select another model with /model.",
    headers: NO_RETRY_HEADER,
  });
});

const guardClaudeCredential = Effect.fnUntraced(function* ({ request }: RequestContext, { backend }: Route) {
  const [config, { ready }, { port }] = [yield* CurrentConfig, yield* BackendTable, yield* Listener];
  const rejection = validateClaudeCredential(
    request.headers,
    backend,
    (secret) => isProxyCredential(config, port, secret),
    (secret) => isOtherBackendKey(secret, backend, ready),
  );
  if (rejection)
    return yield* new RequestRejectedError({ status: 403, reason: rejection.message, headers: NO_RETRY_HEADER });
});

const sanitizeBody = Effect.fnUntraced(function* (
  { log }: RequestContext,
  body: RequestBody,
  route: Route,
  omitImages: boolean,
) {
  const { json } = body;
  if (json === undefined) return { chunks: body.chunks, metadata: undefined };
  const config = yield* CurrentConfig;
  const steps = (yield* Sanitizer).editRequest(json, route, config, omitImages);
  const firstSlice = runTimeSlice(steps);
  const { buffers: chunks, edits, getMetadata } = firstSlice.done ? firstSlice.value : yield* runRemainingSlices(steps);
  for (const edit of edits) log.addEditIfAbsent(edit);
  if (config.debug) log.recordDebugInfo(formatDebugInfo(json));
  return { chunks, metadata: isAnthropic(route.backend.provider) ? undefined : getMetadata() };
});

const callUpstream = Effect.fnUntraced(function* (context: RequestContext, route: Route, body: ReadonlyArray<Buffer>) {
  const { backend, model } = route;
  const [config, { ready }, { port, memoryBudget }] = [yield* CurrentConfig, yield* BackendTable, yield* Listener];
  const shouldStrip = (secret: string) =>
    isProxyCredential(config, port, secret) || isOtherBackendKey(secret, backend, ready);
  const headers = buildOutboundHeaders(context.request.rawHeaders, backend, shouldStrip, model);
  return yield* (yield* Upstream).open({
    origin: backend.origin,
    method: context.method,
    path: buildOutboundTarget(context, route),
    headers: canBeProxy(backend) ? [...headers, VIA_HEADER, listProxyIds(context, port).join()] : headers,
    body,
    forwarded: { backend, path: context.path, log: context.log, memoryBudget },
  });
});

/**
 * Sends `body`, and resends it once without images if the model rejects them, because Claude Code would delete them
 * from the session. Both attempts are views of the same `body`, so they share its memory reservation.
 */
const sendWithImageRetry = Effect.fnUntraced(function* (
  context: RequestContext,
  route: AllowedRoute,
  body: RequestBody,
) {
  const { json } = body;
  for (let omitImages = false; ; omitImages = true) {
    const { chunks, metadata } = yield* sanitizeBody(context, body, route, omitImages);
    const rejection =
      json && context.path === "/v1/messages"
        ? yield* (yield* LocalServers).validateRequest(route, json, chunks)
        : undefined;
    if (rejection) {
      if (!omitImages && findRejectedCapability(rejection.message) === "image_block") continue;
      return yield* new RequestRejectedError({
        status: rejection.status,
        reason: rejection.message,
        headers: NO_RETRY_HEADER,
      });
    }
    const upstreamResponse = yield* callUpstream(context, route, chunks);
    if (omitImages || !json || !(yield* isImageRejection(upstreamResponse, route, json)))
      return { upstreamResponse, metadata };
    upstreamResponse.destroy();
    context.log.addEdit(`resent without images after ${upstreamResponse.statusCode}`);
  }
});

const sendRequest = Effect.fnUntraced(function* (context: RequestContext, principal: Principal, body: RequestBody) {
  const { id, path } = context;
  const failover = yield* Failover;
  if (body.model?.startsWith(SESSION_REGISTRATION_MODEL)) {
    context.log.suppressRecord();
    failover.registerLogin(parseClientIdentity(context));
    const reason = `Model "${SESSION_REGISTRATION_MODEL}" is reserved for session registration and is not forwarded.`;
    return yield* new RequestRejectedError({ status: 404, reason, headers: NO_RETRY_HEADER });
  }
  const requestedModel = parseModelFromPath(path) ?? body.model;
  const route = yield* resolveRoute(context, principal, requestedModel, body.json);
  yield* guardClaudeCredential(context, route);
  if (body.json && requestedModel && path === "/v1/messages") {
    logFailover(context, requestedModel);
    if (isAgentStep(body.json)) context.log.recordStep();
    yield* guardFallback(context, route, requestedModel, body.json);
  }
  const tracker = failover.trackRequest(parseClientIdentity(context), route, path);
  yield* Effect.addFinalizer((exit) => Effect.sync(() => tracker.onEnd(Exit.isSuccess(exit))));
  const outboundRoute = yield* withCacheTtlRule(context, route);
  const { upstreamResponse, metadata, backend } = yield* sendWithKeyRetry(context, outboundRoute, (keyedRoute) =>
    sendWithImageRetry(context, keyedRoute, body),
  );
  const sentRoute = { ...route, backend };
  const editor = (yield* Sanitizer).createResponseEditor(sentRoute, {
    id,
    path,
    requestedModel,
    requestMetadata: metadata,
    limits: tracker.onHead(upstreamResponse),
    isEdited: BACKEND_HEADER in upstreamResponse.headers,
  });
  return { upstreamResponse, route: sentRoute, editor };
});

/** Forwards a request to its backend and relays the response. Streamed, buffered and media requests all use it. */
export const forwardRequest = Effect.fnUntraced(function* (context: RequestContext, principal: Principal) {
  // Claude Code sends its connectivity check without credentials, so it is unknown whether Claude may be contacted.
  if (context.method === "HEAD" && context.path === CONNECTIVITY_CHECK_PATH) return context.writer.sendEmpty(200);
  const isMedia = isMediaPath(context.path);
  if (isMedia) yield* guardMethod(context, "POST");
  const { upstreamResponse, route, editor } = yield* withRequestBody(
    context,
    selectBodyMode(context, isMedia),
    (body) => sendRequest(context, principal, body),
  );
  yield* relayResponse(context, route, upstreamResponse, editor);
}, Effect.scoped);
