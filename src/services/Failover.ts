import * as Context from "effect/Context";
import type * as Effect from "effect/Effect";
import type { Cooldown, FailoverDecision } from "../domain/failover/protocol.ts";
import type { ResponseHead } from "../domain/failover/quotaHeaders.ts";
import type { ResponseContext } from "../domain/response/rule.ts";
import type { Route } from "../domain/routing/route.ts";
import type { BackendTable, CurrentConfig } from "./ConfigStore.ts";
import type { SessionRouteQuery } from "./Router.ts";

/** The Claude Code session and agent that sent a request. */
export interface AgentIdentity {
  readonly sessionId: string | undefined;
  readonly agentId: string | undefined;
}

export interface ClientIdentity extends AgentIdentity {
  /** The values of the headers that can carry a Claude login. Only their digest is stored. */
  readonly loginSecrets: ReadonlyArray<unknown>;
}

export interface FailoverQuery {
  readonly agent: AgentIdentity;
  /** The routing parameters of the agent's requests, so that each candidate is routed as such a request would be. */
  readonly routing: Omit<SessionRouteQuery, "model">;
  readonly model: string;
  /** The model of the agent's latest failed request. */
  readonly triedModel: string | undefined;
  /** Failover models that the user selected in this session. They rank after `PROXY_WHEN_SPENT`. */
  readonly selectedModels: ReadonlyArray<string>;
  /** Candidates for the dialog in which the user selects a failover model. */
  readonly candidateModels: ReadonlyArray<string>;
  /** Claude Code's `availableModels` setting, or `undefined` if it is unset. */
  readonly availableModels: ReadonlyArray<string> | undefined;
  /** Claude Code's managed `deniedModels` setting. */
  readonly deniedModels: ReadonlyArray<string>;
}

/** Receives the outcome of one upstream request. */
export interface RequestTracker {
  /**
   * Call this before the head is relayed, so that a cooldown is recorded before the client sees the error. Most
   * providers report an exhausted quota only in the body, which the response rules report through the result.
   */
  readonly onHead: (head: ResponseHead) => ResponseContext["limits"];
  /** Call this however the request ends. `isComplete` is whether the whole response was relayed. */
  readonly onEnd: (isComplete: boolean) => void;
}

/** Tracks exhausted quotas and selects failover models. Only the module acts on the result; routing ignores it. */
export class Failover extends Context.Service<
  Failover,
  {
    /** Associates the client's session with its Claude login, because the module's queries carry no login. */
    readonly registerLogin: (client: ClientIdentity) => void;
    /** Call this before the request is sent. */
    readonly trackRequest: (client: ClientIdentity, route: Route, path: string) => RequestTracker;
    readonly hasActiveCooldown: Effect.Effect<boolean>;
    /** The active cooldowns of all Claude logins and of the API keys that are still configured. */
    readonly listCooldowns: Effect.Effect<ReadonlyArray<Cooldown>, never, BackendTable>;
    /** Waits until the cooldown on `query.model` ends, for at most `MAX_LONG_POLL_MS`. */
    readonly awaitCooldownEnd: (query: FailoverQuery) => Effect.Effect<void, never, BackendTable | CurrentConfig>;
    readonly resolveFailover: (
      query: FailoverQuery,
    ) => Effect.Effect<FailoverDecision, never, BackendTable | CurrentConfig>;
  }
>()("cc-proxy/Failover") {}
