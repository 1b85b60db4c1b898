// Tracks exhausted quotas. The result only informs the module and `cc-proxy status`; routing never reads it.

import { setBounded } from "../boundedMap.ts";
import { findModelAuthor } from "../models/authors.ts";
import { claude } from "../providers/builtIn/claude.ts";
import { ollamaCloud } from "../providers/builtIn/ollamaCloud.ts";
import { getBaseProviderId, isAnthropic, isCustomProvider, type Provider } from "../providers/provider.ts";
import type { QuotaReset } from "../response/quotaReset.ts";
import type { Route } from "../routing/route.ts";
import { truncateText } from "../text.ts";
import { getCorrectedTime, getElapsedMs, type Instant } from "./instant.ts";
import type { Cooldown } from "./protocol.ts";

/** A cooldown ends after this time even if the reset is later, because only a request can detect a top-up. */
export const MAX_COOLDOWN_MS = 15 * 60_000;
// No quota period is longer than a month, so a later reset time is treated as a parse error.
const MAX_RESET_DELAY_MS = 32 * 86_400_000;
// The minimum time in which a user tops up a quota. An older cooldown may be outdated.
const MIN_TOP_UP_MS = 30_000;
const MAX_REJECTED_MODELS = 100;
export const MAX_COOLDOWN_CACHE_ENTRIES = 1000;

/** The details of one upstream error that reports an exhausted quota. */
export interface QuotaExhaustion {
  readonly reset?: QuotaReset | undefined;
  /** The id of the exhausted backend: Claude, or a backend behind a gateway that is itself a cc-proxy. */
  readonly backendId?: string | undefined;
  /** The model family, such as `opus`, if the Claude usage limit applies to only that family. */
  readonly family?: string | undefined;
  /** The status of the upstream response. */
  readonly status?: number | undefined;
  readonly isBalance?: boolean;
}

const RATE_LIMIT_HEADER_PREFIX = "anthropic-ratelimit-unified-";
const ACCOUNT_WIDE_CLAIMS = ["five_hour", "seven_day"];

/**
 * Parses Claude's usage limit headers. Returns `undefined` for a 429 without them, which is a transient rate limit. A
 * limit of an unknown type applies only to the family of `model`.
 */
export const parseClaudeQuotaHeaders = (
  status: number,
  headers: Readonly<Record<string, unknown>>,
  model = "",
): QuotaExhaustion | undefined => {
  if (status !== 429 || headers[`${RATE_LIMIT_HEADER_PREFIX}status`] !== "rejected") return undefined;
  const isAccountWide = ACCOUNT_WIDE_CLAIMS.includes(
    String(headers[`${RATE_LIMIT_HEADER_PREFIX}representative-claim`]),
  );
  return {
    reset: { atMs: Number(headers[`${RATE_LIMIT_HEADER_PREFIX}reset`]) * 1000 },
    backendId: claude.id,
    family: isAccountWide ? undefined : parseModelFamily(model),
  };
};

/** Whether a 200 from Claude with `headers` was paid with usage credits, because the plan's limit is reached. */
export const isPaidWithCredits = (headers: Readonly<Record<string, unknown>>): boolean =>
  headers[`${RATE_LIMIT_HEADER_PREFIX}status`] === "rejected" &&
  String(headers[`${RATE_LIMIT_HEADER_PREFIX}overage-status`]).startsWith("allowed");

const parseModelFamily = (model: string): string =>
  /claude-([a-z]+)-/i.exec(model)?.[1]?.toLowerCase() ?? truncateText(model);

/**
 * Infers the gateway's backend for `model` from its selector or else its author, because the gateway's routing table is
 * unknown.
 */
const inferGatewayBackendId = (model: string): string | undefined =>
  /^(\w+):/.exec(model)?.[1]?.toLowerCase() ?? (model.includes("/") ? "openrouter" : findModelAuthor(model)?.backend);

/** Whether the scope of `cooldown` includes `model`, which is an upstream model id of the cooldown's backend. */
export const isInCooldownScope = ({ only }: Cooldown, model: string): boolean =>
  only === undefined || [truncateText(model), parseModelFamily(model), inferGatewayBackendId(model)].includes(only);

