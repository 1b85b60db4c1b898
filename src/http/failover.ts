// The HTTP adapter of the `Failover` service.

import * as Effect from "effect/Effect";
import { setBounded } from "../domain/boundedMap.ts";
import { splitList } from "../domain/config.ts";
import { AGENT_HEADER, SESSION_HEADER } from "../domain/headers.ts";
import { asString } from "../domain/json/accessors.ts";
import { stripContextSuffix } from "../domain/models/id.ts";
import { truncateText } from "../domain/text.ts";
import { type ClientIdentity, Failover, type FailoverQuery } from "../services/Failover.ts";
import type { Principal } from "./auth.ts";
import { RequestRejectedError } from "./errors.ts";
import { guardMethod } from "./guards.ts";
import { Listener } from "./listener.ts";
import { parseRoutingHeaders, parseSearchParams, type RequestContext } from "./requestContext.ts";

export const parseClientIdentity = ({ request: { headers } }: RequestContext): ClientIdentity => ({
  sessionId: asString(headers[SESSION_HEADER]),
  agentId: asString(headers[AGENT_HEADER]),
  loginSecrets: [headers.authorization, headers["x-api-key"]],
});

export const MAX_TRACKED_AGENTS = 1000;

/** Each agent's latest failover decision, until a request uses it. A request does not state that it is a failover. */
const pendingFailovers = new Map<string, { readonly exhaustedModel: string; readonly failoverModel: string }>();

export const getAgentKey = ({ sessionId, agentId = "" }: ClientIdentity): string =>
  truncateText(`${sessionId} ${agentId}`);

/** Logs the request as a failover if `requestedModel` is the failover model that its agent was last given. */
export const logFailover = (context: RequestContext, requestedModel: string): void => {
  if (pendingFailovers.size === 0) return;
  const agentKey = getAgentKey(parseClientIdentity(context));
  const failover = pendingFailovers.get(agentKey);
  if (failover?.failoverModel !== stripContextSuffix(requestedModel)) return;
  context.log.recordFailover(failover.exhaustedModel);
  // The client retries a failed request without a new decision.
  const { response } = context.writer;
  response.on("finish", () => {
    if (response.statusCode === 200 && pendingFailovers.get(agentKey) === failover) pendingFailovers.delete(agentKey);
  });
};

/** Handles `GET /_spent`. */
export const handleListCooldowns = Effect.fnUntraced(function* (context: RequestContext) {
  yield* guardMethod(context, "GET");
  const cooldowns = yield* (yield* Failover).listCooldowns;
  context.log.suppressRecord();
  context.writer.sendJson(200, JSON.stringify({ spent: cooldowns }));
});

/** Handles `GET /_handover`. The module sends the headers of the agent's requests, so that routing is identical. */
export const handleFailoverQuery = Effect.fnUntraced(function* (context: RequestContext, principal: Principal) {
  yield* guardMethod(context, "GET");
  const params = parseSearchParams(context);
  const model = params.get("model");
  if (!model) {
    const reason = 'The query parameter "model" is missing.';
    return yield* new RequestRejectedError({ status: 400, reason, hint: "Pass the step's model as ?model=<id>." });
  }
  const parseListParam = (name: string) => splitList(params.get(name) ?? "");
  const query: FailoverQuery = {
    agent: parseClientIdentity(context),
    routing: parseRoutingHeaders(context, principal),
    model,
    triedModel: params.get("tried") ?? undefined,
    selectedModels: parseListParam("chosen"),
    candidateModels: parseListParam("offer"),
    availableModels: params.has("available") ? parseListParam("available") : undefined,
    deniedModels: parseListParam("denied"),
  };
  context.log.suppressRecord();
  const failover = yield* Failover;
  if (params.has("wait")) yield* (yield* Listener).runLongPoll(failover.awaitCooldownEnd(query));
  const decision = yield* failover.resolveFailover(query);
  const agentKey = getAgentKey(parseClientIdentity(context));
  const failoverModel = decision.standIn && stripContextSuffix(decision.standIn.model);
  if (failoverModel)
    setBounded(pendingFailovers, agentKey, { exhaustedModel: model, failoverModel }, MAX_TRACKED_AGENTS);
  else pendingFailovers.delete(agentKey);
  context.writer.sendJson(200, JSON.stringify(decision));
});
