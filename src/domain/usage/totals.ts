import { CacheMissDetector } from "./cacheMisses.ts";
import type { UsageEntry } from "./history.ts";
import { formatLocalDate, getStartOfDay } from "./period.ts";
import { type BillingType, roundDollars } from "./prices.ts";
import { countTotalTokens, type TokenCounts } from "./tokens.ts";

/** A row of `cc-proxy usage --json`. It has the fields of its grouping. A figure that is unknown is omitted. */
export interface UsageRow extends TokenCounts {
  backend?: string;
  model?: string;
  /** `null` for requests without a session id. A session's row also has its first `project`. */
  session?: string | null;
  /** `null` if unknown, as in the history of release 1.2. */
  project?: string | null;
  /** A local date, such as `2027-01-01`. */
  day?: string;
  /** The member's name, or `null` for requests without a member token. */
  person?: string | null;
  requests: number;
  cost_usd?: number;
  /** Present if any part of `cost_usd` is estimated from list prices. */
  cost_is_estimate?: true;
  /** Present if nonzero. These requests are included in `requests` and in no other field. */
  requests_without_usage?: number;
}

export interface UsageTotal {
  readonly row: UsageRow;
  readonly billingTypes: Set<BillingType>;
}

const addKnown = (sum: number | undefined, value: number | undefined): number | undefined =>
  value === undefined ? sum : (sum ?? 0) + value;

// Midnight in every time zone is on a quarter-hour boundary, so bucketing by this interval avoids computing each
// request's local date.
const QUARTER_HOUR_MS = 15 * 60_000;

export const USAGE_GROUPINGS = ["model", "project", "session", "day", "person"] as const;
export type UsageGrouping = (typeof USAGE_GROUPINGS)[number];

export interface DailyUsage {
  readonly day: string;
  tokens: number;
  dollars: number;
}

interface Grouping {
  readonly getKey: (entry: UsageEntry, day: string) => string | undefined;
  readonly getFields: (entry: UsageEntry, day: string) => Partial<UsageRow>;
  readonly compareRows: (a: UsageRow, b: UsageRow) => number;
}

const compareTokens = (a: UsageRow, b: UsageRow): number => countTotalTokens(b) - countTotalTokens(a);
const compareCosts = (a: UsageRow, b: UsageRow): number => (b.cost_usd ?? 0) - (a.cost_usd ?? 0) || compareTokens(a, b);

const GROUPINGS: Record<UsageGrouping, Grouping> = {
  model: {
    getKey: ({ backend, model }) => `${backend} ${model}`,
    getFields: ({ backend, model }) => ({ backend, model }),
    compareRows: compareTokens,
  },
  project: {
    getKey: ({ project }) => project,
    getFields: ({ project = null }) => ({ project }),
    compareRows: compareCosts,
  },
  session: {
    getKey: ({ session }) => session,
    getFields: ({ session = null }) => ({ session, project: null }),
    compareRows: compareCosts,
  },
  day: {
    getKey: (_, day) => day,
    getFields: (_, day) => ({ day }),
    compareRows: (a, b) => (a.day ?? "").localeCompare(b.day ?? ""),
  },
  person: {
    getKey: ({ person }) => person,
    getFields: ({ person = null }) => ({ person }),
    compareRows: compareTokens,
  },
};

/** Aggregates usage entries by a `UsageGrouping` and by day, and their prompt cache misses by backend. */
export class UsageTotals {
  readonly #grouping: Grouping;
  readonly #groups = new Map<string | undefined, UsageTotal>();
  readonly #usageByDay = new Map<number, DailyUsage>();
  readonly #usageByQuarterHour = new Map<number, DailyUsage>();
  readonly #missDetector = new CacheMissDetector();
  readonly #missesByBackend = new Map<string, number>();
  /** The backends that have requests whose billing type is `unknown`. */
  readonly unknownBillingBackends = new Set<string>();

  constructor(grouping: UsageGrouping) {
    this.#grouping = GROUPINGS[grouping];
  }

  add(entry: UsageEntry): void {
    const dailyUsage = this.#usageByQuarterHour.getOrInsertComputed(Math.floor(entry.time / QUARTER_HOUR_MS), () =>
      this.#getDailyUsage(getStartOfDay(entry.time)),
    );
    const { getKey, getFields } = this.#grouping;
    const { row, billingTypes } = this.#groups.getOrInsertComputed(getKey(entry, dailyUsage.day), () => ({
      row: { ...getFields(entry, dailyUsage.day), requests: 0 },
      billingTypes: new Set(),
    }));
    // A session's first request, such as one for its title, may have no project.
    if (row.session) row.project ??= entry.project ?? null;
    row.requests++;
    // Named fields, because a loop over computed keys is several times slower.
    row.input_tokens = addKnown(row.input_tokens, entry.input_tokens);
    row.output_tokens = addKnown(row.output_tokens, entry.output_tokens);
    row.cache_read_input_tokens = addKnown(row.cache_read_input_tokens, entry.cache_read_input_tokens);
    row.cache_creation_input_tokens = addKnown(row.cache_creation_input_tokens, entry.cache_creation_input_tokens);
    row.cost_usd = addKnown(row.cost_usd, entry.cost_usd);
    const tokens = countTotalTokens(entry);
    if (tokens === 0) row.requests_without_usage = (row.requests_without_usage ?? 0) + 1;
    if (tokens > 0 || entry.billing !== "unpriced") billingTypes.add(entry.billing);
    if (entry.billing === "estimated") row.cost_is_estimate = true;
    if (entry.billing === "unknown") this.unknownBillingBackends.add(entry.backend);
    dailyUsage.tokens += tokens;
    dailyUsage.dollars += entry.cost_usd ?? 0;
    const missCount = this.#missDetector.recordEntry(entry);
    if (missCount > 0)
      this.#missesByBackend.set(entry.backend, (this.#missesByBackend.get(entry.backend) ?? 0) + missCount);
  }

  getTotals(): UsageTotal[] {
    const totals = [...this.#groups.values()];
    for (const { row } of totals) if (row.cost_usd !== undefined) row.cost_usd = roundDollars(row.cost_usd);
    return totals.sort((a, b) => this.#grouping.compareRows(a.row, b.row));
  }

  /** Returns the usage of every day from the first request until `lastTime`. */
  listDays(lastTime: number): DailyUsage[] {
    const days: DailyUsage[] = [];
    for (let day = Math.min(...this.#usageByDay.keys()); day <= lastTime; day = getStartOfDay(day, 1))
      days.push(this.#getDailyUsage(day));
    return days;
  }

  listCacheMisses(): Array<{ readonly backend: string; readonly steps: number }> {
    return [...this.#missesByBackend].map(([backend, steps]) => ({ backend, steps }));
  }

  #getDailyUsage(startOfDay: number): DailyUsage {
    return this.#usageByDay.getOrInsertComputed(startOfDay, () => ({
      day: formatLocalDate(startOfDay),
      tokens: 0,
      dollars: 0,
    }));
  }
}
