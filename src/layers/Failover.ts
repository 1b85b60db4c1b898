import { hash } from "node:crypto";
import * as Clock from "effect/Clock";
import * as Effect from "effect/Effect";
import * as Layer from "effect/Layer";
import * as Redacted from "effect/Redacted";
import { isModelDenied } from "../domain/claudeCode/modelSlots.ts";
import { isBalanceMessage } from "../domain/failover/balance.ts";
import { CooldownCache, type QuotaExhaustion, type RequestSender } from "../domain/failover/cooldownCache.ts";
import { resolveFailoverModel, summarizeRejection } from "../domain/failover/failoverModel.ts";
import type { Instant } from "../domain/failover/instant.ts";
import {
  type FailoverDecision,
  type FailoverModel,
  formatCooldownReason,
  MAX_LONG_POLL_MS,
} from "../domain/failover/protocol.ts";
import { parseQuotaHeaders } from "../domain/failover/quotaHeaders.ts";
import { Failure, isFailure } from "../domain/failure.ts";
import { stripContextSuffix } from "../domain/models/id.ts";
import { type Backend, getBackendBaseUrl, isAnthropic } from "../domain/providers/provider.ts";
import { resolveModelArgument } from "../domain/routing/modelArgument.ts";
import type { Route } from "../domain/routing/route.ts";
import { listPickerModelIds } from "../domain/setup/roles.ts";
import { escapeControlCharacters, truncateText } from "../domain/text.ts";
import { tryReadJson } from "../host/fs.ts";
import { BackendTable, CurrentConfig } from "../services/ConfigStore.ts";
import { Environment } from "../services/Environment.ts";
import { type AgentIdentity, type ClientIdentity, Failover, type FailoverQuery } from "../services/Failover.ts";
import { Router } from "../services/Router.ts";

// Claude Code's dialog shows at most four options, and one of them is to wait for the reset.
const MAX_OFFERS = 3;

type Selection = Pick<FailoverDecision, "standIn" | "skipped">;

const hashSecrets = (secrets: ReadonlyArray<unknown>): string => hash("sha256", secrets.join("\n"));

const hashBackendKey = (backend: Backend): string =>
  hashSecrets([getBackendBaseUrl(backend), backend.key && Redacted.value(backend.key)]);

/** A cooldown applies to one credential: the client's login for Claude, and the API key for any other backend. */
const buildSender = (identity: AgentIdentity, { backend }: Route, loginDigest: string | undefined): RequestSender => ({
  session: identity.sessionId,
  agent: identity.agentId,
  credential: isAnthropic(backend.provider) ? loginDigest : hashBackendKey(backend),
});

