// Why a listed model cannot be used now.

import { isInCooldownScope } from "../failover/cooldownCache.ts";
import { type Cooldown, formatCooldownReason } from "../failover/protocol.ts";
import { getCurrentLimits, isLimitExhausted, type QuotaStatus } from "../quota/status.ts";
import { formatDuration } from "../text.ts";
import { getUpstreamModelId } from "./identity.ts";
import type { ModelEntry } from "./schema.ts";

export interface Availability {
  /** The ids of the models that the working directory's allowlist excludes. */
  readonly excludedIds: ReadonlySet<string>;
  readonly unreachableBackends: ReadonlySet<string>;
  readonly cooldowns: ReadonlyArray<Cooldown>;
  readonly quotasByBackend: ReadonlyMap<string, QuotaStatus | undefined>;
  readonly now: number;
}

/** Maps the id of each unavailable model to the reason. */
export type UnavailableReasons = ReadonlyMap<string, string>;

const formatExhaustedQuota = (quota: QuotaStatus | undefined, model: string, now: number): string | undefined => {
  // OpenRouter's `:free` models need no balance.
  if (quota?.kind === "balance")
    return quota.amount > 0 || model.endsWith(":free") ? undefined : "insufficient balance";
  const limit = quota?.kind === "window" ? getCurrentLimits(quota.windows, now).find(isLimitExhausted) : undefined;
  return limit && `usage limit reached${limit.resetsAt ? ` (resets in ${formatDuration(limit.resetsAt - now)})` : ""}`;
};

const findUnavailableReason = (entry: ModelEntry, availability: Availability): string | undefined => {
  const { excludedIds, unreachableBackends, cooldowns, quotasByBackend, now } = availability;
  if (excludedIds.has(entry.id)) return "excluded by the allowlist";
  if (unreachableBackends.has(entry.provider)) return "backend unreachable";
  const model = getUpstreamModelId(entry);
  const cooldown = cooldowns.find(
    (cooldown) => cooldown.backend === entry.provider && isInCooldownScope(cooldown, model),
  );
  return cooldown
    ? formatCooldownReason(cooldown, now)
    : formatExhaustedQuota(quotasByBackend.get(entry.provider), model, now);
};

export const findUnavailableReasons = (
  entries: ReadonlyArray<ModelEntry>,
  availability: Availability,
): UnavailableReasons =>
  new Map(
    entries.flatMap((entry) => {
      const reason = findUnavailableReason(entry, availability);
      return reason ? [[entry.id, reason] as const] : [];
    }),
  );
