// Sends one model's probe session through the running proxy.

import * as Effect from "effect/Effect";
import * as Redacted from "effect/Redacted";
import { isFailure } from "../../domain/failure.ts";
import { TOKEN_HEADER } from "../../domain/headers.ts";
import {
  evaluateCache,
  evaluateErrorResponse,
  evaluateHistory,
  evaluateImage,
  evaluateThinking,
  evaluateTokenCount,
  evaluateToolCall,
  evaluateToolResult,
} from "../../domain/probe/checks.ts";
import type { CheckResult } from "../../domain/probe/report.ts";
import {
  appendTurn,
  buildCacheableSystemPrompt,
  buildCountBody,
  buildMessagesBody,
  FIRST_MESSAGES,
  FOREIGN_MESSAGES,
  IMAGE_MESSAGES,
  THINKING_PROMPT,
} from "../../domain/probe/requests.ts";
import type { ProbeOutcome } from "../../domain/probe/result.ts";
import { parseStreamedMessage, type StreamedMessage } from "../../domain/probe/stream.ts";
import { isLocal } from "../../domain/providers/provider.ts";
import { isTextOnlyAtProvider } from "../../domain/request/modelRules.ts";
import { REDACTED, redactApiKey } from "../../domain/response/redaction.ts";
import { ALLOWLIST_HEADER, serializeAllowlistHeader } from "../../domain/routing/allowlist.ts";
import type { ProxyEndpoint } from "../../domain/setup/proxyEndpoint.ts";
import { computeBilledUsage } from "../../domain/usage/prices.ts";
import { type RecordResult, runProbeRequest } from "./runner.ts";
import type { ProbeTarget } from "./target.ts";

const ERASE_LINE = "\r\x1b[K";

type StepOutcome = ProbeOutcome & { readonly message?: StreamedMessage };

const writeProgress = (text: string) =>
  Effect.sync(() => process.stderr.isTTY && process.stderr.write(ERASE_LINE + text));

const buildRequest = (
  { url, token }: ProxyEndpoint,
  { route, claudeKey }: ProbeTarget,
  path: string,
  body: object,
) => ({
  origin: new URL(new URL(url).origin),
  path: `${new URL(url).pathname.replace(/\/$/, "")}${path}?beta=true`,
  headers: [
    ...(token === undefined ? [] : [TOKEN_HEADER, token]),
    ...(claudeKey === undefined ? [] : ["x-api-key", Redacted.value(claudeKey)]),
    ...(route.allowlist.length === 0 ? [] : [ALLOWLIST_HEADER, serializeAllowlistHeader(route.allowlist)]),
  ],
  body,
});

/** The proxy redacts a backend's key in errors, but neither in model output nor in Claude's responses. */
const redactKeys = (text: string, { route, claudeKey }: ProbeTarget): string =>
  claudeKey ? text.replaceAll(Redacted.value(claudeKey), REDACTED) : redactApiKey(text, route.backend);

export const runSession = Effect.fnUntraced(function* (
  endpoint: ProxyEndpoint,
  target: ProbeTarget,
  recordResult: RecordResult<CheckResult>,
) {
  const { model, route, sessionId } = target;
  const recordCheck = (check: string, fields: Omit<CheckResult, "model" | "check">) =>
    recordResult({ backend: route.backend.provider.id, model, check, ...fields });

  /** Sends one request and records its result. Returns the outcome, with the message if the stream was complete. */
  const runRequest = Effect.fnUntraced(function* (
    check: string,
    path: string,
    body: object,
    evaluateResponse: (status: number, text: string) => StepOutcome,
  ) {
    yield* writeProgress(`  …     ${check}`);
    const startedAt = performance.now();
    const outcome: StepOutcome = yield* runProbeRequest(
      buildRequest(endpoint, target, path, body),
      sessionId,
      (status, text) => evaluateResponse(status, redactKeys(text, target)),
    ).pipe(Effect.ensuring(writeProgress("")));
    const { message, ...fields } = outcome;
    const billedUsage = message && computeBilledUsage(route, message.usage, "key", new Date());
    yield* recordCheck(check, { ...fields, latency_ms: Math.round(performance.now() - startedAt), ...billedUsage });
    return outcome;
  });

  const runStep = (check: string, body: object, evaluateMessage: (message: StreamedMessage) => ProbeOutcome) =>
    runRequest(check, "/v1/messages", body, (status, text) => {
      if (status !== 200) return evaluateErrorResponse(status, text);
      const message = parseStreamedMessage(text);
      return isFailure(message)
        ? { result: "FAIL", detail: message.message }
        : { ...evaluateMessage(message), message };
    });

  const systemPrompt = buildCacheableSystemPrompt(sessionId);
  const firstBody = buildMessagesBody(target, FIRST_MESSAGES, systemPrompt);
  const firstStep = yield* runStep("tool call", firstBody, evaluateToolCall);
  // After a rejected key or an unknown model, every other request would fail with the same error.
  if (!firstStep.message) return;

  const steps = [firstStep.message];
  const isToolCalled = firstStep.result === "OK";
  if (isToolCalled) {
    const secondMessages = appendTurn(FIRST_MESSAGES, firstStep.message);
    const secondBody = buildMessagesBody(target, secondMessages, systemPrompt);
    const { message: secondResponse } = yield* runStep("tool result", secondBody, evaluateToolResult);
    if (secondResponse) {
      steps.push(secondResponse);
      const thirdMessages = appendTurn(secondMessages, secondResponse, THINKING_PROMPT);
      const thirdBody = buildMessagesBody(target, thirdMessages, systemPrompt);
      const thirdStep = yield* runStep("thinking", thirdBody, (message) => evaluateThinking([...steps, message]));
      if (thirdStep.message) steps.push(thirdStep.message);
    }
  }
  const incompleteLoop = { result: "SKIP", detail: "An earlier step of the tool loop failed." } as const;
  if (!isToolCalled) yield* recordCheck("tool result", incompleteLoop);
  if (steps.length < 2) yield* recordCheck("thinking", incompleteLoop);
  yield* recordCheck("prompt cache", steps.length < 3 ? incompleteLoop : evaluateCache(steps, isLocal(route.backend)));

  if (isTextOnlyAtProvider(route.backend.provider, route.model))
    yield* recordCheck("image", { result: "SKIP", detail: "The model is text-only." });
  else yield* runStep("image", buildMessagesBody(target, IMAGE_MESSAGES), evaluateImage);
  yield* runStep("foreign history", buildMessagesBody(target, FOREIGN_MESSAGES), evaluateHistory);
  yield* runRequest("count_tokens", "/v1/messages/count_tokens", buildCountBody(target), evaluateTokenCount);
});
