import * as Context from "effect/Context";
import * as Data from "effect/Data";
import type * as Effect from "effect/Effect";
import { KEY_COMMAND_HINT } from "../domain/providers/hints.ts";
import type { Allowlist } from "../domain/routing/allowlist.ts";
import type { RouteQuery } from "../domain/routing/request.ts";
import type { Route } from "../domain/routing/route.ts";
import type { SessionQuery } from "./Allowlists.ts";
import type { BackendTable, CurrentConfig } from "./ConfigStore.ts";
import type { KeyCommandError } from "./KeyCommands.ts";

/** No backend may receive the request, so it is not forwarded. */
export class RoutingError extends Data.TaggedError("RoutingError")<{
  readonly requestedModel: string | undefined;
  /** The routing rule's explanation, followed by the remedy. */
  readonly reason: string;
  readonly cause?: unknown;
}> {
  static fromKeyCommand(requestedModel: string | undefined, cause: KeyCommandError): RoutingError {
    const reason = `${cause.provider.name} has no valid API key, because ${cause.message}. ${KEY_COMMAND_HINT}`;
    return new RoutingError({ requestedModel, reason, cause });
  }

  override get message(): string {
    return this.reason;
  }
}

/** The session's allowlist applies in addition to `allowlist`. */
export type SessionRouteQuery = RouteQuery &
  SessionQuery & {
    /** Whether the request will be forwarded, so that the backend's key command must run. */
    readonly requiresKey?: boolean;
  };

export interface AllowedRoute extends Route {
  /** The allowlist that permitted this route. */
  readonly allowlist: Allowlist;
}

/** Routes or rejects a request. The proxy and the commands share this service, so their results cannot differ. */
export class Router extends Context.Service<
  Router,
  {
    /** Reads the configuration snapshot of the caller, because the configuration can change between requests. */
    readonly route: (
      query: SessionRouteQuery,
    ) => Effect.Effect<AllowedRoute, RoutingError, BackendTable | CurrentConfig>;
  }
>()("cc-proxy/Router") {}