/** Identifies the sender of a request. The cache treats each field as an opaque string. */
export interface RequestSender {
  readonly session: string | undefined;
  readonly agent: string | undefined;
  /** A digest that distinguishes the API keys or logins of one backend. */
  readonly credential: string | undefined;
}

interface CooldownScope {
  readonly only?: string;
  /** Whether the cooldown applies to `model`, even if no request for it was rejected. */
  readonly coversModel: (model: string) => boolean;
}

interface CooldownEntry extends CooldownScope {
  readonly provider: Provider;
  readonly credential: string | undefined;
  /** The most recent upstream model ids that were rejected in this scope. */
  readonly rejectedModels: ReadonlyArray<string>;
  readonly startedAt: Instant;
  readonly reset: QuotaReset | undefined;
  readonly durationMs: number;
  readonly isBalance: boolean;
}

const resolveCooldownScope = (
  { backend: { provider }, model = "" }: Route,
  { backendId, family, status }: QuotaExhaustion,
): CooldownScope => {
  if (family) return { only: family, coversModel: (otherModel) => parseModelFamily(otherModel) === family };
  const modelScope = { only: truncateText(model), coversModel: () => false };
  // OpenRouter's `:free` models have a separate quota, and Ollama Cloud's 402 can mean that one model requires payment.
  if (status === 402 && (backendId ?? getBaseProviderId(provider)) === ollamaCloud.id) return modelScope;
  if (!isCustomProvider(provider) && !model.endsWith(":free")) return { coversModel: () => true };
  // A gateway's models can have independent quotas.
  if (!backendId) return modelScope;
  return { only: backendId, coversModel: (otherModel) => inferGatewayBackendId(otherModel) === backendId };
};

const getResetTime = (reset: QuotaReset, startTime: number): number =>
  "inMs" in reset ? startTime + reset.inMs : reset.atMs;

const getRemainingMs = ({ startedAt, durationMs }: CooldownEntry, now: Instant): number =>
  durationMs - getElapsedMs(startedAt, now);

const toCooldown = (entry: CooldownEntry, now: Instant): Cooldown => {
  const { provider, only, reset, startedAt, durationMs, isBalance } = entry;
  const startTime = getCorrectedTime(startedAt, now);
  return {
    backend: provider.id,
    name: provider.name,
    only,
    ...(reset && { resetsAt: new Date(getResetTime(reset, startTime)).toISOString() }),
    retryAt: new Date(startTime + durationMs).toISOString(),
    ...(isBalance && { isBalance }),
  };
};

const buildAgentModelKey = ({ session = "", agent = "" }: RequestSender, { backend, model = "" }: Route): string =>
  [truncateText(session), truncateText(agent), backend.provider.id, truncateText(model)].join("\n");

/** The cooldown that caused a request to be rejected. */
export interface RejectionCause {
  readonly cooldown: Cooldown;
  readonly rejectedAt: Instant;
}

export class CooldownCache {
  private readonly entries = new Map<string, CooldownEntry>();
  /** The cooldown that caused the latest request to be rejected, keyed by session, agent, backend and model. */
  private readonly rejectionCauses = new Map<string, CooldownEntry>();
  /** The digest of each session's Claude login. */
  private readonly loginsBySession = new Map<string, string>();

  recordLogin(session: string, login: string): void {
    setBounded(this.loginsBySession, truncateText(session), login, MAX_COOLDOWN_CACHE_ENTRIES);
  }

  getLogin(session: string): string | undefined {
    return this.loginsBySession.get(truncateText(session));
  }

