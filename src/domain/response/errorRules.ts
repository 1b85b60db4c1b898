// Rules that rewrite an upstream error so that Claude Code recovers from it correctly and shows the user its real
// cause.

import { NO_RETRY_HEADER, QUOTA_EXHAUSTED_HEADER } from "../headers.ts";
import { formatKeyHint } from "../providers/hints.ts";
import { formatDuration } from "../text.ts";
import { CAPABILITIES } from "./capabilities.ts";
import type { ErrorCategory, UpstreamErrorResponse } from "./classifyError.ts";
import { classifyError, hasErrorCode } from "./classifyError.ts";
import { maskEchoedText } from "./echoedText.ts";
import type { ErrorStatus } from "./errorBody.ts";
import { ERROR_TYPES, serializeErrorBody } from "./errorBody.ts";
import { formatRetryAfter, type QuotaReset } from "./quotaReset.ts";
import type { NamedEdit, ResponseContext, ResponseEdit, ResponseRule } from "./rule.ts";
import { isOverflowMessage, OVERFLOW_STOP_REASON } from "./sizeErrors.ts";

interface ErrorRule extends ResponseRule {
  readonly apply: (
    category: ErrorCategory | undefined,
    upstreamError: UpstreamErrorResponse,
    context: ResponseContext,
  ) => ResponseEdit | undefined;
}

const buildErrorEdit = (status: ErrorStatus, message: string, { requestId }: ResponseContext) => ({
  status,
  body: Buffer.from(serializeErrorBody(status, message, requestId)),
});

const buildOverflowEdit = (upstreamMessage: string, context: ResponseContext, countsSuffix = "") =>
  buildErrorEdit(400, `prompt is too long${countsSuffix} (${upstreamMessage})`, context);

const normalizeOverflowRule: ErrorRule = {
  name: "overflow",
  description:
    "Converts a context window overflow, reported in any provider's error format or as an empty response, to a 400 in Claude's error format with the token counts.",
  rationale: "Claude Code then compacts and continues.",
  apply: (category, { status, message }, context) => {
    if (category?.kind === "overflow") {
      // With the token counts, Claude Code needs three requests to determine how much to summarize. Without them it
      // needs eleven.
      const { tokenCounts } = category;
      return buildOverflowEdit(
        message,
        context,
        tokenCounts && `: ${tokenCounts.usedTokens} tokens > ${tokenCounts.contextWindow} maximum`,
      );
    }
    // Claude Code would also match the overflow phrase in quoted request text, and compact unnecessarily.
    const isOverflowOnlyQuoted =
      !category && status === 400 && isOverflowMessage(message) && !isOverflowMessage(maskEchoedText(message));
    return isOverflowOnlyQuoted ? buildErrorEdit(400, maskEchoedText(message), context) : undefined;
  },
};

/** Builds the overflow error for a response that has no content because the context window is full. */
export const buildEmptyOverflowEdit = (context: ResponseContext) => ({
  ...buildOverflowEdit(OVERFLOW_STOP_REASON, context),
  rule: normalizeOverflowRule.name,
});

// Claude Code retries with `max_tokens` set to the context window minus the prompt and this margin. If that is below
// its minimum output size, it compacts.
const CLIENT_MARGIN_TOKENS = 1000;
const MIN_OUTPUT_TOKENS = 3000;

// Omits the upstream message, because Claude Code would interpret it as an overflow.
const buildContextLimitEdit = (
  promptTokens: number,
  outputTokens: number,
  contextWindow: number,
  context: ResponseContext,
) =>
  buildErrorEdit(
    400,
    `input length and \`max_tokens\` exceed context limit: ${promptTokens} + ${outputTokens} > ${contextWindow}`,
    context,
  );

const buildRetryWithLimitEdit = (retryTokens: number, requestedTokens: number, context: ResponseContext) =>
  buildContextLimitEdit(
    CLIENT_MARGIN_TOKENS,
    requestedTokens + CLIENT_MARGIN_TOKENS,
    retryTokens + 2 * CLIENT_MARGIN_TOKENS,
    context,
  );

