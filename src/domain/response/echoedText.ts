// Masks the parts of an upstream error message that may be copied from the request: quotations, tool names, identifiers,
// paths and URLs. The request body is released before the response arrives, so they are recognized by their syntax.

import { combinePatterns } from "../text.ts";

/** Replaces each masked span. */
export const MASK = "…";

// The API's own terms. An error pattern can match a quoted word or an identifier only if it is listed here.
const API_TERMS = combinePatterns(
  /max_?(completion|new|output|total|input|prompt)?_?tokens|max_(seq|model)_len|n_ctx|n_keep|inputs/,
  /(input|prompt|total|budget|messages)_(tokens?|length)|(model_)?context_(length|window|size|limit)(_exceeded)?/,
  /text|document|image(_url)?|vision|multi-?modal|(text|thinking)-only|content-length|new_sensitive/,
  /(enable_)?thinking(\.type)?(\.disabled)?|disabled|specified|tool_(choice|result|use)|reasoning_effort|response_format/,
  /ContextWindowExceededError|PayloadTooLargeError|RateLimitError|rate_limit_(error|exceeded)|rate-limit(ed)?|in-flight/,
  /(free-models-|tokens-|requests-)?per-(min(ute)?|second|day)|(\d{0,9}|tokens?|req(uests?)?)\/(min(ute)?|sec(ond)?)/,
  /\d{1,3}-(hour|day|week)|weekly\/monthly|token-plan|input\/output|\d{0,9}[KMG]iB/,
  /\d[\d./dhmstz-]{0,40}/, // Numbers, durations and dates
);
const API_TERM_PATTERN = new RegExp(
  `^((request|body|parameters?|generation_?config|thinking|litellm)\\.)?(${API_TERMS.source})$`,
  "i",
);

// After a key such as "message", a quotation is a nested upstream error. An unterminated one extends to the end.
const QUOTATION_PATTERN =
  /(["'](?:message|msg|error|detail|raw)["']\s*:\s*)?(?<![\w\])])("(?:[^"\\]|\\.)*(?:"|\\?$)|'(?:[^'\\]|\\.|'(?=\w))*(?:'|\\?$)|`[^`]*`|“[^”]*”?|‘[^’]*’?|「[^」]*」?)/gs;
const MAX_NESTING_DEPTH = 3;

const TOOL_NAME_PATTERN = /\b((?:tool|function)(?: name)?:? ["'`]?)[\w.-]*\w/gi;
const URL_PATTERN = /\b[a-z]{2,10}:\/\/[^\s"'`，。]+/gi;
const TOKEN_PATTERN = /[^\s"'`()[\]{}<>,;:=，。：；、（）]+/g;
const PATH_PATTERN = /^[\\/].|[\w.~][\\/]|[\\/]\w/;
const WORD_PATTERN = /\w+(?:[.-]{1,2}\w+)*/g;
const IDENTIFIER_PATTERN = /[_.-]|[a-z][A-Z]/;

const maskQuotations = (text: string, depth = 0): string =>
  text.replace(QUOTATION_PATTERN, (match, key: string | undefined, quotation: string) => {
    const content = quotation.slice(1).replace(/["'`”’」]$/, "");
    if (key === undefined || depth === MAX_NESTING_DEPTH) return API_TERM_PATTERN.test(content) ? match : `"${MASK}"`;
    const nestedMessage = content.replace(/\\(["'\\n])/g, (_, character) => (character === "n" ? "\n" : character));
    return `"${MASK}": "${maskQuotations(nestedMessage, depth + 1)}"`;
  });

const maskToken = (token: string): string => {
  if (PATH_PATTERN.test(token)) return API_TERM_PATTERN.test(token.replace(/\.$/, "")) ? token : MASK;
  return token.replace(WORD_PATTERN, (word) =>
    IDENTIFIER_PATTERN.test(word) && !API_TERM_PATTERN.test(word) ? MASK : word,
  );
};

/** Returns `message` with `MASK` in place of each span that may echo the request. */
export const maskEchoedText = (message: string): string =>
  maskQuotations(message)
    .replace(URL_PATTERN, MASK)
    .replace(TOKEN_PATTERN, maskToken)
    .replace(TOOL_NAME_PATTERN, `$1${MASK}`);
