// Parses size errors. The token counts determine whether the prompt or only the requested output is too large.

import { combinePatterns } from "../text.ts";

export const OVERFLOW_STOP_REASON = "model_context_window_exceeded";

export type SizeErrorCategory =
  | {
      readonly kind: "overflow";
      readonly tokenCounts?: { readonly usedTokens: number; readonly contextWindow: number };
    }
  /**
   * The prompt may fit, but not together with the output. `countPromptTokens` is `undefined` if the server did not count it.
   */
  | {
      readonly kind: "output overflow";
      readonly promptTokens: number | undefined;
      readonly outputTokens: number;
      readonly contextWindow: number;
    }
  | { readonly kind: "output limit"; readonly limit: number | undefined };

const OVERFLOW_PATTERN = combinePatterns(
  /\b(prompt|input|context|conversation|messages)( tokens?| length| size| text| content)? (is |are |was )?too (long|large)/,
  /(exceed\w{0,3}|(longer|greater|larger|more) than|beyond|over) (\S+ ){0,5}(context[ _](length|window|size|limit)|max_(seq|model)_len|(sequence|model|input|prompt) length|input (tokens?|limit))/,
  /context[ _]?(length|window|size|limit)?[ _](\w{1,30} ){0,2}(exceed|overflow|is full)/,
  /\b(prompt|input|total)[ _](tokens?|length|token count)\b.{0,40}(exceed|must be less than|(greater|longer) than)/,
  /\b(prompt|input) exceeds (the )?max(imum)? (length|tokens)|exceeded model token limit|too many (input|prompt) tokens/,
  /max(imum)? (context|prompt|input) (length|tokens|characters) (is|of) |range of (input|prompt) length should be/,
  /reduce the length of the (messages|input|prompt)|tokens to keep from the initial|trying to keep the first \d+ tokens/,
  /n_keep: \d+ ?>= ?n_ctx|tokens \+ `?max_new_tokens|(less than or equal to|<=) max_(seq|model)_len/,
  /up to \d+K context|total message size \d+ exceeds limit/, // Kimi's subscription
  /(prompt|输入|上下文) ?(长度|内容|tokens?)?.{0,6}(超长|过长|超[出过限])/,
);
// Limits other than the context window: out-of-memory errors, which also suggest a smaller context, and field or image
// sizes.
const UNRELATED_LIMIT_PATTERN =
  /memory|\b(oom|v?ram)\b|string too long|\bpixels?\b|\bimage (size|file|exceeds|is too)|\d ?[KM]i?B\b|图片/i;

const CONTEXT_WINDOW_PATTERN = combinePatterns(
  /exceed context limit: \d+ \+ \d+ > (\d+)|tokens > (\d+)|max_new_tokens` must be <= (\d+)/,
  /(?:context (?:length|window|size|limit)|(?:max(?:imum)? (?:prompt|input)|allowed|model) length|token limit|n_ctx|max_(?:seq|model)_len|configured limit|limit is|tokens allowed|max input tokens)(?: is| of| only| limit|[ :=(])*(\d+)\b/,
);
const TOTAL_TOKENS_PATTERN = combinePatterns(/requested:? (?:about |a total of )?(\d+)\b(?! output)/);
// A sum that includes the request's `max_tokens`, which the message does not state.
const COMBINED_TOKENS_PATTERN = combinePatterns(
  /(?:max_total_tokens|(?:input|prompt) (?:and|plus|\+) (?:max(?:imum)? )?(?:output|completion) tokens) \((\d+)\)/,
);
const PROMPT_TOKENS_PATTERN = combinePatterns(
  /(?:prompt|input)[ _](?:length|tokens) \((\d+)\)(?:,| and| plus| \+)/,
  /exceed context limit: (\d+)|too long: (\d+)|n_keep: (\d+)|(?:resulted in|request contains|current length is|got=) ?(\d+)/,
  /(?<!(?:at least|bound for) )\b(\d+) `?(?:inputs?|prompt)`? tokens/,
  /(?:request|prompt|input|input length|token count|[ _]tokens) \((\d+)(?: tokens)?\) (?:exceed|is longer|must)/,
);
const OUTPUT_TOKENS_PATTERN = combinePatterns(
  /exceed context limit: \d+ \+ (\d+)|is too large: (\d+)|requested (\d+) output tokens|\b(\d+) `max_new_tokens/,
  /\b(\d+) (?:tokens )?(?:in|for) the (?:completion|output)/,
  /(?:and|plus|\+) max_(?:new_|completion_|output_)?tokens \((\d+)\)/,
);
// vLLM stops counting at the first token over the limit, so its "at least" count is not the prompt's size.
const UNCOUNTED_PROMPT_PATTERN = /contains (at least \d+ input tokens|\d+ characters)/i;

const OUTPUT_PARAMETER_PATTERN = /max[_ ]?(completion|new|output)?[_ ]?tokens|(output|completion) tokens/i;
const UPPER_BOUND_PATTERN =
  /exceed|too (large|high|big)|at most|\bmaximum\b|range|between|less than|(not|n't) be (greater|larger|more)|above|<=|> ?\d|范围|超[过出]|大于/i;
const OTHER_BOUND_PATTERN =
  /budget|at least|minimum|\b(input|prompt|messages)[ _](tokens|length)|context[ _](length|window|size|limit)\b.{0,20}\d/i;
const EXCLUSIVE_BOUND_PATTERN = /\(exclusive\)|less than(?! or equal| the context)/i;
// Matches a number that is not part of a name or an id. `TRAILING_CODE_PATTERN` excludes MiniMax's error code.
const TOKEN_COUNT_PATTERN = /(?<![\w.-])[1-9]\d{3,6}(?![\w-]|\.\d)/g;
const TRAILING_CODE_PATTERN = / \(2013\)$/;

/** Returns the first non-empty capture group of `pattern` in `text` as a number. */
const extractNumber = (text: string, pattern: RegExp): number | undefined => {
  const digits = pattern.exec(text)?.slice(1).find(Boolean);
  return digits === undefined ? undefined : Number(digits);
};

const parseOutputLimit = (message: string, maxTokens: number | undefined): SizeErrorCategory | undefined => {
  const [firstLine = ""] = message.split("\n");
  const counts = (firstLine.replace(TRAILING_CODE_PATTERN, "").match(TOKEN_COUNT_PATTERN) ?? []).map(Number);
  const requestedTokens = maxTokens ?? (new Set(counts).size > 1 ? Math.max(...counts) : Number.POSITIVE_INFINITY);
  const candidateLimits = counts.filter((count) => count < requestedTokens);
  if (candidateLimits.length === 0) return { kind: "output limit", limit: undefined };
  return {
    kind: "output limit",
    limit: Math.max(...candidateLimits) - (EXCLUSIVE_BOUND_PATTERN.test(firstLine) ? 1 : 0),
  };
};

export const isOverflowMessage = (message: string): boolean => OVERFLOW_PATTERN.test(message);

export const classifySizeError = (message: string, maxTokens: number | undefined): SizeErrorCategory | undefined => {
  if (UNRELATED_LIMIT_PATTERN.test(message)) return undefined;
  const contextWindow = extractNumber(message, CONTEXT_WINDOW_PATTERN);
  const combinedTokens = extractNumber(message, COMBINED_TOKENS_PATTERN);
  const totalTokens = combinedTokens ?? extractNumber(message, TOTAL_TOKENS_PATTERN);
  const includesMaxTokens = combinedTokens !== undefined && combinedTokens > (maxTokens ?? 0);
  const outputTokens = includesMaxTokens ? maxTokens : extractNumber(message, OUTPUT_TOKENS_PATTERN);
  const promptTokens =
    totalTokens !== undefined && outputTokens !== undefined
      ? totalTokens - outputTokens
      : extractNumber(message, PROMPT_TOKENS_PATTERN);
  const isOverflow = isOverflowMessage(message);
  if (isOverflow && contextWindow && outputTokens) {
    const mayPromptFit =
      promptTokens === undefined ? UNCOUNTED_PROMPT_PATTERN.test(message) : promptTokens < contextWindow;
    if (mayPromptFit) return { kind: "output overflow", promptTokens, outputTokens, contextWindow };
  }
  const mentionsOutputLimit = OUTPUT_PARAMETER_PATTERN.test(message) && UPPER_BOUND_PATTERN.test(message);
  const mentionsPrompt = /\b(prompt|input|inputs|messages?|total)\b(?! validation)|输入/i.test(message);
  if (mentionsOutputLimit && (isOverflow ? !mentionsPrompt : !OTHER_BOUND_PATTERN.test(message)))
    return parseOutputLimit(message, maxTokens);
  if (!isOverflow) return undefined;
  const usedTokens = totalTokens ?? promptTokens;
  return usedTokens && contextWindow && usedTokens > contextWindow
    ? { kind: "overflow", tokenCounts: { usedTokens, contextWindow } }
    : { kind: "overflow" };
};