const reduceMaxTokensRule: ErrorRule = {
  name: "shorter answer",
  description:
    "Converts an error for a `max_tokens` above the model's limit, or above the remaining context window, to a 400 whose token counts imply a value that fits. If the server did not count the prompt, they imply half the value.",
  rationale: "Claude Code then retries with that value. Otherwise every turn fails, or it compacts a prompt that fits.",
  apply: (category, { message, maxTokens }, context) => {
    if (category?.kind === "output overflow") {
      const { promptTokens, outputTokens, contextWindow } = category;
      if (promptTokens !== undefined) return buildContextLimitEdit(promptTokens, outputTokens, contextWindow, context);
      if (outputTokens <= MIN_OUTPUT_TOKENS) return buildOverflowEdit(message, context);
      return buildRetryWithLimitEdit(
        Math.max(Math.floor(Math.min(outputTokens, contextWindow) / 2), MIN_OUTPUT_TOKENS),
        outputTokens,
        context,
      );
    }
    if (category?.kind !== "output limit") return undefined;
    const { limit = 0 } = category;
    if (limit >= MIN_OUTPUT_TOKENS && maxTokens !== undefined)
      return buildRetryWithLimitEdit(limit, maxTokens, context);
    const hint = "Set CLAUDE_CODE_MAX_OUTPUT_TOKENS to the model's output limit, or select another model with /model.";
    return buildErrorEdit(400, `${message} (cc-proxy: ${hint})`, context);
  },
};

const reducePayloadRule: ErrorRule = {
  name: "payload limit",
  description:
    "Converts an error for too many bytes or images to a 413. If the request has no image or document, converts an error for too many bytes to a context window overflow.",
  rationale: "Claude Code then omits some media, or compacts. Otherwise every later turn also fails.",
  apply: (category, { status, message }, context) => {
    if (category?.kind !== "byte limit" && category?.kind !== "image limit") return undefined;
    if (context.request?.hasMedia) return status === 413 ? undefined : buildErrorEdit(413, message, context);
    return category.kind === "byte limit" && context.request?.hasMessages
      ? buildOverflowEdit(message, context)
      : undefined;
  },
};

const retryFullCacheRule: ErrorRule = {
  name: "full cache",
  description: "Converts a local server's error for a full KV cache to a 500, if it has a lower status.",
  rationale: "Parallel requests share that cache, so a retry succeeds and compaction would discard history needlessly.",
  apply: (category, { status, message }, context) =>
    category?.kind === "cache full" && status < 500 ? buildErrorEdit(500, message, context) : undefined,
};

const RETRY_AFTER_HEADER = ["retry-after", "10"] as const;

const normalizeRateLimitRule: ErrorRule = {
  name: "rate limit",
  description:
    "Converts a rate limit error with status 200, 402 or 403 to a 429 with `retry-after: 10`. Also adds that header to a 429 with a provider's rate limit code, such as GLM's `1302`.",
  rationale:
    "Claude Code would fail without a retry, or attribute the error to the proxy. Immediate retries hit the same limit.",
  apply: (category, upstreamError, context) => {
    if (category?.kind !== "rate limit") return undefined;
    if (upstreamError.status !== 429)
      return { ...buildErrorEdit(429, upstreamError.message, context), header: RETRY_AFTER_HEADER };
    return hasErrorCode(upstreamError, context.backend.provider.errorCodes?.rateLimit)
      ? { header: RETRY_AFTER_HEADER }
      : undefined;
  },
};

const formatResetTime = (reset: QuotaReset | undefined): string =>
  reset && "inMs" in reset && reset.inMs >= 60_000 ? ` It resets in ${formatDuration(reset.inMs)}.` : "";

const reportExhaustedQuotaRule: ErrorRule = {
  name: "spent quota",
  description:
    "Converts an error for an exhausted quota or balance to a 402 that names the backend, the reset time if known, and `/model`. The `x-proxy-spent` and `retry-after` headers carry the backend and the reset time.",
  rationale: "Claude Code would retry for three minutes, and report that the cause is not your usage limit.",
  apply: (category, upstreamError, context) => {
    if (category?.kind !== "quota exhausted") return undefined;
    const { id, name } = context.backend.provider;
    const message = `cc-proxy: ${name} quota exhausted or balance insufficient.${formatResetTime(category.reset)} To continue, select another model with /model. Error from ${name}: ${upstreamError.message}`;
    const retryAfterHeader = category.reset ? ["retry-after", formatRetryAfter(category.reset)] : [];
    return {
      ...buildErrorEdit(402, context.isEdited ? upstreamError.message : message, context),
      header: [...NO_RETRY_HEADER, QUOTA_EXHAUSTED_HEADER, id, ...retryAfterHeader],
    };
  },
};

