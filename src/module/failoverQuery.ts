// Queries the proxy, which tracks the cooldowns, for failover decisions.

import {
  FAILOVER_PATH,
  type FailoverDecision,
  MAX_LONG_POLL_MS,
  SESSION_REGISTRATION_MODEL,
} from "../domain/failover/protocol.ts";
import { resolveClaudeAlias } from "../domain/models/catalog.ts";
import type { ProxyStatus } from "../domain/status.ts";
import type { ClientApi, Step } from "./api.ts";
import { findBlockReason } from "./preflight.ts";
import { getSessionBaseUrl, getSessionHeaders, isProxyUrl, ROUTING_TIMEOUT_MS, verifyProxy } from "./proxyClient.ts";
import { state } from "./state.ts";

const MAX_RECOVERY_ATTEMPTS = 3;
/** In print mode, the client writes `unrecognized_model` to stderr unless the id contains a model that it knows. */
const REGISTRATION_MODEL_ID = `${SESSION_REGISTRATION_MODEL}-${resolveClaudeAlias("haiku")}`;

/** The requested model, and the agent that sends the request. */
export type Requester = Pick<Step, "model" | "agentId">;

export interface Decision extends FailoverDecision {
  /** Identifies the proxy process that responded. Cooldowns do not outlive it. */
  readonly processId: string;
}

export const getProcessId = (status: ProxyStatus | undefined): string => `${status?.pid} ${status?.startedAt}`;

/** Returns undefined if the proxy does not respond. */
export const fetchDecision = async (
  $: ClientApi,
  { model, agentId }: Requester,
  extraQuery: Record<string, string> = {},
): Promise<Decision | undefined> => {
  const [sessionId, settings, headers] = await Promise.all([
    $.session.id(),
    $.settings.read(),
    getSessionHeaders($, agentId),
  ]);
  const query = new URLSearchParams({
    model,
    chosen: state.selectedModels.get(sessionId)?.join() ?? "",
    ...extraQuery,
  });
  // The client ignores a model that these settings exclude, and would resend to the model that is in cooldown.
  if (Array.isArray(settings.deniedModels)) query.set("denied", settings.deniedModels.join());
  if (Array.isArray(settings.availableModels)) query.set("available", settings.availableModels.join());
  const timeoutMs = ROUTING_TIMEOUT_MS + (extraQuery.wait ? MAX_LONG_POLL_MS : 0);
  const proxy = await verifyProxy($);
  const response = await proxy?.query(`${FAILOVER_PATH}?${query}`, { headers, timeoutMs });
  return response ? { ...(response as FailoverDecision), processId: getProcessId(proxy?.status) } : undefined;
};

/** Like `fetchDecision`, but if the proxy does not respond, recovers it as preflight does and repeats the query. */
export const fetchDecisionWithRecovery = async (
  $: ClientApi,
  requester: Requester,
  extraQuery: Record<string, string>,
): Promise<Decision | undefined> => {
  for (let attemptCount = 0; ; attemptCount++) {
    const decision = await fetchDecision($, requester, extraQuery);
    if (decision || attemptCount === MAX_RECOVERY_ATTEMPTS) return decision;
    const url = await getSessionBaseUrl($);
    state.lastVerification = undefined;
    if (!(await isProxyUrl($, url)) || (await findBlockReason($, url))) return undefined;
  }
};

export const fetchInitialDecision = async ($: ClientApi, step: Step): Promise<Decision | undefined> => {
  const status = state.verifiedStatus;
  if (status && !status.isAnyLimitSpent) return undefined;
  const decision = await fetchDecision($, step);
  if (!decision?.dependsOnLogin || step.index > 0 || step.agentId) return decision;
  // The turn may be the first of the process or follow `/login`, so register the session's login with the proxy.
  await $.model.complete({ model: REGISTRATION_MODEL_ID, prompt: "." }).catch(() => undefined);
  return fetchDecision($, step);
};
