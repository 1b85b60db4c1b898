import { escapeControlCharacters, formatDuration, takePrefix } from "../text.ts";
import { type CachedQuota, isQuotaCacheFresh } from "./cache.ts";
import { getCurrentLimits, isLimitExhausted, type Money, type QuotaStatus, type UsageLimit } from "./status.ts";

const MAX_CURRENCY_LENGTH = 12;
const CURRENCY_SYMBOLS = new Map([
  ["USD", "$"],
  ["CNY", "¥"],
]);

const applyAnsiStyle = (code: string, text: string): string => `\x1b[${code}m${text}\x1b[0m`;
export const formatAlert = (text: string): string => applyAnsiStyle("1;31", text);

const colorByUsage = (percent: number | undefined, text: string): string =>
  percent === undefined ? text : applyAnsiStyle(percent >= 85 ? "31" : percent >= 60 ? "33" : "32", text);

/** `currency` is untrusted: it comes from the provider's response. */
const formatCurrency = (currency: string): string =>
  CURRENCY_SYMBOLS.get(currency) ?? `${escapeControlCharacters(takePrefix(currency, MAX_CURRENCY_LENGTH))} `;

const formatMoney = ({ amount, currency }: Money): string =>
  `${amount < 0 ? "-" : ""}${formatCurrency(currency)}${Math.abs(amount).toFixed(2)}`;

/** Rounds to at most 99% unless `limit` is exhausted. */
const formatUsedPercent = (limit: UsageLimit): string =>
  `${isLimitExhausted(limit) ? 100 : Math.min(99, Math.round(limit.usedPercent))}%`;

/** Formats one statusline segment. `suffix` is appended to the value. */
export const formatQuotaSegment = (label: string, quota: QuotaStatus, now: number, suffix = ""): string => {
  if (quota.kind === "spending") return `${label}:${formatMoney(quota)} used${suffix}`;
  if (quota.kind === "balance")
    return `${label}:${colorByUsage(quota.amount <= 0 ? 100 : quota.usedPercent, formatMoney(quota) + suffix)}`;
  const [limit] = getCurrentLimits(quota.windows, now);
  if (limit === undefined) return `${label}:--`;
  const value =
    isLimitExhausted(limit) && limit.resetsAt ? `⏱${formatDuration(limit.resetsAt - now)}` : formatUsedPercent(limit);
  return `${label} ${limit.name}:${colorByUsage(limit.usedPercent, value + suffix)}`;
};

export const formatCachedQuotaSegment = (label: string, cache: CachedQuota, now: number): string => {
  const hasClockSkew = cache.reading.kind === "window" && cache.clockSkewMs !== undefined;
  return formatQuotaSegment(
    label,
    cache.reading,
    now,
    (isQuotaCacheFresh(cache, now) ? "" : "!") + (hasClockSkew ? "?" : ""),
  );
};

/** Formats `quota` for `cc-proxy status`, with one line per limit so that it fits a narrow terminal. */
export const formatQuotaLines = (quota: QuotaStatus, now: number): string[] => {
  if (quota.kind === "spending") return [`${formatMoney(quota)} used this month, no cap`];
  if (quota.kind === "balance") return [`${formatMoney(quota)} remaining`];
  return getCurrentLimits(quota.windows, now).map((limit) => {
    const reset = limit.resetsAt ? `, resets in ${formatDuration(limit.resetsAt - now)}` : "";
    return `${limit.name}: ${formatUsedPercent(limit)} used${reset}`;
  });
};

/**
 * Builds the quota object of `status --json`. The top-level `usedPercent` and `resetsAt` are those of the most
 * restrictive limit.
 */
export const buildQuotaReport = ({ reading: quota, readAt, clockSkewMs }: CachedQuota, now: number): object => {
  if (quota.kind !== "window") return { ...quota, readAt, clockSkewMs };
  const windows = getCurrentLimits(quota.windows, now);
  const [bindingLimit] = windows;
  return {
    ...quota,
    windows,
    usedPercent: bindingLimit?.usedPercent,
    resetsAt: bindingLimit?.resetsAt,
    readAt,
    clockSkewMs,
  };
};
