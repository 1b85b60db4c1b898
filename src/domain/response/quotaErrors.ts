// Recognizes an exhausted quota or balance. A false match moves sessions to another provider, so the status limits which
// text is read, and only a complete phrase counts. Every repetition is bounded or anchored, so matching takes linear time.

import { combinePatterns } from "../text.ts";
import { MASK } from "./echoedText.ts";
import { parseQuotaReset } from "./quotaReset.ts";

const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;

export const SHORT_TERM_LIMIT_PATTERN = combinePatterns(
  /\bper[ -]?(min|sec)|\/ ?(min|sec)|\b([ito]{0,2}tpm|rpm|[qrt]ps|qpm)\b/,
  /concurren|parallel request|simultaneous|in-flight|burst|too (quickly|fast|frequent)|request (rate|frequency)/,
  /并发|频率|频繁|每分钟|每秒/,
);

/** Returns a pattern for up to `maxCount` words of one clause, none of which is a negation or a condition. */
const buildGap = (maxCount: number): string =>
  String.raw`(?:(?!(?:not|if|when|once) )[^\s,;:!?]{0,30}[^\s,;:!?.] ){0,${maxCount}}`;

const PERIOD = String.raw`(?:hour(?:ly)?|\d{1,3}h|day|daily|today's|week(?:ly)?|month(?:ly)?)`;
const METRIC = "(?:usage|tokens?|requests?|messages?|rate|cost|allocated|included|free|api|quota)";
const LONG_TERM_LIMIT = `(?:${PERIOD}(?: ${METRIC}){0,3}|usage|plan|subscription|credit|spend(?:ing)?|billing(?: hard)?) (?:limit|quota|cap|allowance)s?`;
const BALANCE = "(?:balance|credits?|funds)";
const BALANCE_MODIFIERS = "(?:(?:account|user|wallet|available|remaining|paid|prepaid|api|ai|usage|token|free) ){0,2}";

const ENGLISH_PHRASES = [
  `(?:insufficient|not enough|out of|no remaining|negative|overdue) ${BALANCE_MODIFIERS}${BALANCE}`,
  `${BALANCE} ${buildGap(3)}(?:insufficient|too low|not enough|exhausted|depleted|used up|run out)`,
  `(?:used (?:all|up)|depleted|exhausted|exceeded) ${buildGap(3)}credits`,
  "(?:account|bill|payment) (?:is |has been )?(?:overdue|in arrears)|arrearage",
  `budget (?:has been |is )?exceeded|exceeded ${buildGap(1)}budget`,
  "(?:plan|subscription|trial) (?:has |is )?expired",
  `(?:quota|allowance|free tier) ${buildGap(5)}(?:exhausted|used up|depleted)`,
  `(?:exhausted|used up|out of) ${buildGap(3)}quota`,
  `(?:reached|exceeded|hit) ${buildGap(4)}${LONG_TERM_LIMIT}`,
  `${LONG_TERM_LIMIT} ${buildGap(4)}(?:reached|exceeded|exhausted)`,
  `(?:limit|quota) (?:reached|exceeded)[^.\\n]{0,100}\\bper[ -](?:hour|day|week|month)`,
  `free ${buildGap(1)}quota exceeded|insufficient (?:user )?quota`,
  "exceeded (?:your )?current (?:token quota|quota error)",
];
const QUOTA_EXHAUSTED_PATTERN = combinePatterns(
  new RegExp(String.raw`\b(?:${ENGLISH_PHRASES.join("|")})\b`),
  /余额不足|余额已?[用耗]|欠费|套餐已[到过]期|(额度|配额|限额)已?(不足|[用耗][尽完])|(用量|使用)上限/,
  /(达到?|超[出过])[^，。]{0,8}(小时|[每本今当][日天周月])[^，。]{0,8}(额度|限额|配额|上限)/,
  /(小时|[每本今当][日天周月])[^，。]{0,12}(已达|超[出过])[^，。]{0,4}(额度|限额|配额|上限)/,
);
// Counts only in a 429 whose reset is at least an hour away. Azure reports a 24-hour delay for a "rate limit" that
// one large request exceeds.
const LIMIT_REACHED_PATTERN = new RegExp(
  String.raw`\b(?:(?<!rate )(?:limit|quota) ${buildGap(2)}(?:reached|exceeded)|(?:reached|exceeded|exhausted|hit) ${buildGap(3)}(?<!rate )(?:limit|quota|capacity))\b`,
  "i",
);
const LONG_TERM_SUBJECT_PATTERN = new RegExp(
  String.raw`\b(?:${BALANCE}|${PERIOD}|budget|spend(?:ing)?|overdue|arrears|arrearage|expired)\b|余额|欠费|套餐|小时|[每本今当][日天周月]`,
  "i",
);
// Limits on a server's resources or on one request.
const UNRELATED_LIMIT_PATTERN =
  /\b(disk|storage|memory|cpu|gpu|context (length|window|size|limit)|(thinking|reasoning|context|retry|time) budget|per request)\b/i;

