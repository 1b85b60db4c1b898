import { escapeControlCharacters } from "../text.ts";
import { type BillingType, roundDollars } from "../usage/prices.ts";
import { countPromptTokens, TOKEN_FIELDS, type TokenCounts } from "../usage/tokens.ts";
import type { ProbeOutcome } from "./result.ts";

export interface BilledTokens extends TokenCounts {
  readonly billing?: BillingType;
  readonly cost_usd?: number;
}

/** One element of `results` in `cc-proxy probe --json`. */
export interface CheckResult extends ProbeOutcome, BilledTokens {
  readonly backend?: string;
  readonly model: string;
  readonly check: string;
  readonly latency_ms?: number;
}

const BILLING_LABELS: Partial<Record<BillingType, string>> = {
  local: "no charge (local)",
  plan: "plan quota",
  unpriced: "metered, price unknown",
  unknown: "plan quota or metered",
};

/** Sums the token counts and the known costs. A field that no row has is absent. */
export const sumBilledTokens = (rows: ReadonlyArray<BilledTokens>): BilledTokens =>
  Object.fromEntries(
    [...TOKEN_FIELDS, "cost_usd" as const].flatMap((field) => {
      const values = rows.flatMap((row) => row[field] ?? []);
      return values.length === 0 ? [] : [[field, roundDollars(values.reduce((sum, value) => sum + value))]];
    }),
  );

export const formatBilledTokens = (rows: ReadonlyArray<BilledTokens>): string => {
  const total = sumBilledTokens(rows);
  const formatCount = (count = 0) => count.toLocaleString("en-US");
  const cachedNote = total.cache_read_input_tokens ? ` (${formatCount(total.cache_read_input_tokens)} cached)` : "";
  const estimateMark = rows.some(({ billing }) => billing === "estimated") ? "~" : "";
  return [
    `${formatCount(countPromptTokens(total))} input${cachedNote} and ${formatCount(total.output_tokens)} output tokens`,
    ...(total.cost_usd === undefined ? [] : [`${estimateMark}$${total.cost_usd.toFixed(4)}`]),
    ...new Set(rows.flatMap(({ billing }) => (billing && BILLING_LABELS[billing]) ?? [])),
  ].join("; ");
};

export const formatCheckResult = ({ result, check, latency_ms: latencyMs, detail = "" }: CheckResult): string => {
  const latency = latencyMs === undefined ? "" : `${latencyMs} ms`;
  return escapeControlCharacters(
    `  ${result.padEnd(5)} ${check.padEnd(15)} ${latency.padStart(8)}  ${detail}`.trimEnd(),
  );
};
