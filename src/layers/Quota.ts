import * as Clock from "effect/Clock";
import * as Effect from "effect/Effect";
import * as Layer from "effect/Layer";
import { createCachedQuota } from "../domain/quota/cache.ts";
import type { CurrentConfig } from "../services/ConfigStore.ts";
import { BackendTable } from "../services/ConfigStore.ts";
import { Quota } from "../services/Quota.ts";
import type { Upstream } from "../services/Upstream.ts";
import { fetchEndpoint } from "./upstream/fetchEndpoint.ts";
import { createInvalidResponseError, parseJsonResponse } from "./upstream/fetchJson.ts";

// GLM's quota endpoint has been observed to take 1.9 s.
const QUOTA_TIMEOUT_MS = 4000;

export const QuotaLive = Layer.effect(
  Quota,
  Effect.gen(function* () {
    const services = yield* Effect.context<Upstream | CurrentConfig>();
    const sources = (yield* BackendTable).ready.flatMap((backend) => {
      const source = backend.plan.quota;
      if (source === undefined) return [];
      const plan = backend.plan.name;
      const fetchQuota = Effect.gen(function* () {
        const { json, date } = yield* parseJsonResponse(yield* fetchEndpoint(backend, source, QUOTA_TIMEOUT_MS));
        const quotaStatus = source.parse(json);
        if (quotaStatus === undefined) return yield* createInvalidResponseError();
        return createCachedQuota(plan, quotaStatus, yield* Clock.currentTimeMillis, date);
      }).pipe(Effect.provideContext(services));
      return { backend: backend.provider.id, plan, fetchQuota };
    });
    return { sources };
  }),
);
