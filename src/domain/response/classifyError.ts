// Classifies an upstream error. One classifier serves all backends, because resellers and local servers relay the
// errors of any upstream. An ambiguous error gets no category: a false overflow discards history, and a false quota
// exhaustion moves sessions to another provider.

import { combinePatterns } from "../text.ts";
import type { Capability } from "./capabilities.ts";
import { findRejectedCapability } from "./capabilities.ts";
import { maskEchoedText } from "./echoedText.ts";
import { classifyPayloadError, type PayloadErrorCategory } from "./payloadErrors.ts";
import { isQuotaExhaustedError, SHORT_TERM_LIMIT_PATTERN } from "./quotaErrors.ts";
import type { QuotaReset } from "./quotaReset.ts";
import { parseQuotaReset } from "./quotaReset.ts";
import type { SizeErrorCategory } from "./sizeErrors.ts";
import { classifySizeError } from "./sizeErrors.ts";
import type { UpstreamErrorBody } from "./upstreamError.ts";

export type ErrorCategory =
  | SizeErrorCategory
  | PayloadErrorCategory
  | { readonly kind: "quota exhausted"; readonly reset?: QuotaReset | undefined }
  | { readonly kind: "rate limit" }
  | { readonly kind: "unsupported"; readonly capability: Capability }
  | { readonly kind: "rejected key" | "outside plan" | "filtered" | "cache full" };

/** Provider-specific error codes, by category. They do not apply to other providers. */
export interface ErrorCodes {
  readonly quotaExhausted?: ReadonlyArray<string>;
  readonly rateLimit?: ReadonlyArray<string>;
  /** Whether the provider ends each message with its code in parentheses. */
  readonly isAppendedToMessage?: boolean;
}

export interface UpstreamErrorResponse extends UpstreamErrorBody {
  readonly status: number;
  readonly retryAfter?: string | undefined;
  /** The `max_tokens` of the rejected request. */
  readonly maxTokens?: number | undefined;
}

const TRANSIENT_ERROR_PATTERN = combinePatterns(
  /rate ?limit|too many requests|throttl|overloaded|(is|are|currently|too|server|service) busy|slow down|限流|繁忙|负载/,
  /verify.{0,20} membership/, // Kimi Code, as a 402
);

// Alibaba uses the same code for its per-minute rate limit as OpenAI uses for an exhausted balance.
const ALIBABA_RATE_LIMIT_PATTERN = /(aliyun|alibabacloud)\.com\/\S{0,20}model-studio\/|increase your quota limit/i;

// llama.cpp aborts all parallel requests when their shared KV cache fills. Its error for a long prompt has token counts.
const CACHE_FULL_PATTERN = combinePatterns(
  /context size has been exceeded(?![^\n]{0,40}\d tokens)|kv cache is full|(space|slot) in the kv cache|find a kv slot/,
);
const CONTENT_FILTER_PATTERN = combinePatterns(
  /sensitive.{0,200}\(102[67]\)|(in|out)put new_sensitive|data inspection failed/,
  /(inappropriate|unsafe|sensitive|prohibited) content|considered high risk|content exists risk|敏感(内容|信息|词)/,
  /(blocked|filtered|flagged|rejected|violat)[^.\n]{0,60}(content (filter|policy|management|moderation)|safety (system|filter))/,
  /content policy violation|^content filter(ed)?$/,
);

// Not in GLM's `errorCodes`, because resellers of GLM relay this code too.
const GLM_OVERFLOW_CODE = "1261";

const MAX_IDENTIFIER_LENGTH = 100;

/**
 * Splits an `identifier` such as `AccountQuotaExceeded` or `insufficient_quota` into words, for the message patterns.
 */
const splitIdentifier = (identifier = ""): string =>
  identifier.slice(0, MAX_IDENTIFIER_LENGTH).replace(/(?<=[a-z])(?=[A-Z])|[_.]/g, " ");

export const hasErrorCode = ({ code = "" }: UpstreamErrorBody, codes: ReadonlyArray<string> = []): boolean =>
  codes.includes(code);

const hasQuotaCode = (error: UpstreamErrorBody, { quotaExhausted = [], isAppendedToMessage }: ErrorCodes): boolean =>
  hasErrorCode(error, quotaExhausted) ||
  quotaExhausted.some((code) => isAppendedToMessage && error.message.endsWith(`(${code})`));

/** Decides by the provider's documented `codes`, then by the status, then by phrases that the request cannot supply. */
export const classifyError = (error: UpstreamErrorResponse, codes: ErrorCodes = {}): ErrorCategory | undefined => {
  const { code, type, message, retryAfter, maxTokens } = error;
  const maskedMessage = maskEchoedText(message).replace(/(?<=\d),(?=\d{3}\b)/g, "");
  const quotaExhausted: ErrorCategory = { kind: "quota exhausted", reset: parseQuotaReset(maskedMessage, retryAfter) };
  if (hasQuotaCode(error, codes)) return quotaExhausted;

  // With status 200, some providers return the real status in the error's `code`.
  const status = error.status === 200 && /^[45]\d\d$/.test(code ?? "") ? Number(code) : error.status;
  const codeWords = `${splitIdentifier(code)}\n${splitIdentifier(type)}`;
  const text = `${maskedMessage}\n${codeWords}`;
  const sizeError = code === GLM_OVERFLOW_CODE ? ({ kind: "overflow" } as const) : classifySizeError(text, maxTokens);
  // Qwen uses its rate limit code for an exhausted plan too, so only the message can distinguish them.
  const isRateLimitCode = hasErrorCode(error, codes.rateLimit);
  const ignoresCode = isRateLimitCode || ALIBABA_RATE_LIMIT_PATTERN.test(message);
  // A plan can also limit the size of one request.
  const isSizeRejection = sizeError !== undefined && status !== 429;
  if (
    !isSizeRejection &&
    isQuotaExhaustedError({ status, maskedMessage, codeWords: ignoresCode ? "" : codeWords, retryAfter })
  )
    return quotaExhausted;
  if (status === 429 || isRateLimitCode) return { kind: "rate limit" };
  if (SHORT_TERM_LIMIT_PATTERN.test(text) || TRANSIENT_ERROR_PATTERN.test(text)) {
    // A request larger than the per-minute limit never succeeds on retry, and a 400 may only mention a parameter.
    const isRetryable = [200, 402, 403].includes(status) && !/too large/i.test(maskedMessage);
    if (isRetryable) return { kind: "rate limit" };
    if (status !== 401) return undefined;
  }
  if (status === 402) return quotaExhausted;

  if (CACHE_FULL_PATTERN.test(text)) return { kind: "cache full" };
  if (sizeError) return sizeError;
  if (status === 401)
    return {
      kind: /not have access to|model.{0,40} (not exist|not supported)/i.test(maskedMessage)
        ? "outside plan"
        : "rejected key",
    };
  const capability = findRejectedCapability(maskedMessage);
  if (capability) return { kind: "unsupported", capability };
  // Claude Code does not retry a 4xx with backoff, so a content filter's 4xx needs no category.
  const isFiltered =
    (error.status === 200 || status >= 500) && text.split("\n").some((line) => CONTENT_FILTER_PATTERN.test(line));
  return isFiltered ? { kind: "filtered" } : classifyPayloadError(text);
};
