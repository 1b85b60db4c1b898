// The entry point of the module, which runs inside Claude Code. For each event, the first registered hook is outermost.

import { registerAgentHooks } from "./agents.ts";
import type { On } from "./api.ts";
import { recordStepModel, registerAutoModeHook } from "./autoMode.ts";
import { registerCommandHook } from "./commands.ts";
import { sendRequestWithFailover, sendStepWithFailover } from "./failover.ts";
import { registerResumeHooks } from "./failoverResume.ts";
import { registerFileAccessHooks } from "./fileAccess.ts";
import {
  blockStep,
  MESSAGES_PATH_PATTERN,
  PREFLIGHT_FAILED_MESSAGE,
  preflightRequest,
  preflightStep,
  registerPromptPreflight,
} from "./preflight.ts";
import { registerExitPromptHooks } from "./printRun.ts";
import { registerRoleFallbackHook, withRoleFallback } from "./roleFallback.ts";
import { state } from "./state.ts";

export function register(on: On): void {
  registerAgentHooks(on);
  registerResumeHooks(on);
  registerRoleFallbackHook(on);
  registerCommandHook(on);
  registerAutoModeHook(on);
  registerFileAccessHooks(on);
  registerPromptPreflight(on);
  registerExitPromptHooks(on);

  // Failover and preflight share one hook per event, because each hook adds milliseconds to a step. Preflight is the
  // inner call, so that it also covers retries.
  on("turn.step", {}, async function* ($, e, next) {
    if (e.turnId === state.exitTurnId)
      return { turnId: e.turnId, index: e.index, answer: "", toolUses: [], stopReason: null, usage: null };
    return yield* sendStepWithFailover($, withRoleFallback(e), next.signal, (step) => {
      recordStepModel(step);
      return preflightStep($, step, next);
    });
  }).catch(async function* ($, e, next) {
    return yield* next.called ? next(e) : blockStep($, e, PREFLIGHT_FAILED_MESSAGE);
  });
  on("http.fetch", { url: MESSAGES_PATH_PATTERN }, async ($, e, next) =>
    next.origin.plugin === "engine"
      ? sendRequestWithFailover($, e, next.signal, (request) => preflightRequest($, request, next))
      : next(e),
  ).catch(async (_$, e, next) => (next.called ? next(e) : { deny: PREFLIGHT_FAILED_MESSAGE }));
}