const reportRejectedKeyRule: ErrorRule = {
  name: "rejected key",
  description:
    "Converts a 401 to a 403 that includes the provider's message and names the API key's variable, or the plan if that is the cause.",
  rationale: "On a 401, Claude Code prompts for `/login`, which applies to the Anthropic account.",
  apply: (category, { message }, context) => {
    if (category?.kind !== "rejected key" && category?.kind !== "outside plan") return undefined;
    const { provider } = context.backend;
    const { name } = provider;
    const cause =
      category.kind === "outside plan"
        ? `Your ${name} plan does not include this model. Select another model with /model.`
        : `${name} rejected the API key. ${formatKeyHint(provider)}`;
    return buildErrorEdit(403, `cc-proxy: ${cause} Error from ${name}: ${message}`, context);
  },
};

const reportRejectedCapabilityRule: ErrorRule = {
  name: "refused setting",
  description: `Converts an error for unsupported media or an unsupported parameter to a 400 with \`capability_rejected:\` and one of ${CAPABILITIES.map((token) => `\`${token}\``).join(", ")}.`,
  rationale: "Claude Code then retries without that capability. Otherwise every later turn also fails.",
  apply: (category, { message }, context) =>
    category?.kind === "unsupported"
      ? buildErrorEdit(400, `${message} (capability_rejected: ${category.capability})`, context)
      : undefined,
};

const disableFilteredRetryRule: ErrorRule = {
  name: "content filter",
  description:
    "Adds `x-should-retry: false` to a content filter's 5xx. In a 200 response or a stream, also sets the error's type to `invalid_request_error`.",
  rationale: "The error is permanent. Claude Code would retry for three minutes, and hide the reason.",
  apply: (category, { status, message }, context) => {
    if (category?.kind !== "filtered") return undefined;
    // Claude Code sends a request four times after status 400, regardless of the header.
    return {
      ...(status === 200 && { ...buildErrorEdit(400, message, context), status: 500 }),
      header: NO_RETRY_HEADER,
    };
  },
};

const appendParamReasonRule: ErrorRule = {
  name: "hidden reason",
  description: "If the `param` field of a 400 contains a sentence, appends it to the error message.",
  rationale: "MiMo returns the reason in `param`, and Claude Code would show only `Param Incorrect`.",
  apply: (_, { status, message, hasReasonInParam }, context) =>
    status === 400 && hasReasonInParam ? buildErrorEdit(400, message, context) : undefined,
};

/** In order of precedence: only the first rule that returns an edit is applied. */
export const ERROR_RULES = [
  normalizeOverflowRule,
  reduceMaxTokensRule,
  reducePayloadRule,
  retryFullCacheRule,
  reportExhaustedQuotaRule,
  reportRejectedKeyRule,
  normalizeRateLimitRule,
  reportRejectedCapabilityRule,
  disableFilteredRetryRule,
  appendParamReasonRule,
];

/** Applies `ERROR_RULES` to an error response, an error body with status 200, or an error event in a stream. */
export const editUpstreamError = (
  error: Omit<UpstreamErrorResponse, "maxTokens">,
  context: ResponseContext,
): NamedEdit | undefined => {
  const upstreamError = { ...error, maxTokens: context.request?.maxTokens };
  const { backend, limits, isEdited } = context;
  limits?.onError();
  // Inside a stream, only the error's `type` identifies a 402 from an upstream cc-proxy.
  const isQuotaExhausted = limits?.headerExhaustion !== undefined || (isEdited && error.type === ERROR_TYPES[402]);
  if (isEdited && !isQuotaExhausted) return undefined;
  const category: ErrorCategory | undefined = isQuotaExhausted
    ? { kind: "quota exhausted", reset: limits?.headerExhaustion?.reset }
    : classifyError(upstreamError, backend.provider.errorCodes);
  if (category?.kind === "quota exhausted") limits?.onQuotaExhausted(category.reset, error.message);
  for (const rule of ERROR_RULES) {
    const edit = rule.apply(category, upstreamError, context);
    if (edit) return { ...edit, rule: rule.name };
  }
  return undefined;
};
