import * as Layer from "effect/Layer";
import type { Env } from "../domain/config.ts";
import type { ConfigSources } from "../host/loadConfig.ts";
import { resolvePaths } from "../host/paths.ts";
import { Environment } from "../services/Environment.ts";
import { AllowlistsLive } from "./Allowlists.ts";
import { makeConfigLayer } from "./ConfigStore.ts";
import { DiscoveryLive } from "./Discovery.ts";
import { FailoverLive } from "./Failover.ts";
import { LocalServersLive } from "./LocalServers.ts";
import { QuotaLive } from "./Quota.ts";
import { RouterLive } from "./Router.ts";
import { SanitizerLive } from "./Sanitizer.ts";
import { UpstreamLive } from "./upstream/index.ts";

export const makeEnvironmentLayer = (env: Env): Layer.Layer<Environment> =>
  Layer.sync(Environment, () => ({ env, paths: resolvePaths(env) }));

const RoutingAndDiscoveryLive = Layer.provideMerge(Layer.mergeAll(RouterLive, DiscoveryLive), [
  LocalServersLive,
  AllowlistsLive,
]);

/** The proxy's services. The caller provides `Environment`, `UserFiles`, `Upstream` and `RequestLog`. */
export const makeProxyLayer = (sources: ConfigSources) =>
  Layer.mergeAll(
    makeConfigLayer(sources, { isProxy: true }),
    SanitizerLive,
    Layer.provideMerge(FailoverLive, RoutingAndDiscoveryLive),
  );

/** The services for commands that resolve routes or call backends directly. */
export const BackendServicesLive = Layer.provideMerge(Layer.mergeAll(RoutingAndDiscoveryLive, QuotaLive), UpstreamLive);
