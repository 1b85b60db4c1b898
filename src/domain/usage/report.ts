// Formats the human-readable output of `cc-proxy usage`.

import { formatBillingHint } from "../providers/hints.ts";
import { escapeControlCharacters, formatColumns } from "../text.ts";
import { formatCacheWarning } from "./cacheWarning.ts";
import { PRICES_DATE } from "./prices.ts";
import type { TokenCounts } from "./tokens.ts";
import { TOKEN_FIELDS } from "./tokens.ts";
import type { DailyUsage, UsageGrouping, UsageTotal, UsageTotals } from "./totals.ts";

const formatCompactCount = (count: number | undefined): string => {
  if (count === undefined) return "-";
  const [size, unit] =
    (
      [
        [1e9, "B"],
        [1e6, "M"],
        [1e3, "K"],
      ] as const
    ).find(([size]) => count >= size * 0.9995) ?? [];
  return size === undefined ? String(count) : `${(count / size).toPrecision(3)}${unit}`;
};

/** Formats cache reads as a percentage of all input tokens. */
const formatCacheHitRate = ({
  input_tokens: uncached = 0,
  cache_read_input_tokens: reads,
  cache_creation_input_tokens: writes = 0,
}: TokenCounts): string =>
  reads === undefined || uncached + reads + writes === 0
    ? "-"
    : `${Math.round((100 * reads) / (uncached + reads + writes))}%`;

const formatDollars = (amount: number, isEstimate: boolean | undefined): string =>
  `${isEstimate ? "~" : ""}$${amount.toFixed(amount > 0 && amount < 0.01 ? 4 : 2)}`;

const formatCost = ({ row, billingTypes }: UsageTotal): string => {
  const billingLabels = (["plan", "local", "unpriced", "unknown"] as const).filter((billing) =>
    billingTypes.has(billing),
  );
  return (
    [...(row.cost_usd === undefined ? [] : [formatDollars(row.cost_usd, row.cost_is_estimate)]), ...billingLabels].join(
      " + ",
    ) || "-"
  );
};

const NAME_FIELDS = {
  model: ["backend", "model"],
  project: ["project"],
  session: ["session", "project"],
  day: ["day"],
  person: ["person"],
} as const;
const METRIC_HEADINGS = ["REQUESTS", "INPUT", "OUTPUT", "CACHE READ", "CACHE WRITE", "HITS"];

const getNameCells = ({ row }: UsageTotal, grouping: UsageGrouping): string[] =>
  NAME_FIELDS[grouping].map((field) => row[field] ?? (field === "person" ? "(no name)" : "(unknown)"));

const formatMetricCells = (total: UsageTotal): string[] => {
  const { row } = total;
  return [
    String(row.requests),
    ...TOKEN_FIELDS.map((name) => formatCompactCount(row[name])),
    formatCacheHitRate(row),
    formatCost(total),
  ];
};

/** Formats `total` on several lines, for a terminal that is too narrow for the table. */
const formatStackedRow = (total: UsageTotal, grouping: UsageGrouping): string => {
  const names = getNameCells(total, grouping);
  const [requests, input, output, reads, writes, hitRate, cost] = formatMetricCells(total);
  return [
    grouping === "model" ? names.toReversed().join(" on ") : names.join(" in "),
    `  ${requests} requests, ${cost}`,
    `  ${input} in, ${output} out`,
    `  cache: ${reads} read (${hitRate}), ${writes} written`,
  ]
    .map(escapeControlCharacters)
    .join("\n");
};

const MAX_DAILY_CHART_ROWS = 31;
const BAR_WIDTH = 20;
const SPARKLINE_LEVELS = "▁▂▃▄▅▆▇█";

/**
 * Formats one bar per day or, above `MAX_DAILY_CHART_ROWS` days, one sparkline per month with one character per day.
 * They show cost, or tokens if no request has a cost.
 */
const formatChart = (days: ReadonlyArray<DailyUsage>, isEstimate: boolean): string => {
  const hasCost = days.some(({ dollars }) => dollars > 0);
  const metric = hasCost ? "dollars" : "tokens";
  const title = hasCost ? "Cost by day" : "Tokens by day";
  const maxValue = Math.max(Number.MIN_VALUE, ...days.map((usage) => usage[metric]));
  const scaleUsage = (usage: DailyUsage, stepCount: number) => Math.ceil(stepCount * (usage[metric] / maxValue));
  if (days.length <= MAX_DAILY_CHART_ROWS) {
    const rows = days.map((usage) => [
      usage.day,
      hasCost ? formatDollars(usage.dollars, isEstimate && usage.dollars > 0) : formatCompactCount(usage.tokens),
      "█".repeat(scaleUsage(usage, BAR_WIDTH)),
    ]);
    return `${title}\n${formatColumns(rows, [1])}`;
  }
  const months = new Map<string, string>();
  for (const usage of days) {
    const [month, date] = [usage.day.slice(0, -3), Number(usage.day.slice(-2))];
    months.set(
      month,
      (months.get(month) ?? "").padEnd(date - 1) +
        (SPARKLINE_LEVELS[scaleUsage(usage, SPARKLINE_LEVELS.length) - 1] ?? "·"),
    );
  }
  return `${title}\n${formatColumns([...months])}`;
};

/** The chart ends on the day of `chartEndTime`, and is omitted if that is undefined. */
export const formatUsageReport = (
  usage: UsageTotals,
  grouping: UsageGrouping,
  chartEndTime: number | undefined,
  terminalWidth: number,
): string => {
  const totals = usage.getTotals();
  const sumField = (name: "cost_usd" | "requests" | "requests_without_usage") =>
    totals.reduce((sum, { row }) => sum + (row[name] ?? 0), 0);
  const isEstimate = totals.some(({ row }) => row.cost_is_estimate);
  const names = NAME_FIELDS[grouping].map((field) => field.toUpperCase());
  const table = formatColumns(
    [
      [...names, ...METRIC_HEADINGS, "COST"],
      ...totals.map((total) => [...getNameCells(total, grouping), ...formatMetricCells(total)]),
    ],
    METRIC_HEADINGS.map((_, index) => names.length + index),
  );
  const unknownBillingBackends = [...usage.unknownBillingBackends].map(escapeControlCharacters);
  const notes = [
    `Total: ${sumField("requests")} requests${sumField("cost_usd") > 0 ? `, ${formatDollars(sumField("cost_usd"), isEstimate)} metered` : ""}.`,
    ...(isEstimate ? [`~ marks an estimate based on list prices as of ${PRICES_DATE} or earlier.`] : []),
    ...(sumField("requests_without_usage") > 0
      ? [`Requests without usage data: ${sumField("requests_without_usage")}.`]
      : []),
    ...(unknownBillingBackends.length > 0 ? [formatBillingHint(unknownBillingBackends)] : []),
    ...usage.listCacheMisses().map(({ backend, steps }) => `! ${formatCacheWarning(backend, steps, "long sessions")}`),
  ];
  const isTableWithinWidth = table.split("\n").every((line) => line.length <= terminalWidth);
  return [
    isTableWithinWidth ? table : totals.map((total) => formatStackedRow(total, grouping)).join("\n"),
    notes.join("\n"),
    ...(chartEndTime === undefined ? [] : [formatChart(usage.listDays(chartEndTime), isEstimate)]),
  ].join("\n\n");
};
