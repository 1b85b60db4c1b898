import { asArray, asDecimal, getField } from "../../json/accessors.ts";
import { createBalanceQuota, createLimitsQuota } from "../../quota/status.ts";
import { dropRedactedThinkingRule, enableThinkingRule } from "../../request/thinking.ts";
import type { Plan, Provider, QuotaSource } from "../provider.ts";
import { TIER } from "../provider.ts";

const GLOBAL_REGION = { baseUrl: "https://api.minimax.io/anthropic" };
const CHINA_REGION = { baseUrl: "https://api.minimax.cn/anthropic", otherHosts: ["api.minimaxi.com"] };

const isErrorResponse = (response: unknown): boolean =>
  Boolean(asDecimal(getField(response, "base_resp", "status_code")));

/** The response has no currency field, so the caller passes the `currency` of the plan's region. */
const createBalanceSource = (currency: string): QuotaSource => ({
  path: "/account/query_balance",
  auth: "bearer",
  parse: (response) =>
    isErrorResponse(response)
      ? undefined
      : createBalanceQuota(asDecimal(getField(response, "available_amount")), currency),
});

const toUsedPercent = (remainingPercent: number | undefined) =>
  remainingPercent === undefined ? undefined : 100 - remainingPercent;

/** Values of `current_weekly_status`. The value 3 means that the plan has no weekly limit. */
const WEEKLY_STATUS = { limited: 1, exhausted: 2 };

const tokenPlanQuota: QuotaSource = {
  path: "/v1/token_plan/remains",
  auth: "bearer",
  parse: (response) => {
    if (isErrorResponse(response)) return undefined;
    // Only the `general` row applies to text models. The others cover video and other media.
    const row = asArray(getField(response, "model_remains")).find(
      (model) => getField(model, "model_name") === "general",
    );
    const readNumber = (name: string) => asDecimal(getField(row, name));
    const weeklyStatus = readNumber("current_weekly_status");
    const weeklyUsedPercent =
      weeklyStatus === WEEKLY_STATUS.exhausted ? 100 : toUsedPercent(readNumber("current_weekly_remaining_percent"));
    return createLimitsQuota([
      {
        name: "5h",
        usedPercent: toUsedPercent(readNumber("current_interval_remaining_percent")),
        resetsAt: readNumber("end_time"),
      },
      weeklyStatus === WEEKLY_STATUS.limited || weeklyStatus === WEEKLY_STATUS.exhausted
        ? { name: "7d", usedPercent: weeklyUsedPercent, resetsAt: readNumber("weekly_end_time") }
        : {},
    ]);
  },
};

const METERED_PLAN: Omit<Plan, "name" | "baseUrl"> = {
  tier: TIER.metered,
  openAiPaths: ["/v1"],
  modelMatcher: { text: "`MiniMax-*`", test: (id) => id.startsWith("minimax-") },
  listEndpoint: { path: "/anthropic/v1/models", auth: "bearer" },
  models: ["MiniMax-M4", "MiniMax-M4-Highspeed", "MiniMax-M3.1-Flash", "MiniMax-M3", "MiniMax-M2.7", "DeepSeek-Flash"],
};

const TOKEN_PLAN: Omit<Plan, "name" | "baseUrl"> = {
  ...METERED_PLAN,
  keyPrefix: "sk-cp-",
  tier: TIER.prepaid,
  quota: tokenPlanQuota,
  models: [...METERED_PLAN.models.filter((id) => !id.endsWith("-Highspeed")), "MiniMax-M3.1-Flash-Preview"],
};

export const minimax: Provider = {
  id: "minimax",
  name: "MiniMax",
  sortOrder: 60,
  acceptsUnqualifiedIds: true,
  auth: "x-api-key",
  key: { variable: "MINIMAX_API_KEY", source: "https://platform.minimax.io" },
  modelAuthor: { name: "MiniMax", slug: "minimax", pattern: /^minimax-/, defaultContextWindow: 196_608 },
  requestRules: [dropRedactedThinkingRule, enableThinkingRule],
  // 1008 is insufficient balance, and 2056 is the plan's usage limit.
  errorCodes: { quotaExhausted: ["1008", "2056"], isAppendedToMessage: true },
  plans: [
    { ...METERED_PLAN, ...GLOBAL_REGION, name: "Pay as you go", quota: createBalanceSource("USD") },
    { ...TOKEN_PLAN, ...GLOBAL_REGION, name: "Token Plan" },
    { ...METERED_PLAN, ...CHINA_REGION, name: "Pay as you go (China)", quota: createBalanceSource("CNY") },
    { ...TOKEN_PLAN, ...CHINA_REGION, name: "Token Plan (China)" },
  ],
  catalog: { sortOrder: 60 },
  quotaLabel: "mm",
};