// The prefix with which a gateway relays an error, such as `Error code: 400 - {"…": {"…": "`.
const GATEWAY_PREFIX_PATTERN =
  /^(?:[^\p{L}]|provider \(\w{1,30}\)|(?:api|error|code|status|http|upstream|provider|request|failed|returned|from|forbidden)\b)*/iu;
// Unquoted request text can follow a delimiter, or a word that refers to a part of the request.
const ECHO_START_PATTERN = combinePatterns(
  /[:=："[{<\n]|参数|非法|无效|敏感|文件|工具|内容|输入/,
  /\b(invalid|unexpected|unknown|unsupported|unrecognized|malformed|flagged|parse|got|received|near|found)\b/,
  /\b(tool|function|file|path|directory|prompt|content|input|text|value|field|parameter|schema)s?\b/,
);

/** Returns the start of `maskedMessage`, up to the first point at which it could echo the request. */
const extractLeadingStatement = (maskedMessage: string): string =>
  maskedMessage.replace(GATEWAY_PREFIX_PATTERN, "").split(ECHO_START_PATTERN, 1)[0] ?? "";

/** Returns the part of `maskedMessage` that can report a quota, or `undefined` if `status` excludes a quota error. */
const selectQuotaText = (status: number, maskedMessage: string): string | undefined => {
  // These statuses concern the account and not the request's content.
  if (status === 402 || status === 429) return maskedMessage;
  if (status === 401 || status === 403) return extractLeadingStatement(maskedMessage);
  // A mask in a validation error may be the start of a path with spaces.
  return [200, 400, 500].includes(status) ? extractLeadingStatement(maskedMessage).split(MASK, 1)[0] : undefined;
};

const getResetDelayMs = (message: string, retryAfter?: string): number | undefined => {
  const reset = parseQuotaReset(message, retryAfter);
  return reset && "inMs" in reset ? reset.inMs : undefined;
};

interface QuotaEvidence {
  readonly status: number;
  /** The result of `maskEchoedText`. */
  readonly maskedMessage: string;
  /** The words of the error's `code` and `type`. */
  readonly codeWords: string;
  readonly retryAfter: string | undefined;
}

export const isQuotaExhaustedError = ({ status, maskedMessage, codeWords, retryAfter }: QuotaEvidence): boolean => {
  const quotaText = selectQuotaText(status, maskedMessage);
  if (quotaText === undefined || SHORT_TERM_LIMIT_PATTERN.test(`${maskedMessage}\n${codeWords}`)) return false;
  if (UNRELATED_LIMIT_PATTERN.test(quotaText) || (getResetDelayMs(maskedMessage) ?? HOUR_MS) < MINUTE_MS) return false;
  const text = `${quotaText}\n${codeWords}`;
  const delayMs = getResetDelayMs(maskedMessage, retryAfter);
  if (!QUOTA_EXHAUSTED_PATTERN.test(text))
    return status === 429 && (delayMs ?? 0) >= HOUR_MS && LIMIT_REACHED_PATTERN.test(text);
  // A short `retry-after` indicates a rate limit, unless a gateway added it to an error about a balance or a long period.
  return (delayMs ?? HOUR_MS) > MINUTE_MS || LONG_TERM_SUBJECT_PATTERN.test(text);
};
