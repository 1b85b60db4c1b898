// The parts of the server that apply only to a backend with a key command.

import type { IncomingMessage } from "node:http";
import * as Effect from "effect/Effect";
import { BACKEND_ENDPOINT_PATH } from "../domain/providers/keyCommand.ts";
import { BackendTable } from "../services/ConfigStore.ts";
import { Discovery } from "../services/Discovery.ts";
import { CanRunKeyCommands, KeyCommands } from "../services/KeyCommands.ts";
import { type AllowedRoute, RoutingError } from "../services/Router.ts";
import type { Principal } from "./auth.ts";
import { RequestRejectedError } from "./errors.ts";
import { guardMethod } from "./guards.ts";
import { parseSearchParams, type RequestContext } from "./requestContext.ts";

const MAX_ENDPOINT_TIMEOUT_MS = 10_000;

/**
 * Calls `send`, and calls it once more if the backend responds with 401 and its key command now prints another key.
 * The result's `backend` has the key that was last sent, which is the one to redact.
 */
export const sendWithKeyRetry = <Sent extends { readonly upstreamResponse: IncomingMessage }, E, R>(
  { log, writer }: RequestContext,
  route: AllowedRoute,
  send: (route: AllowedRoute) => Effect.Effect<Sent, E, R>,
) =>
  Effect.flatMap(send(route), (sent) => {
    const firstResult = { ...sent, backend: route.backend };
    if (!route.backend.keyCommand || sent.upstreamResponse.statusCode !== 401) return Effect.succeed(firstResult);
    return Effect.gen(function* () {
      const backend = yield* Effect.mapError((yield* KeyCommands).refreshKey(route.backend), (cause) =>
        RoutingError.fromKeyCommand(route.model, cause),
      );
      if (!backend) return firstResult;
      sent.upstreamResponse.destroy();
      log.addEdit("resent with a new key after 401");
      writer.backend = backend;
      return { ...(yield* send({ ...route, backend })), backend };
    });
  });

/**
 * Handles `/_endpoint`. `GET` fetches a model list or a quota for a command, so that the key stays in this process.
 * `DELETE` discards that key.
 */
export const handleBackendEndpoint = Effect.fnUntraced(function* (context: RequestContext, { member }: Principal) {
  yield* guardMethod(context, "GET", "DELETE");
  if (member)
    return yield* new RequestRejectedError({
      status: 403,
      reason: `A member token cannot use ${BACKEND_ENDPOINT_PATH}.`,
    });
  context.log.suppressRecord();
  const { backend = "", digest = "", path = "", timeout, run } = Object.fromEntries(parseSearchParams(context));
  if (context.method === "DELETE") {
    const target = (yield* BackendTable).ready.find(({ provider }) => provider.id === backend);
    if (target) (yield* KeyCommands).discardKey(target);
    return context.writer.sendJson(200, "{}");
  }
  const timeoutMs = Math.min(Number(timeout) || MAX_ENDPOINT_TIMEOUT_MS, MAX_ENDPOINT_TIMEOUT_MS);
  const result = yield* (yield* Discovery).fetchForCommand({ backendId: backend, digest, path, timeoutMs }).pipe(
    Effect.provideService(CanRunKeyCommands, run === "true"),
    Effect.catch(({ code, reason }) => Effect.succeed({ code, reason })),
  );
  if (!result)
    return yield* new RequestRejectedError({
      status: 404,
      reason: "No backend matches ?backend=, ?digest= and ?path=.",
    });
  context.writer.sendJson(200, JSON.stringify(result));
});