export const FailoverLive = Layer.effect(
  Failover,
  Effect.gen(function* () {
    const router = yield* Router;
    const { paths } = yield* Environment;
    const clock = yield* Clock.Clock;
    const cooldowns = new CooldownCache();

    const registerLogin = ({ sessionId, loginSecrets }: ClientIdentity): string => {
      const loginDigest = hashSecrets(loginSecrets);
      if (sessionId) cooldowns.recordLogin(sessionId, loginDigest);
      return loginDigest;
    };

    const readClocks = (): Instant => ({
      wallMs: clock.currentTimeMillisUnsafe(),
      monotonicMs: Number(clock.monotonicTimeNanosUnsafe()) / 1e6,
    });

    const trackRequest: Failover["Service"]["trackRequest"] = (client, route, path) => {
      const sender = buildSender(client, route, registerLogin(client));
      // Other endpoints, such as `count_tokens`, can succeed while the quota is exhausted.
      const isGeneration = path === "/v1/messages";
      const sentAt = readClocks();
      let isSuccess = false;
      const recordExhaustion = (exhaustion: QuotaExhaustion) =>
        cooldowns.recordQuotaExhaustion(sender, route, exhaustion, readClocks());
      return {
        onHead: (head) => {
          const status = head.statusCode;
          const { exhaustion, isFromGateway, gatewayBackendId } = parseQuotaHeaders(head, route.model);
          isSuccess = status === 200;
          if (exhaustion) recordExhaustion({ ...exhaustion, status });
          return {
            headerExhaustion: isFromGateway ? exhaustion : undefined,
            onError: () => {
              isSuccess = false;
            },
            onQuotaExhausted: (reset, message) =>
              recordExhaustion({
                ...(exhaustion ?? { reset, backendId: gatewayBackendId }),
                status,
                isBalance: isBalanceMessage(message),
              }),
          };
        },
        onEnd: (isComplete) => {
          if (isGeneration) cooldowns.recordCompletion(sender, route, sentAt, isSuccess && isComplete);
        },
      };
    };

    const findRoute = ({ routing }: FailoverQuery, model: string) =>
      Effect.orElseSucceed(router.route({ ...routing, model }), () => undefined);

    const buildQuerySender = ({ agent, routing }: FailoverQuery, route: Route): RequestSender =>
      buildSender(agent, route, cooldowns.getLogin(routing.sessionId ?? ""));

    const awaitCooldownEnd = Effect.fnUntraced(function* (query: FailoverQuery) {
      const route = yield* findRoute(query, query.model);
      const now = readClocks();
      const cooldown = route && cooldowns.findCooldown(buildQuerySender(query, route), route, now);
      if (cooldown) yield* Effect.sleep(Math.min(Date.parse(cooldown.retryAt) - now.wallMs, MAX_LONG_POLL_MS));
    });

    const resolveFailover = Effect.fnUntraced(function* (query: FailoverQuery) {
      const [{ failoverModels: configuredModels }, table] = [yield* CurrentConfig, yield* BackendTable];
      const resolveEntry = (entry: string) =>
        stripContextSuffix(resolveModelArgument(entry, listPickerModelIds(tryReadJson(paths.settingsFile)), table));
      const findCooldown = (route: Route, recentAt?: Instant) =>
        cooldowns.findCooldown(buildQuerySender(query, route), route, readClocks(), recentAt);

      /** Returns the failover model for `model`, or the reason that it is ineligible. */
      const evaluateCandidate = (model: string, recentAt?: Instant) =>
        Effect.match(router.route({ ...query.routing, model }), {
          onFailure: ({ message }) => new Failure(summarizeRejection(model, message)),
          onSuccess: (route) => {
            if (isModelDenied(query.deniedModels, model)) return new Failure("listed in deniedModels");
            const cooldown = findCooldown(route, recentAt);
            return cooldown
              ? new Failure(formatCooldownReason(cooldown, clock.currentTimeMillisUnsafe()))
              : resolveFailoverModel(model, route, query.availableModels);
          },
        });

      const selectFailoverModel = Effect.fnUntraced(function* (recentAt?: Instant) {
        const skipped: string[] = [];
        for (const model of new Set([...configuredModels.map(resolveEntry), ...query.selectedModels])) {
          const result = yield* evaluateCandidate(model, recentAt);
          if (!isFailure(result)) return { standIn: result, skipped };
          skipped.push(`${escapeControlCharacters(truncateText(model))}: ${result.message}.`);
        }
        return { skipped };
      });

      const triedRoute = query.triedModel ? yield* findRoute(query, query.triedModel) : undefined;
      const route = yield* findRoute(query, query.model);
      const cause =
        triedRoute && cooldowns.getRejectionCause(buildQuerySender(query, triedRoute), triedRoute, readClocks());
      let cooldown = route && findCooldown(route);
      let selection: Selection = cooldown || cause ? yield* selectFailoverModel() : { skipped: [] };
      if (cause && !selection.standIn) {
        // The step would fail, so first retry each model that may have been topped up since its last rejection.
        selection = yield* selectFailoverModel(cause.rejectedAt);
        if (route && cooldown && !selection.standIn && !findCooldown(route, cause.rejectedAt))
          [cooldown, selection] = [undefined, { skipped: [] }];
      }

      const offers: FailoverModel[] = [];
      for (const model of query.candidateModels) {
        const result = yield* evaluateCandidate(model);
        if (!isFailure(result) && !offers.some(({ backend }) => backend === result.backend)) offers.push(result);
        if (offers.length === MAX_OFFERS) break;
      }

      const decision: FailoverDecision = {
        spent: cooldown,
        cause: cause?.cooldown,
        ...(!route && { isRefused: true }),
        ...selection,
        offers,
        hasList: configuredModels.length > 0,
        dependsOnLogin: cooldowns.hasActiveLoginCooldown(readClocks()),
      };
      return decision;
    });

    return Failover.of({
      registerLogin,
      trackRequest,
      hasActiveCooldown: Effect.sync(() => cooldowns.hasActiveCooldown(readClocks())),
      listCooldowns: Effect.map(BackendTable, ({ ready }) =>
        cooldowns.listCooldowns(ready.map(hashBackendKey), readClocks()),
      ),
      awaitCooldownEnd,
      resolveFailover,
    });
  }),
);
