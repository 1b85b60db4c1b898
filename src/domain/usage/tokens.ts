import { asArray, asString, getField, parseJson } from "../json/accessors.ts";
import type { EventVisitor } from "../response/events.ts";
import { getEventData } from "../response/events.ts";

export const TOKEN_FIELDS = [
  "input_tokens",
  "output_tokens",
  "cache_read_input_tokens",
  "cache_creation_input_tokens",
] as const;

/** Token counts. A count that the provider did not report is absent, not zero. */
export type TokenCounts = { [Field in (typeof TOKEN_FIELDS)[number]]?: number };

export interface Usage extends TokenCounts {
  /** The cost that the provider reported, in US dollars. */
  cost?: number;
  /** The cache write tokens that have a one-hour TTL, which cost more. */
  oneHourCacheWriteTokens?: number;
}

/** The usage of one response. An advisor is another model that the provider called while generating it. */
export interface ResponseUsage extends Usage {
  readonly advisors?: ReadonlyArray<Usage & { readonly model: string }>;
}

const ADDITIVE_FIELDS = [...TOKEN_FIELDS, "oneHourCacheWriteTokens"] as const;

// Clamps negative values to 0, because Kimi reports `input_tokens: -1` for a fully cached prompt.
const parseAmount = (value: unknown): number | undefined =>
  typeof value === "number" && value <= Number.MAX_SAFE_INTEGER ? Math.max(value, 0) : undefined;

const parseUsage = (json: unknown): Usage => {
  const usage: Usage = {};
  for (const name of [...ADDITIVE_FIELDS, "cost"] as const) {
    const path = name === "oneHourCacheWriteTokens" ? ["cache_creation", "ephemeral_1h_input_tokens"] : [name];
    const value = parseAmount(getField(json, ...path));
    if (value !== undefined) usage[name] = value;
  }
  return usage;
};

const countCachedTokens = (tokens: TokenCounts): number =>
  (tokens.cache_read_input_tokens ?? 0) + (tokens.cache_creation_input_tokens ?? 0);

export const countPromptTokens = (tokens: TokenCounts): number =>
  (tokens.input_tokens ?? 0) + countCachedTokens(tokens);

/**
 * Merges `update` into `previous`. Later values override earlier ones, except zeros, which providers also send for
 * unknown counts.
 */
const mergeUsage = (previous: Usage, update: Usage): Usage => {
  const usage = { ...previous };
  for (const name of [...ADDITIVE_FIELDS, "cost"] as const) {
    const value = update[name];
    if (value !== undefined) usage[name] = value || (previous[name] ?? 0);
  }
  // The first `input_tokens` may have counted the entire prompt, including tokens that `update` reports as cached.
  if (update.input_tokens === 0)
    usage.input_tokens = Math.max(countPromptTokens(previous) - countCachedTokens(usage), 0);
  return usage;
};

/** Accumulates the usage of one response. */
export class UsageAccumulator implements EventVisitor {
  private latest: Usage = {};
  /** The provider's internal model calls. The top-level usage excludes compaction and advisor calls. */
  private iterations: ReadonlyArray<unknown> = [];

  /** The accumulated usage, or `undefined` if every count is zero, as in a truncated stream. */
  get usage(): ResponseUsage | undefined {
    const usage = { ...this.latest };
    const filterIterations = (type: string) => this.iterations.filter((call) => getField(call, "type") === type);
    for (const compaction of filterIterations("compaction").map(parseUsage))
      for (const name of ADDITIVE_FIELDS) if (compaction[name]) usage[name] = (usage[name] ?? 0) + compaction[name];
    const advisors = filterIterations("advisor_message").map((call) => ({
      ...parseUsage(call),
      model: asString(getField(call, "model")) ?? "advisor",
    }));
    if (advisors.length > 0) return { ...usage, advisors };
    return Object.values(usage).some(Boolean) ? usage : undefined;
  }

  recordUsage(usage: unknown): void {
    this.latest = mergeUsage(this.latest, parseUsage(usage));
    const iterations = asArray(getField(usage, "iterations"));
    if (iterations.length > 0) this.iterations = iterations;
  }

  // Model output cannot match, because these quotes would be escaped inside a JSON string.
  shouldVisit(events: string): boolean {
    return events.includes('"usage"');
  }

  visitEvent(event: string): string {
    const data = parseJson(getEventData(event));
    const type = getField(data, "type");
    if (type === "message_start") this.recordUsage(getField(data, "message", "usage"));
    else if (type === "message_delta") this.recordUsage(getField(data, "usage"));
    return event;
  }

  visitFragment(text: string): string {
    return text;
  }
}

export const countTotalTokens = (tokens: TokenCounts): number =>
  countPromptTokens(tokens) + (tokens.output_tokens ?? 0);
