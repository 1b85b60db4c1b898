// Verifies the proxy by challenge-response before each request. If verification fails, runs the command hook, which
// repairs what it can and decides whether to block the request.

import { BASE_URL_VARIABLE } from "../domain/claudeCode/env.ts";
import { MODULE_VARIABLE, PROMPT_BLOCKED_MESSAGE } from "../domain/claudeCode/hookProtocol.ts";
import { asString, getField, parseJson } from "../domain/json/accessors.ts";
import { BUNDLES } from "../domain/paths.ts";
import type { ClientApi, EventInput, Next, On, Step, StepStream } from "./api.ts";
import { announceCacheWarnings } from "./cacheWarning.ts";
import { submitWithHookCache } from "./hookCache.ts";
import { failPrintRun } from "./printRun.ts";
import { getSessionBaseUrl, isProxyUrl, verifyProxy } from "./proxyClient.ts";
import { applyRoleFallbacks } from "./roleFallback.ts";
import { state } from "./state.ts";
import { runBundle } from "./subprocess.ts";

/** A prompt, its step and that step's request occur in quick succession, and share one verification. */
const VERIFICATION_TTL_MS = 250;
export const MESSAGES_PATH_PATTERN = /\/v1\/messages.*/;
const WATCH_INTERVAL_MS = 2000;
const HOOK_TIMEOUT_MS = 50_000;
export const PREFLIGHT_FAILED_MESSAGE = `${PROMPT_BLOCKED_MESSAGE}, because the proxy could not be verified. Run \`cc-proxy doctor\`.`;

/** Starts verifying the listener at `url`. Call it early to overlap with the client's preparation of the request. */
const startVerification = ($: ClientApi, url: string): Promise<boolean> => {
  const isVerified = verifyProxy($, url).then(Boolean);
  // Prevents an unhandled rejection. A caller that awaits `isVerified` still receives the error.
  isVerified.catch(() => {});
  state.lastVerification = { url, startedAt: Date.now(), isVerified };
  return isVerified;
};

const runCommandHook = async ($: ClientApi, url: string): Promise<string | undefined> => {
  const [session_id, cwd] = await Promise.all([$.session.id(), $.session.cwd()]);
  const { exitCode, stdout } = await runBundle($, BUNDLES.hook, [], {
    stdin: JSON.stringify({ hook_event_name: "UserPromptSubmit", session_id, cwd, is_from_module: true }),
    env: { [BASE_URL_VARIABLE]: url, [MODULE_VARIABLE]: "" },
    timeoutMs: HOOK_TIMEOUT_MS,
  });
  const hookOutput = parseJson(stdout);
  const notice = asString(getField(hookOutput, "systemMessage"));
  if (notice) $.ui.log(notice);
  return exitCode === 0 ? asString(getField(hookOutput, "reason")) : PREFLIGHT_FAILED_MESSAGE;
};

/** Returns the reason to block requests to the base URL `url`, or undefined if they may be sent. */
export const findBlockReason = async ($: ClientApi, url: string): Promise<string | undefined> => {
  const verification = state.lastVerification;
  if (
    verification?.url === url &&
    (await verification.isVerified) &&
    Math.abs(Date.now() - verification.startedAt) < VERIFICATION_TTL_MS
  )
    return undefined;
  if ((await startVerification($, url)) || !(await isProxyUrl($, url))) return undefined;
  const hookRun =
    state.pendingHookRuns.get(url) ?? runCommandHook($, url).finally(() => state.pendingHookRuns.delete(url));
  state.pendingHookRuns.set(url, hookRun);
  return hookRun;
};

/** Ends the step with `reason` as the model's response, because only a failed request can make a step fail. */
export async function* blockStep($: ClientApi, { turnId, index, agentId }: Step, reason: string): StepStream {
  if (!agentId) await failPrintRun($).catch(() => {});
  yield { kind: "text", index: 0, text: reason };
  yield { kind: "stop", stopReason: "end_turn", usage: null };
  return { turnId, index, answer: reason, toolUses: [], stopReason: "end_turn", usage: null };
}

/**
 * Verifies the proxy periodically, because retries that the module does not intercept cannot be verified individually.
 * The command hook restarts the proxy for them; if it cannot, the turn is aborted.
 */
const watchProxy = ($: ClientApi, { turnId }: Step, url: string, initialRequestCount: number) =>
  $.clock.every(WATCH_INTERVAL_MS, async () => {
    if (state.interceptedRequestCount > initialRequestCount || state.pendingHookRuns.has(url)) return;
    const blockReason = await findBlockReason($, url).catch(() => PREFLIGHT_FAILED_MESSAGE);
    if (!blockReason) return;
    $.ui.log(blockReason);
    await $.turn.abort({ turnId }).catch(() => {});
  });

export async function* preflightStep($: ClientApi, e: Step, next: Next<"turn.step">): StepStream {
  const url = await getSessionBaseUrl($);
  // Only a denied request is reported as an API error, so defer to `preflightRequest` if requests are being intercepted.
  const isDeferred = e.index > 0 && state.wasLastStepIntercepted;
  if (isDeferred) void startVerification($, url);
  const blockReason = isDeferred ? undefined : await findBlockReason($, url);
  if (blockReason) return yield* blockStep($, e, blockReason);
  const initialRequestCount = state.interceptedRequestCount;
  const timer = watchProxy($, e, url, initialRequestCount);
  try {
    return yield* next(e);
  } finally {
    timer.cancel();
    state.wasLastStepIntercepted = state.interceptedRequestCount > initialRequestCount;
    state.lastVerification = undefined;
    await announceCacheWarnings($).catch(() => {});
  }
}

export const preflightRequest = async ($: ClientApi, e: EventInput<"http.fetch">, next: Next<"http.fetch">) => {
  state.interceptedRequestCount++;
  // Use the request's URL, because a retry keeps it even after `ANTHROPIC_BASE_URL` changes.
  const blockReason = await findBlockReason($, e.url.replace(MESSAGES_PATH_PATTERN, ""));
  state.lastVerification = undefined;
  return blockReason ? { deny: blockReason } : next(e);
};

export function registerPromptPreflight(on: On): void {
  // No `catch` handler is needed: if this hook throws, the command hook runs the full check.
  on("prompt.submit", {}, async ($, e, next) => {
    if (e.origin?.kind === "sdk") state.hostPromptCount++;
    const verification = startVerification($, await getSessionBaseUrl($));
    const roleUpdate = applyRoleFallbacks($).catch(() => {});
    const result = await submitWithHookCache($, () => roleUpdate.then(() => next(e)));
    // Failover reads `isAnyLimitSpent` from the status that this verification fetches.
    await Promise.allSettled([verification]);
    if (result.drop?.includes(PROMPT_BLOCKED_MESSAGE)) await failPrintRun($);
    return result;
  });
}
