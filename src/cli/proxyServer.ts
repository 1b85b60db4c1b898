// Composes and runs the proxy server. This is the only file that imports both `http/` and `layers/`.

import { mkdirSync, writeFileSync } from "node:fs";
import * as Console from "effect/Console";
import * as Context from "effect/Context";
import * as Effect from "effect/Effect";
import * as Layer from "effect/Layer";
import * as Redacted from "effect/Redacted";
import { formatHttpUrl, parseLastAddress } from "../domain/address.ts";
import { CONFIG_OPTIONS, type Env } from "../domain/config.ts";
import { BUNDLES } from "../domain/paths.ts";
import { getBackendBaseUrl, isAnthropic } from "../domain/providers/provider.ts";
import { parseSecret } from "../domain/secret.ts";
import { buildProxyEndpoint } from "../domain/setup/proxyEndpoint.ts";
import { escapeControlCharacters, formatColumns, serializeJsonFile } from "../domain/text.ts";
import { tryReadFile } from "../host/fs.ts";
import type { ConfigSources } from "../host/loadConfig.ts";
import { getBundlePath, getNetworkEnv } from "../host/spawn.ts";
import { Listener } from "../http/listener.ts";
import { type ListenError, ServerLive } from "../http/server.ts";
import { makeProxyLayer } from "../layers/app.ts";
import { FileAndStdoutLogLive, FileLogLive, UsageHistoryLogLive } from "../layers/RequestLog.ts";
import { UpstreamLive } from "../layers/upstream/index.ts";
import { BackendTable, CurrentConfig, getProxyBaseUrl } from "../services/ConfigStore.ts";
import { Daemon, isBackgroundProxy } from "../services/Daemon.ts";
import { Environment } from "../services/Environment.ts";
import { Profile } from "../services/Profile.ts";
import { UserFiles } from "../services/UserFiles.ts";
import {
  CommandError,
  getCliCommand,
  getUserPaths,
  printConfigWarnings,
  replaceSignalHandlers,
  withConfigOverrides,
} from "./runtime.ts";
import { rejectSudo } from "./setup/preconditions.ts";
import { generateSecret } from "./setup/resolveProxy.ts";

/**
 * Generates a secret, and stores it unless the secret file exists. The result is the default for a home directory that
 * is not writable. The write is exclusive, so only one of several concurrently starting replicas succeeds.
 */
const ensureSecret = Effect.gen(function* () {
  const { userDir, secretFile } = yield* getUserPaths;
  const secret = generateSecret();
  const writeSecret = Effect.try(() => {
    mkdirSync(userDir, { recursive: true, mode: 0o700 });
    writeFileSync(secretFile, `${secret}\n`, { flag: "wx", mode: 0o600 });
  });
  yield* Effect.ignore(Effect.andThen(rejectSudo, writeSecret));
  return secret;
});

const printAccessInstructions = Effect.gen(function* () {
  const { host, secret, token, membersByToken } = yield* CurrentConfig;
  const { port } = yield* Listener;
  const { secretFile } = yield* getUserPaths;
  const members = [...Redacted.value(membersByToken).values()].sort();
  if (members.length > 0) return yield* Console.error(`Members: ${escapeControlCharacters(members.join(", "))}`);
  if (token || !secret) return;
  const command = yield* getCliCommand(getBundlePath(BUNDLES.cli));
  yield* Console.error(
    parseSecret(tryReadFile(secretFile))
      ? `Clients require the proxy's access key. \`${command} url --port ${port}\` prints the base URL that includes it.`
      : `Cannot store a secret in ${secretFile}, so this base URL is valid only until the proxy exits: ${getProxyBaseUrl({ host, port, secret })}\nSet PROXY_AUTH_TOKEN for persistent access.`,
  );
});

const printStartupSummary = Effect.gen(function* () {
  const { host } = yield* CurrentConfig;
  const { port } = yield* Listener;
  const { backends, ready, defaultBackend } = yield* BackendTable;
  const rows = ready.map((backend) => [
    `  ${backend.provider.id}`,
    getBackendBaseUrl(backend),
    backend === defaultBackend ? "(default)" : "",
  ]);
  yield* Console.log(`cc-proxy listening on ${formatHttpUrl(host, port)}`);
  yield* Console.error(formatColumns(rows));
  yield* printAccessInstructions;
  yield* printConfigWarnings;
  for (const backend of backends.values()) {
    if (backend.state === "ready" || (backend.state === "unset" && backend !== defaultBackend)) continue;
    yield* Console.error(`Requests will be rejected for ${backend.provider.name}, ${backend.reason}`);
  }
  if (ready.every(({ provider }) => isAnthropic(provider))) {
    yield* Console.error("No other backend is configured. Run `cc-proxy setup` to add API keys.");
  }
});

const serveUntilDrained = Effect.gen(function* () {
  const { drain, awaitDrained } = yield* Listener;
  let signalCount = 0;
  yield* replaceSignalHandlers(() => (signalCount++ === 0 ? drain() : process.exit(1)));
  yield* printStartupSummary;
  yield* awaitDrained;
});

