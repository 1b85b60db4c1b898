import * as Clock from "effect/Clock";
import * as Effect from "effect/Effect";
import { findUnavailableReasons } from "../domain/models/availability.ts";
import type { ModelEntry } from "../domain/models/schema.ts";
import { claude } from "../domain/providers/builtIn/claude.ts";
import { readWorkingDirectoryAllowlist } from "../host/allowlistFiles.ts";
import { readCachedClaudeQuota } from "../host/claudeQuotaCache.ts";
import { CurrentConfig } from "../services/ConfigStore.ts";
import { Daemon } from "../services/Daemon.ts";
import { Discovery } from "../services/Discovery.ts";
import { Environment } from "../services/Environment.ts";
import { Quota } from "../services/Quota.ts";
import { Router } from "../services/Router.ts";
import { FetchError } from "../services/Upstream.ts";
import { getUserPaths } from "./runtime.ts";

// No longer than the timeout of the concurrent model listing, so that a slow quota endpoint adds no more delay.
const QUOTA_TIMEOUT_MS = 2500;
const MAX_CONCURRENT_ROUTE_QUERIES = 8;

const fetchCooldowns = Effect.gen(function* () {
  const daemon = yield* Daemon;
  return (yield* daemon.probePort(yield* CurrentConfig)).kind === "verified" ? yield* daemon.fetchCooldowns : [];
});

/** Omits each backend whose quota cannot be fetched. */
const fetchQuotas = Quota.use(({ sources }) =>
  Effect.forEach(
    sources,
    ({ backend, fetchQuota }) =>
      Effect.match(Effect.timeout(fetchQuota, QUOTA_TIMEOUT_MS), {
        onSuccess: ({ reading }) => [[backend, reading] as const],
        onFailure: () => [],
      }),
    { concurrency: "unbounded" },
  ),
).pipe(Effect.map((results) => results.flat()));

/** Queries the router, because an allowlist can exclude single models of a backend, such as those on a remote host. */
const findExcludedIds = Effect.fnUntraced(function* (entries: ReadonlyArray<ModelEntry>) {
  const allowlist = readWorkingDirectoryAllowlist((yield* Environment).env);
  if (allowlist.length === 0) return [];
  const { route } = yield* Router;
  return yield* Effect.filter(
    entries.map(({ id }) => id),
    (model) => Effect.isFailure(route({ model, allowlist })),
    { concurrency: MAX_CONCURRENT_ROUTE_QUERIES },
  );
});

/** Lists the models, with the reason for each one that cannot be used now from the working directory. */
export const listModelsWithAvailability = Effect.gen(function* () {
  const [listing, cooldowns, quotas] = yield* Effect.all(
    [(yield* Discovery).listModels(), fetchCooldowns, fetchQuotas],
    {
      concurrency: "unbounded",
    },
  );
  const now = yield* Clock.currentTimeMillis;
  const connectionErrors = (["network", "timeout"] as const).map((code) => new FetchError({ code }).message);
  const unavailableReasons = findUnavailableReasons(listing.entries, {
    excludedIds: new Set(yield* findExcludedIds(listing.entries)),
    unreachableBackends: new Set(
      listing.errors.filter(({ message }) => connectionErrors.includes(message)).map(({ provider }) => provider),
    ),
    cooldowns,
    quotasByBackend: new Map([...quotas, [claude.id, readCachedClaudeQuota(yield* getUserPaths, now)?.reading]]),
    now,
  });
  return { ...listing, unavailableReasons };
});