  /** Starts or renews a cooldown, and records it as the cause of the rejection of `sender`'s request. */
  recordQuotaExhaustion(sender: RequestSender, route: Route, exhaustion: QuotaExhaustion, now: Instant): void {
    const { provider } = route.backend;
    const { credential } = sender;
    const scope = resolveCooldownScope(route, exhaustion);
    const key = [provider.id, credential, scope.only].join("\n");
    const previous = this.entries.get(key);
    // An error event in a stream has no `retry-after`, so it must not erase a known reset time.
    const previousReset =
      previous?.reset && !exhaustion.isBalance
        ? { atMs: getResetTime(previous.reset, getCorrectedTime(previous.startedAt, now)) }
        : undefined;
    const getDelayMs = (reset: QuotaReset) => getResetTime(reset, now.wallMs) - now.wallMs;
    const reset = [exhaustion.reset, previousReset].find(
      (candidate) => candidate && getDelayMs(candidate) > 0 && getDelayMs(candidate) <= MAX_RESET_DELAY_MS,
    );
    const rejectedModels = new Set([truncateText(route.model ?? ""), ...(previous?.rejectedModels ?? [])]);
    const entry: CooldownEntry = {
      ...scope,
      provider,
      credential,
      rejectedModels: [...rejectedModels].slice(0, MAX_REJECTED_MODELS),
      startedAt: now,
      reset,
      durationMs: Math.min(reset ? getDelayMs(reset) : MAX_COOLDOWN_MS, MAX_COOLDOWN_MS),
      isBalance: !reset && exhaustion.isBalance === true,
    };
    setBounded(this.entries, key, entry, MAX_COOLDOWN_CACHE_ENTRIES);
    setBounded(this.rejectionCauses, buildAgentModelKey(sender, route), entry, MAX_COOLDOWN_CACHE_ENTRIES);
  }

  /**
   * Call this when a request has ended. Clears the cause of an earlier request's rejection and, if `isSuccess`, the
   * cooldowns on `route`. Keeps those that began at or after `sentAt`, because the response may predate them.
   */
  recordCompletion(sender: RequestSender, route: Route, sentAt: Instant, isSuccess: boolean): void {
    const isOutdated = ({ startedAt }: CooldownEntry) => startedAt.monotonicMs < sentAt.monotonicMs;
    const causeKey = buildAgentModelKey(sender, route);
    const cause = this.rejectionCauses.get(causeKey);
    if (cause && isOutdated(cause)) this.rejectionCauses.delete(causeKey);
    if (!isSuccess) return;
    for (const [key, entry] of this.entries)
      if (isOutdated(entry) && isApplicable(entry, sender, route)) this.entries.delete(key);
  }

  getRejectionCause(sender: RequestSender, route: Route, now: Instant): RejectionCause | undefined {
    const entry = this.rejectionCauses.get(buildAgentModelKey(sender, route));
    return entry && { cooldown: toCooldown(entry, now), rejectedAt: entry.startedAt };
  }

  /**
   * Returns the active cooldown on `route`. If several apply, returns the one that expires last. With `recentAt`,
   * ignores a cooldown that began long enough before that instant for a top-up.
   */
  findCooldown(sender: RequestSender, route: Route, now: Instant, recentAt?: Instant): Cooldown | undefined {
    const isRecent = ({ startedAt }: CooldownEntry) =>
      !recentAt || getElapsedMs(startedAt, now) - getElapsedMs(recentAt, now) < MIN_TOP_UP_MS;
    const entry = this.getActiveEntries(now).find((entry) => isApplicable(entry, sender, route) && isRecent(entry));
    return entry && toCooldown(entry, now);
  }

  hasActiveCooldown(now: Instant): boolean {
    return this.getActiveEntries(now).length > 0;
  }

  hasActiveLoginCooldown(now: Instant): boolean {
    return this.getActiveEntries(now).some(({ provider }) => isAnthropic(provider));
  }

  /** Returns the active cooldowns of all Claude logins, and of the API keys in `credentials`. */
  listCooldowns(credentials: ReadonlyArray<string | undefined>, now: Instant): Cooldown[] {
    return this.getActiveEntries(now)
      .filter(({ provider, credential }) => isAnthropic(provider) || credentials.includes(credential))
      .map((entry) => toCooldown(entry, now));
  }

  private getActiveEntries(now: Instant): CooldownEntry[] {
    return [...this.entries.values()]
      .filter((entry) => getRemainingMs(entry, now) > 0)
      .sort((a, b) => getRemainingMs(b, now) - getRemainingMs(a, now));
  }
}

const isApplicable = (entry: CooldownEntry, { credential }: RequestSender, { backend, model = "" }: Route): boolean =>
  entry.provider.id === backend.provider.id &&
  entry.credential === credential &&
  (entry.rejectedModels.includes(truncateText(model)) || entry.coversModel(model));