const requireValidConfig = Layer.effectDiscard(
  CurrentConfig.use(({ configErrors, reservedNameErrors }) => {
    const fatalError = configErrors.find((message) => !reservedNameErrors.includes(message));
    // A reserved name may be the cause, as with a public `PROXY_HOST` whose only token is in a `_FILE` variable.
    return fatalError ? new CommandError({ reason: [fatalError, ...reservedNameErrors].join("\n") }) : Effect.void;
  }),
);

const useEphemeralPort = Layer.effect(
  CurrentConfig,
  Effect.map(CurrentConfig, (config) => ({ ...config, port: 0 })),
);

/** Records the path and version of this Node executable, so that the launcher can reuse a Node that is known to work. */
const recordNodePath = Effect.gen(function* () {
  const { paths } = yield* Environment;
  yield* Effect.ignore(
    Effect.try(() => writeFileSync(paths.nodePathFile, `${process.execPath}\n${process.version}\n`, { mode: 0o600 })),
  );
});

/**
 * Records this process's pid, or drains if the address file says that the proxy was stopped or moved to another port.
 * The parent process may have timed out, so it cannot do either. `stop` writes the file before it probes the port, and
 * this reads the file after listening, so at least one of them observes the other.
 */
const recordPidOrDrain = Effect.gen(function* () {
  const { addressFile } = yield* getUserPaths;
  const { port, drain } = yield* Listener;
  const lastAddress = parseLastAddress(tryReadFile(addressFile));
  if (lastAddress.stopped || (lastAddress.port ?? port) !== port) return drain();
  yield* Effect.ignore(
    (yield* UserFiles).writeFile(addressFile, serializeJsonFile({ ...lastAddress, pid: process.pid })),
  );
});

/** `beforeListening` may abort the startup, or override the configured address. */
const makeServerLayer = <E>(
  sources: ConfigSources,
  logLayer: typeof FileLogLive,
  beforeListening: Layer.Layer<never, E, CurrentConfig>,
) =>
  ServerLive.pipe(
    Layer.provide([Layer.provide(UsageHistoryLogLive, logLayer), beforeListening]),
    Layer.provideMerge(makeProxyLayer(sources)),
    Layer.provide(UpstreamLive),
  );

/** Starts a proxy in this process, on an ephemeral loopback port, until the scope closes. `env` overrides `~/.env`. */
export const startInProcessProxy = Effect.fnUntraced(function* (env: Env) {
  yield* rejectSudo;
  // The lock prevents a concurrent `run` from reading a partially written secret.
  const secret = yield* Effect.scoped(Effect.andThen((yield* Profile).acquireLock, ensureSecret));
  const host = CONFIG_OPTIONS.host.defaultValue;
  const { env: shellEnv, paths } = yield* Environment;
  const overrides = { ...env, [CONFIG_OPTIONS.host.variable]: host };
  const services = yield* Layer.build(
    makeServerLayer({ overrides, defaults: getNetworkEnv(shellEnv, paths), secret }, FileLogLive, useEphemeralPort),
  );
  const { port } = Context.get(services, Listener);
  const config = Context.get(services, CurrentConfig);
  const table = Context.get(services, BackendTable);
  yield* Effect.provideContext(printConfigWarnings, services);
  const url = getProxyBaseUrl({ host, port, secret: config.secret });
  return { address: { host, port }, endpoint: buildProxyEndpoint(url, config.token, table), table };
});

/** Runs the proxy until it is drained. It starts despite invalid values in `~/.env`, because Claude Code depends on it. */
export const runBackgroundProxy = (networkEnv: Env) =>
  recordPidOrDrain.pipe(
    Effect.andThen(recordNodePath),
    Effect.andThen(serveUntilDrained),
    Effect.provide(makeServerLayer({ defaults: networkEnv }, FileLogLive, Layer.empty)),
  );

/**
 * Stops the user's background proxy if it holds the port, as when the hook started it during a service's restart. Keeps
 * the profile lock until the scope closes, so that the hook cannot take the port again.
 */
const stopBackgroundProxy = Effect.fnUntraced(function* (listenError: ListenError) {
  if (listenError.code !== "EADDRINUSE") return yield* listenError;
  yield* Effect.mapError(rejectSudo, () => listenError);
  yield* (yield* Profile).acquireLock;
  const [config, daemon] = [yield* CurrentConfig, yield* Daemon];
  const portStatus = yield* daemon.probePort(config);
  if (!isBackgroundProxy(portStatus, config.lastAddress)) return yield* listenError;
  yield* daemon.stopProxy(config);
  yield* Console.error(`Replacing the background proxy (pid ${config.lastAddress.pid}).`);
});

/** Runs the proxy until it is drained, and fails if the configuration is invalid. `overrides` overrides `~/.env`. */
export const runForegroundProxy = Effect.fnUntraced(function* (overrides: Env, logDestination: "file" | "stdout") {
  const sources: ConfigSources = { overrides, secret: yield* ensureSecret };
  const logLayer = logDestination === "file" ? FileLogLive : FileAndStdoutLogLive;
  const scope = yield* Effect.scope;
  const startServer = () => Layer.buildWithScope(makeServerLayer(sources, logLayer, requireValidConfig), scope);
  const services = yield* Effect.catchTag(startServer(), "ListenError", (listenError) =>
    Effect.scoped(Effect.andThen(withConfigOverrides(overrides)(stopBackgroundProxy(listenError)), startServer)),
  );
  yield* Effect.provideContext(serveUntilDrained, services);
}, Effect.scoped);
