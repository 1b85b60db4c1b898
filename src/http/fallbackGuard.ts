// Claude Code's `fallbackModel` applies to every session, and after almost any error. This keeps a session on a local
// model from falling back to a remote one, and preserves the retries of a session that cannot fall back.

import * as Effect from "effect/Effect";
import { setBounded } from "../domain/boundedMap.ts";
import { isModelAlias, listFallbackModels } from "../domain/claudeCode/modelSlots.ts";
import { findStatedModel } from "../domain/claudeCode/requestOrigin.ts";
import { isFailure } from "../domain/failure.ts";
import { NO_RETRY_HEADER } from "../domain/headers.ts";
import { type JsonDocument, ROOT } from "../domain/json/document.ts";
import { resolveClaudeAlias } from "../domain/models/catalog.ts";
import { isCloudId, stripContextSuffix } from "../domain/models/id.ts";
import { isLocal } from "../domain/providers/provider.ts";
import { isBackendAllowed } from "../domain/routing/allowlist.ts";
import { type Route, type RoutingTable, resolveBackend, resolveRoute } from "../domain/routing/route.ts";
import { quoteText } from "../domain/text.ts";
import { tryReadJson } from "../host/fs.ts";
import { BackendTable } from "../services/ConfigStore.ts";
import { Environment } from "../services/Environment.ts";
import type { AllowedRoute } from "../services/Router.ts";
import { RequestRejectedError } from "./errors.ts";
import { getAgentKey, MAX_TRACKED_AGENTS, parseClientIdentity } from "./failover.ts";
import type { RequestContext } from "./requestContext.ts";

/** Claude Code retries this status on the same model, whereas it falls back after one 5xx. */
const RETRY_WITHOUT_FALLBACK_STATUS = 409;
/** Claude Code sends the fallback request right after the failure. */
const FALLBACK_WINDOW_MS = 10_000;

/** Each agent's latest request to a local model. Used only with `--bare`, where a request does not state its model. */
const localRequests = new Map<string, { readonly model: string; endedAt?: number }>();

const isLocalRoute = ({ backend, model = "", location }: Route): boolean =>
  isLocal(backend) && location !== "remote" && !isCloudId(model);

/** An unroutable id with a selector may belong to a local server whose configuration is invalid. */
const isLocalModel = (table: RoutingTable, id: string): boolean => {
  const route = resolveRoute(table, id);
  return isFailure(route) ? id.includes(":") : isLocalRoute(route);
};

const findRecentLocalModel = (agentKey: string): string | undefined => {
  const { model, endedAt = Infinity } = localRequests.get(agentKey) ?? {};
  return performance.now() - endedAt < FALLBACK_WINDOW_MS ? model : undefined;
};

export const guardFallback = Effect.fnUntraced(function* (
  context: RequestContext,
  route: AllowedRoute,
  requestedModel: string,
  json: JsonDocument,
) {
  const table = yield* BackendTable;
  const identity = parseClientIdentity(context);
  const hasLocalBackend = table.backends.values().some((backend) => backend.state !== "unset" && isLocal(backend));
  // A request without tools, such as a title, has its own model.
  if (
    (!hasLocalBackend && route.allowlist.length === 0) ||
    !identity.sessionId ||
    json.getItems(json.get(ROOT, "tools")).length === 0
  )
    return;
  const fallbackModels = listFallbackModels(tryReadJson((yield* Environment).paths.settingsFile));
  const isExcluded = (id: string) =>
    !isBackendAllowed(route.allowlist, resolveBackend(table, resolveClaudeAlias(id))?.provider.id ?? "");
  if (fallbackModels.length > 0 && fallbackModels.every(isExcluded))
    context.writer.serverErrorStatus = RETRY_WITHOUT_FALLBACK_STATUS;
  if (fallbackModels.every((id) => isLocalModel(table, id))) return;

  const agentKey = getAgentKey(identity);
  if (isLocalRoute(route)) {
    context.writer.serverErrorStatus = RETRY_WITHOUT_FALLBACK_STATUS;
    const localRequest: { model: string; endedAt?: number } = { model: requestedModel };
    context.writer.response.on("close", () => Object.assign(localRequest, { endedAt: performance.now() }));
    return setBounded(localRequests, agentKey, localRequest, MAX_TRACKED_AGENTS);
  }
  if (!fallbackModels.some((id) => isModelAlias(id) || stripContextSuffix(id) === requestedModel)) return;
  const sessionModel = findStatedModel(json) ?? findRecentLocalModel(agentKey);
  if (sessionModel === undefined || !isLocalModel(table, sessionModel)) return;
  // After any status but 402, Claude Code would try another model.
  return yield* new RequestRejectedError({
    status: 402,
    reason: `The local model ${quoteText(sessionModel)} failed, and a session on a local model does not fall back to ${route.backend.provider.name}.`,
    hint: "See the cause with `cc-proxy logs`, or select another model with /model.",
    headers: NO_RETRY_HEADER,
  });
});
