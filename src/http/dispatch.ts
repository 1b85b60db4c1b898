import type { ServerResponse } from "node:http";
import * as Cause from "effect/Cause";
import * as Effect from "effect/Effect";
import { COOLDOWNS_PATH, FAILOVER_PATH } from "../domain/failover/protocol.ts";
import { VIA_HEADER } from "../domain/headers.ts";
import { BACKEND_ENDPOINT_PATH } from "../domain/providers/keyCommand.ts";
import { ALLOWLIST_PATH } from "../domain/routing/allowlist.ts";
import type { Allowlists } from "../services/Allowlists.ts";
import { ConfigStore, CurrentConfig } from "../services/ConfigStore.ts";
import type { Discovery } from "../services/Discovery.ts";
import type { Environment } from "../services/Environment.ts";
import type { Failover } from "../services/Failover.ts";
import type { LocalServers } from "../services/LocalServers.ts";
import type { RequestLog } from "../services/RequestLog.ts";
import type { Router } from "../services/Router.ts";
import type { Sanitizer } from "../services/Sanitizer.ts";
import type { Upstream } from "../services/Upstream.ts";
import { authenticateRequest } from "./auth.ts";
import {
  handleControlRequest,
  handleFileAccess,
  handleHealthCheck,
  handleListModels,
  handleModelFilter,
  handleRouteQuery,
  isHealthCheck,
} from "./endpoints.ts";
import { handleDefect, handleRejection, handleRoutingError, handleTransportError } from "./errors.ts";
import { handleFailoverQuery, handleListCooldowns } from "./failover.ts";
import { forwardRequest } from "./forward.ts";
import { guardConcurrency, guardOrigin } from "./guards.ts";
import { handleBackendEndpoint } from "./keyCommand.ts";
import { Listener } from "./listener.ts";
import { guardLoop } from "./loopGuard.ts";
import type { RequestContext } from "./requestContext.ts";

export type ProxyServices =
  | ConfigStore
  | Environment
  | Allowlists
  | Router
  | Sanitizer
  | Upstream
  | Discovery
  | LocalServers
  | Failover
  | RequestLog;

// Paths are matched exactly, without decoding. A router that normalizes paths would accept `/%5Fshutdown`.
const handleRequest = Effect.fnUntraced(function* (context: RequestContext) {
  const config = yield* CurrentConfig;
  const listener = yield* Listener;
  yield* guardOrigin(context, config);
  if (isHealthCheck(context)) return yield* handleHealthCheck(context);

  const principal = yield* authenticateRequest(context, config, listener);
  context.log.recordPrincipal(principal);
  if (context.path === "/_route") return yield* handleRouteQuery(context, principal);
  if (context.path === ALLOWLIST_PATH)
    return yield* (context.request.method === "GET" ? handleModelFilter : handleFileAccess)(context, principal);
  if (context.path === COOLDOWNS_PATH) return yield* handleListCooldowns(context);
  if (context.path === FAILOVER_PATH) return yield* handleFailoverQuery(context, principal);
  if (context.path === BACKEND_ENDPOINT_PATH) return yield* handleBackendEndpoint(context, principal);
  if (context.path.startsWith("/_")) return yield* handleControlRequest(context, principal);

  yield* guardConcurrency(listener.getInFlightCount());
  if (context.path === "/v1/models") return yield* handleListModels(context);
  // A second visit is valid: a model id such as `b:a:glm-5.4` routes through proxy `b` and back to this one.
  if (VIA_HEADER in context.request.headers) yield* guardLoop(context, listener.port, 2);
  return yield* forwardRequest(context, principal);
});

const awaitFinish = (response: ServerResponse) =>
  Effect.callback<void>((resume) => {
    if (response.writableFinished || response.destroyed) resume(Effect.void);
    else response.on("finish", () => resume(Effect.void));
  });

/** Handles and logs one request. The error type is `never`, so a new error fails to compile until it has a handler. */
export const dispatchRequest = (context: RequestContext): Effect.Effect<void, never, ProxyServices | Listener> =>
  ConfigStore.use(({ current, lastStable }) => (isHealthCheck(context) ? lastStable : current)).pipe(
    Effect.flatMap((snapshot) => Effect.provideContext(handleRequest(context), snapshot)),
    // Runs as a finalizer and before the error handlers, so that neither an error nor an interrupt can mask a defect.
    Effect.onError((cause) => (Cause.hasDies(cause) ? handleDefect(context, cause) : Effect.void)),
    Effect.catchCause((cause) => (Cause.hasDies(cause) ? Effect.void : Effect.failCause(cause))),
    Effect.catchTags({
      RequestRejectedError: (error) => handleRejection(context, error),
      RoutingError: (error) => handleRoutingError(context, error),
      TransportError: (error) => handleTransportError(context, error),
      ClientDisconnectedError: () => Effect.interrupt,
    }),
    Effect.andThen(awaitFinish(context.writer.response)),
    Effect.onExit(() => context.log.writeRecord(context)),
  );
