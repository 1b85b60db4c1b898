// Each backend's price for a model, and the comparison of backends that serve the same model.

import { isFailure } from "../failure.ts";
import { getBaseProviderId, TIER } from "../providers/provider.ts";
import { type RoutingTable, resolveRoute } from "../routing/route.ts";
import { findListPrice, type Price } from "../usage/prices.ts";
import { findModelAuthor } from "./authors.ts";
import type { UnavailableReasons } from "./availability.ts";
import { getOfferKey, getUpstreamModelId } from "./identity.ts";
import type { ModelEntry } from "./schema.ts";

export interface ModelOffer {
  readonly entry: ModelEntry;
  /** The backend's per-token price, or `undefined` if it is not metered or the price is unknown. */
  readonly price: Price | undefined;
  /** Why this offer is the cheapest. Like `unqualifiedId`, it is set only if several backends serve the model. */
  readonly cheapestReason?: "prepaid" | "lowest price" | "lowest known price";
  /** The id without a selector or prefix, if that id routes to this backend. */
  readonly unqualifiedId?: string;
  /** Why the model cannot be used now. Such an offer is never the cheapest. */
  readonly unavailableReason: string | undefined;
}

export const isPrepaid = ({ tier }: ModelEntry): boolean => tier === TIER.login || tier === TIER.prepaid;

export const sumPrices = ({ input, output }: Price): number => input + output;

const findPrice = ({ backends }: RoutingTable, entry: ModelEntry): Price | undefined => {
  const { input_price: input, output_price: output, tier, provider } = entry;
  if (input !== undefined && output !== undefined) return { input, output };
  // The author's list price does not apply to resellers.
  const id = getUpstreamModelId(entry);
  const entryProvider = backends.get(provider)?.provider;
  return tier === TIER.metered && entryProvider && findModelAuthor(id)?.backend === getBaseProviderId(entryProvider)
    ? findListPrice(id)
    : undefined;
};

const findUnqualifiedId = (table: RoutingTable, entry: ModelEntry): string | undefined => {
  const id = getUpstreamModelId(entry);
  const unqualifiedId = id.slice(id.lastIndexOf("/") + 1);
  const outcome = resolveRoute(table, unqualifiedId);
  return !isFailure(outcome) && outcome.backend.provider.id === entry.provider && outcome.model === id
    ? unqualifiedId
    : undefined;
};

const getCheapestReason = (
  table: RoutingTable,
  candidates: ReadonlyArray<ModelEntry>,
  entry: ModelEntry,
): ModelOffer["cheapestReason"] => {
  if (candidates.some(isPrepaid)) return isPrepaid(entry) ? "prepaid" : undefined;
  const totals = candidates.flatMap((candidate) => findPrice(table, candidate) ?? []).map(sumPrices);
  const price = findPrice(table, entry);
  if (price === undefined || totals.some((total) => total < sumPrices(price))) return undefined;
  return totals.length === candidates.length ? "lowest price" : "lowest known price";
};

export const toModelOffers = (
  table: RoutingTable,
  entries: ReadonlyArray<ModelEntry>,
  unavailableReasons?: UnavailableReasons,
): ModelOffer[] => {
  const entriesByModel = Map.groupBy(entries, getOfferKey);
  return entries.map((entry) => {
    const candidates = entriesByModel.get(getOfferKey(entry)) ?? [];
    const hasOtherBackend = candidates.some(({ provider }) => provider !== entry.provider);
    const unavailableReason = unavailableReasons?.get(entry.id);
    const availableCandidates = candidates.filter(({ id }) => !unavailableReasons?.has(id));
    return {
      entry,
      unavailableReason,
      price: findPrice(table, entry),
      ...(hasOtherBackend && {
        cheapestReason: unavailableReason ? undefined : getCheapestReason(table, availableCandidates, entry),
        unqualifiedId: findUnqualifiedId(table, entry),
      }),
    };
  });
};
