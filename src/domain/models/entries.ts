import { isFailure } from "../failure.ts";
import { asDecimal, asNumber, asString, getField } from "../json/accessors.ts";
import { hasRemoteHost } from "../local/modelInfo.ts";
import { type Backend, type ClaudeCredential, resolveTier, TIER } from "../providers/provider.ts";
import { type RoutingTable, resolveRoute } from "../routing/route.ts";
import { takePrefix } from "../text.ts";
import { findModelAuthor } from "./authors.ts";
import { NON_CHAT_MODEL_PATTERN } from "./id.ts";
import { findContextWindow, findUndatedCatalogModel } from "./identity.ts";
import type { ModelEntry } from "./schema.ts";

const MAX_FIELD_LENGTH = 512;
const CONTEXT_WINDOW_FIELDS = ["context_length", "context_window", "max_model_len", "max_input_tokens"];
const MAX_CONTEXT_WINDOW_TOKENS = 100_000_000;
const MIN_MILLISECOND_TIMESTAMP = 1e12;

const parseCreatedAt = (value: unknown): string | undefined => {
  if (typeof value === "string")
    return value.length > MAX_FIELD_LENGTH || Number.isNaN(Date.parse(value)) ? undefined : value;
  const time = asNumber(value) ?? 0;
  return (time > 0 && new Date(time < MIN_MILLISECOND_TIMESTAMP ? time * 1000 : time).toJSON()) || undefined;
};

const parseContextWindow = (catalogEntry: unknown): number | undefined => {
  const tokens = Math.trunc(
    CONTEXT_WINDOW_FIELDS.map((name) => asNumber(getField(catalogEntry, name))).find(Boolean) ?? 0,
  );
  return tokens > 0 && tokens <= MAX_CONTEXT_WINDOW_TOKENS ? tokens : undefined;
};

export const toPricePerMillion = (perToken: unknown): number | null => {
  const price = asDecimal(perToken);
  return price === undefined ? null : Math.round(price * 1e10) / 1e4;
};

// Only resellers' lists are known to give prices in US dollars per token. A negative price means variable pricing.
const parsePrices = ({ plan }: Backend, catalogEntry: unknown) => {
  const [input, output] = ["prompt", "completion"].map((name) =>
    toPricePerMillion(getField(getField(catalogEntry, "pricing"), name)),
  );
  const isPrice = (price: number | null | undefined): price is number =>
    typeof price === "number" && Number.isFinite(price) && price >= 0;
  return plan.tier === TIER.reseller && isPrice(input) && isPrice(output)
    ? { input_price: input, output_price: output }
    : {};
};

const isChatModel = (catalogEntry: unknown, id: string): boolean => {
  if (getField(catalogEntry, "usable") === false) return false;
  // OpenRouter reports whether a model supports tool calls, which Claude Code requires.
  const parameters = getField(catalogEntry, "supported_parameters");
  return !NON_CHAT_MODEL_PATTERN.test(id) && (!Array.isArray(parameters) || parameters.includes("tools"));
};

/** Returns the shortest id that routes to model `id` on `backend`. */
const findPublicId = (table: RoutingTable, backend: Backend, id: string): string | undefined => {
  const { provider } = backend;
  const isRoutedToModel = (candidateId: string) => {
    const outcome = resolveRoute(table, candidateId);
    return !isFailure(outcome) && outcome.backend.provider === provider && outcome.model === id;
  };
  // A resold model keeps its selector even if that is redundant, so that its route does not change when the user adds
  // another key.
  const canOmitSelector =
    provider.acceptsUnqualifiedIds && (id.includes("/") || findModelAuthor(id)?.backend === provider.id);
  return [...(canOmitSelector ? [id] : []), `${provider.id}:${id}`].find(isRoutedToModel);
};

/** Converts a provider's model list to entries. Skips each row that is malformed or whose id is unroutable. */
export const toModelEntries = (
  table: RoutingTable,
  backend: Backend,
  catalogEntries: ReadonlyArray<unknown>,
  credential?: ClaudeCredential,
): ModelEntry[] =>
  catalogEntries.flatMap((catalogEntry) => {
    const { provider } = backend;
    const upstreamModel = asString(getField(catalogEntry, "id"));
    const id = upstreamModel && upstreamModel.length <= MAX_FIELD_LENGTH && findPublicId(table, backend, upstreamModel);
    if (!upstreamModel || !id) return [];
    const tier = resolveTier(backend, upstreamModel, hasRemoteHost(catalogEntry), credential);
    // A local model may borrow a vendor's name, but runs with whatever window its owner gave it.
    const knownContextWindow = tier === TIER.local ? undefined : findContextWindow(backend.plan, upstreamModel);
    const contextWindow = parseContextWindow(catalogEntry) ?? knownContextWindow;
    const created = parseCreatedAt(getField(catalogEntry, "created_at") ?? getField(catalogEntry, "created"));
    const name =
      asString(getField(catalogEntry, "display_name")) ?? asString(getField(catalogEntry, "name")) ?? upstreamModel;
    return {
      type: asString(getField(catalogEntry, "type")) ?? "model",
      id,
      display_name: takePrefix(name, MAX_FIELD_LENGTH),
      ...(created && { created_at: created }),
      ...(contextWindow && { context_window: contextWindow, max_input_tokens: contextWindow }),
      ...(!isChatModel(catalogEntry, upstreamModel) && { usable: false as const }),
      ...parsePrices(backend, catalogEntry),
      provider: provider.id,
      tier,
    };
  });

export const buildCatalogEntries = (ids: ReadonlyArray<string>): ReadonlyArray<unknown> =>
  ids.map((id) => ({ id, display_name: findUndatedCatalogModel(id)?.label }));

export const dedupEntriesById = (entries: ReadonlyArray<ModelEntry>): ModelEntry[] =>
  [...Map.groupBy(entries, ({ id }) => id).values()].flatMap((duplicates) => duplicates.slice(0, 1));
