import * as Effect from "effect/Effect";
import * as Layer from "effect/Layer";
import { isFailure } from "../domain/failure.ts";
import { routeRequest, validateModelLocation } from "../domain/routing/request.ts";
import type { Route } from "../domain/routing/route.ts";
import { validateAliasOverride } from "../host/unusedLoginStore.ts";
import { Allowlists } from "../services/Allowlists.ts";
import { BackendTable } from "../services/ConfigStore.ts";
import { Environment } from "../services/Environment.ts";
import { KeyCommands } from "../services/KeyCommands.ts";
import { LocalServers } from "../services/LocalServers.ts";
import { Router, RoutingError } from "../services/Router.ts";

const resolveRouteKey = (route: Route) =>
  KeyCommands.use(({ resolveKey }) =>
    Effect.mapBoth(resolveKey(route.backend), {
      onFailure: (cause) => RoutingError.fromKeyCommand(route.model, cause),
      onSuccess: (backend): Route => ({ ...route, backend }),
    }),
  );

export const RouterLive = Layer.effect(
  Router,
  Effect.gen(function* () {
    const { paths } = yield* Environment;
    const allowlists = yield* Allowlists;
    const localServers = yield* LocalServers;
    return Router.of({
      route: Effect.fnUntraced(function* (query) {
        const requestedModel = query.model;
        const allowlist = [...(yield* allowlists.resolve(query)), ...(query.allowlist ?? [])];
        const overrideRejection = query.hasNoAccount && validateAliasOverride(paths, query.sessionId, requestedModel);
        const result = overrideRejection || routeRequest(yield* BackendTable, { ...query, allowlist });
        if (isFailure(result)) return yield* new RoutingError({ requestedModel, reason: result.message });
        // Resolving a local model's location already requires the key.
        const keyedRoute = query.requiresKey && result.backend.keyCommand ? yield* resolveRouteKey(result) : result;
        const route = yield* localServers.resolveLocation(keyedRoute, allowlist.length > 0);
        const rejection = validateModelLocation(allowlist, route);
        if (rejection) return yield* new RoutingError({ requestedModel, reason: rejection.message });
        return { ...route, allowlist };
      }),
    });
  }),
);
