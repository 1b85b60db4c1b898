import { Failure } from "../failure.ts";
import { claude } from "../providers/builtIn/claude.ts";
import { BUILT_IN_PROVIDERS } from "../providers/builtIn/index.ts";
import { TIER, TIER_NAMES } from "../providers/provider.ts";
import { formatContextWindow, quoteText } from "../text.ts";
import { findModelAuthor } from "./authors.ts";
import { getDedupKey, getUpstreamModelId } from "./identity.ts";
import type { CatalogError, ModelEntry, ModelList } from "./schema.ts";

export interface ModelListing {
  readonly entries: ReadonlyArray<ModelEntry>;
  readonly errors: ReadonlyArray<CatalogError>;
}

export interface ListQuery {
  readonly dedup?: boolean;
  readonly limit?: number;
  readonly afterId?: string;
  readonly beforeId?: string;
}

export const parseListQuery = (query: URLSearchParams): ListQuery | Failure => {
  const [dedup, limit, afterId, beforeId] = ["dedup", "limit", "after_id", "before_id"].map(
    (name) => query.get(name) ?? undefined,
  );
  if (dedup !== undefined && dedup !== "identity") {
    return new Failure(`unsupported dedup=${quoteText(dedup)} (the only supported value is "identity")`);
  }
  if (limit !== undefined && !/^0*[1-9]\d*$/.test(limit))
    return new Failure(`limit must be a positive integer, but is ${quoteText(limit)}.`);
  if (afterId && beforeId) return new Failure("after_id and before_id are mutually exclusive. Specify only one.");
  return { dedup: dedup !== undefined, limit: limit === undefined ? undefined : Number(limit), afterId, beforeId };
};

const getDedupRank = ({ provider, tier }: ModelEntry): number => {
  // Prefer Claude itself, because another server may list a different model under a Claude model's name.
  if (provider === claude.id) return -1;
  return tier === TIER.unknown ? (TIER.prepaid + TIER.metered) / 2 : tier;
};

const isPreferredEntry = (candidate: ModelEntry, current: ModelEntry): boolean =>
  candidate.usable === current.usable ? getDedupRank(candidate) < getDedupRank(current) : current.usable === false;

/**
 * Keeps one entry per model. Prefers usable entries, then the Claude backend, then the lowest tier, then the first
 * entry.
 */
const dedupByIdentity = (entries: ReadonlyArray<ModelEntry>): ReadonlyArray<ModelEntry> => {
  const preferredByKey = new Map<string, ModelEntry>();
  for (const entry of entries) {
    const current = preferredByKey.get(getDedupKey(entry));
    if (current === undefined || isPreferredEntry(entry, current)) preferredByKey.set(getDedupKey(entry), entry);
  }
  return entries.filter((entry) => preferredByKey.get(getDedupKey(entry)) === entry);
};

export const toModelList = ({ entries, errors }: ModelListing, hasMore = false): ModelList => ({
  data: entries,
  has_more: hasMore,
  first_id: entries[0]?.id ?? null,
  last_id: entries.at(-1)?.id ?? null,
  ...(errors.length > 0 && { _errors: errors }),
});

export const paginateModels = (listing: ModelListing, query: ListQuery): ModelList | Failure => {
  const entries = query.dedup ? dedupByIdentity(listing.entries) : listing.entries;
  const { limit = entries.length, afterId, beforeId } = query;
  const cursor = afterId || beforeId;
  const cursorIndex = cursor ? entries.findIndex(({ id }) => id === cursor) : -1;
  if (cursor && cursorIndex === -1)
    return new Failure(`Cursor ${quoteText(cursor)} is not in the model list. Restart from the first page.`);
  const [start, end] = beforeId
    ? [Math.max(0, cursorIndex - limit), cursorIndex]
    : [cursorIndex + 1, cursorIndex + 1 + limit];
  return toModelList({ ...listing, entries: entries.slice(start, end) }, beforeId ? start > 0 : end < entries.length);
};

export const getBackendDisplayName = (id: string): string =>
  BUILT_IN_PROVIDERS.find((provider) => provider.id === id)?.name ?? id;

/** Joins the searchable fields of `entry` with `|`. */
export const buildSearchText = (entry: ModelEntry): string =>
  [
    entry.id,
    entry.display_name,
    entry.provider,
    getBackendDisplayName(entry.provider),
    findModelAuthor(getUpstreamModelId(entry))?.name,
    TIER_NAMES[entry.tier],
    entry.context_window && formatContextWindow(entry.context_window),
    entry.grade,
    entry.usable === false && "not for chat",
  ]
    .filter(Boolean)
    .join("|");

/**
 * Whether `text` contains every term in `query`, ignoring case and punctuation. A size such as `1M` must match a whole
 * word. A pasted `/model <id>[1m]` matches as `<id>`.
 * The models page embeds this function's source, so it must not reference any outer binding.
 */
export const matchesQuery = (text: string, query: string): boolean => {
  const fields = text.toLowerCase();
  const punctuation = /[^\p{L}\p{N}|]/gu;
  return query
    .toLowerCase()
    .replace(/^\s*\/model\s|(?<=\S)\[1m\]/g, " ")
    .split(/\s+/)
    .every((term) =>
      /^\d+[km]$/.test(term)
        ? fields.split(/[^a-z\d.]/).includes(term)
        : fields.replace(punctuation, "").includes(term.replace(punctuation, "")),
    );
};
