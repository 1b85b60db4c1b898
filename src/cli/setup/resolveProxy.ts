import { randomBytes } from "node:crypto";
import * as Context from "effect/Context";
import * as Effect from "effect/Effect";
import * as Redacted from "effect/Redacted";
import { pickClientEnv, pickShellEnv } from "../../domain/claudeCode/env.ts";
import type { ClaudeSettings } from "../../domain/claudeCode/settings.ts";
import { getSettingsEnv } from "../../domain/claudeCode/settings.ts";
import type { Env } from "../../domain/config.ts";
import { CONFIG_OPTIONS, filterEnv, mergeEnv, parseConfiguredPort } from "../../domain/config.ts";
import { belongsInEnvFile } from "../../domain/providers/variables.ts";
import type { RoutingTable } from "../../domain/routing/route.ts";
import { parseSecret } from "../../domain/secret.ts";
import type { ProfileSnapshot, ProxyLaunchSpec } from "../../domain/setup/plan.ts";
import { isThirdPartyProfile } from "../../domain/setup/plan.ts";
import { buildProxyEndpoint, isProxyEndpointUrl } from "../../domain/setup/proxyEndpoint.ts";
import { getSettingsBaseUrl } from "../../domain/setup/receipt.ts";
import { isOutdated } from "../../host/control.ts";
import { toPreviewSources } from "../../host/loadConfig.ts";
import { getNetworkEnv, omitProjectEnv } from "../../host/spawn.ts";
import { buildConfigSnapshot } from "../../layers/ConfigStore.ts";
import type { ConfigSnapshot } from "../../services/ConfigStore.ts";
import { BackendTable, CurrentConfig, getProxyBaseUrl } from "../../services/ConfigStore.ts";
import { Daemon, PortInUseError, ProxyUnresponsiveError } from "../../services/Daemon.ts";
import { Environment } from "../../services/Environment.ts";

export const generateSecret = (): string => randomBytes(32).toString("hex");

/**
 * Computes the background proxy's configuration from `profileSnapshot` with `envUpdates` applied, without reading the
 * proxy's files.
 */
export const previewConfig = (profileSnapshot: ProfileSnapshot, envUpdates: Env) =>
  Effect.map(Environment, ({ env, paths }) => {
    const sources = toPreviewSources(envUpdates, getNetworkEnv(env, paths));
    return buildConfigSnapshot(profileSnapshot, paths, sources).snapshot;
  });

export interface ResolvedProxy extends ProxyLaunchSpec {
  /** The proxy's configuration, including its port and secret. */
  readonly snapshot: ConfigSnapshot;
}

/**
 * Resolves the proxy's address and secret. If another service uses the port, selects a free one, unless PROXY_PORT is
 * set.
 */
export const resolveProxy = Effect.fnUntraced(function* (profileSnapshot: ProfileSnapshot, envUpdates: Env) {
  const daemon = yield* Daemon;
  const secret = parseSecret(profileSnapshot.secretText) ?? generateSecret();
  const profileWithSecret = { ...profileSnapshot, secretText: secret };
  const requestedSnapshot = yield* previewConfig(profileWithSecret, envUpdates);
  const config = Context.get(requestedSnapshot, CurrentConfig);
  const { host, token } = config;
  const portStatus = yield* Effect.provideContext(daemon.probePort(config), requestedSnapshot);
  if (portStatus.kind === "busy") return yield* new ProxyUnresponsiveError({ port: config.port, pid: portStatus.pid });
  const isExplicitPort = parseConfiguredPort(Redacted.value(config.env)) !== undefined;
  // Moving to another port would leave the user's legacy proxy running with their keys.
  if (portStatus.kind === "unverified" && (isExplicitPort || portStatus.reason === "legacyRelease")) {
    return yield* new PortInUseError({ port: config.port, listener: portStatus });
  }
  const buildEndpoint = (port: number, table: RoutingTable) =>
    buildProxyEndpoint(getProxyBaseUrl({ host, port, secret: Redacted.make(secret), token }), token, table);
  const defaultEndpoint = buildEndpoint(config.port, Context.get(requestedSnapshot, BackendTable));
  // A gateway's port stays reserved while the gateway is stopped.
  const isGatewayPort =
    isProxyEndpointUrl(getSettingsBaseUrl(profileSnapshot.settings), defaultEndpoint) &&
    isThirdPartyProfile(profileSnapshot, defaultEndpoint);
  const needsNewPort = !isExplicitPort && (portStatus.kind === "unverified" || isGatewayPort);
  const port = needsNewPort ? yield* daemon.findFreePort(host) : config.port;
  const portOverride = needsNewPort ? { [CONFIG_OPTIONS.port.variable]: String(port) } : {};
  const snapshot = needsNewPort
    ? yield* previewConfig(profileWithSecret, { ...envUpdates, ...portOverride })
    : requestedSnapshot;
  // Version 1.0 read its configuration from `env` in settings.json.
  const legacySnapshot = yield* previewConfig(
    profileSnapshot,
    mergeEnv(filterEnv(getSettingsEnv(profileSnapshot.settings), belongsInEnvFile)),
  );
  const table = Context.get(snapshot, BackendTable);
  const isCurrent = portStatus.kind === "verified" && !isOutdated(portStatus.status);
  return {
    address: { host, port },
    secret,
    running: needsNewPort ? "closed" : isCurrent ? "current" : "status" in portStatus ? "outdated" : "closed",
    endpoint: buildEndpoint(port, table),
    table,
    previousTable: Context.get(legacySnapshot, BackendTable),
    snapshot,
  } satisfies ResolvedProxy;
});

/**
 * Returns the Claude Code variables that the user's shell sets. Excludes project variables, which a subprocess of
 * Claude Code inherits.
 */
export const getClientShellEnv = (settings: ClaudeSettings) =>
  Effect.map(Environment, ({ env }) => pickClientEnv(pickShellEnv(omitProjectEnv(env), getSettingsEnv(settings))));
