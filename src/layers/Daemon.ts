import { closeSync, existsSync, mkdirSync, openSync, statSync, truncateSync } from "node:fs";
import { createServer } from "node:net";
import { basename, dirname, join } from "node:path";
import * as Effect from "effect/Effect";
import * as Layer from "effect/Layer";
import * as Option from "effect/Option";
import * as Random from "effect/Random";
import * as Redacted from "effect/Redacted";
import * as Schedule from "effect/Schedule";
import type { Address } from "../domain/address.ts";
import { filterEnv, isNetworkVariable } from "../domain/config.ts";
import { COOLDOWNS_PATH, type Cooldown } from "../domain/failover/protocol.ts";
import { asArray, getField, parseJson } from "../domain/json/accessors.ts";
import { deriveAccessKey } from "../domain/secret.ts";
import { PID_HEADER } from "../domain/status.ts";
import { callProxy, challengeListener, type PortStatus } from "../host/control.ts";
import { buildBackgroundEnv, canSignalProcess, spawnDetachedCli } from "../host/spawn.ts";
import { CurrentConfig } from "../services/ConfigStore.ts";
import type { PortProbeResult } from "../services/Daemon.ts";
import { Daemon, ProxyUnresponsiveError, StartupTimeoutError } from "../services/Daemon.ts";
import { Environment } from "../services/Environment.ts";

const CALL_TIMEOUT_MS = 1000;
// Allows time for the proxy to query a backend.
const QUERY_TIMEOUT_MS = 10_000;
const POLL_DELAY = "20 millis";

const OUTPUT_FILE = "output.log";
const MAX_OUTPUT_BYTES = 1_000_000;

/**
 * Opens the file for the proxy's stdout and stderr. It stays open, so it cannot be the request log, which is rotated.
 * Returns `undefined` on failure, so that the proxy still starts.
 */
const openOutputFile = (path: string) =>
  Effect.try(() => {
    mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
    const size = statSync(path, { throwIfNoEntry: false })?.size ?? 0;
    if (size > MAX_OUTPUT_BYTES) truncateSync(path);
    return openSync(path, "a", 0o600);
  }).pipe(
    (open) => Effect.acquireRelease(open, (descriptor) => Effect.sync(() => closeSync(descriptor))),
    Effect.orElseSucceed(() => undefined),
  );

/** Repeats `poll` until its result satisfies `predicate`. Returns `None` after `timeoutMs`. */
export const pollUntil = <Value, Requirements>(
  poll: Effect.Effect<Value, never, Requirements>,
  predicate: (value: Value) => boolean,
  timeoutMs: number,
) =>
  poll.pipe(
    Effect.repeat({ schedule: Schedule.spaced(POLL_DELAY), until: predicate }),
    Effect.timeoutOption(timeoutMs),
  );

const challengeAddress = (address: Address) =>
  CurrentConfig.use(({ secret }) =>
    Effect.promise(() => challengeListener(address, secret && Redacted.value(secret), CALL_TIMEOUT_MS)),
  );

const queryProxy = Effect.fnUntraced(function* (requestLine: string, headerLines: ReadonlyArray<string> = []) {
  const config = yield* CurrentConfig;
  const key = config.secret && deriveAccessKey(Redacted.value(config.secret), config.port);
  const headers = [`authorization: Bearer ${key}`, ...headerLines];
  const response = yield* Effect.promise(() => callProxy(config, requestLine, QUERY_TIMEOUT_MS, headers));
  return typeof response === "string" ? undefined : parseJson(response.body);
});

const fetchCooldowns = Effect.map(
  queryProxy(`GET ${COOLDOWNS_PATH}`),
  (response) => asArray(getField(response, "spent")) as Cooldown[],
);

const isPortFree = (host: string, port: number) =>
  Effect.callback<boolean>((resume) => {
    const server = createServer().on("error", () => resume(Effect.succeed(false)));
    server.listen({ host, port }, () => server.close(() => resume(Effect.succeed(true))));
  });

// Below the ephemeral port range, where an outgoing connection could occupy the port before the next start.
const FALLBACK_PORT_RANGE = { first: 14_000, count: 10_000, tries: 50 };

const findFreePort = (host: string) => {
  const randomPort = Effect.map(
    Random.nextIntBetween(0, FALLBACK_PORT_RANGE.count),
    (offset) => FALLBACK_PORT_RANGE.first + offset,
  );
  return Effect.repeat(randomPort, { until: (port) => isPortFree(host, port), times: FALLBACK_PORT_RANGE.tries });
};

const make = Effect.gen(function* () {
  const { env, paths } = yield* Environment;

  /** Whether a legacy proxy with `pid` is likely this user's: they have run a legacy release, and no later one. */
  const isUserLegacyProxy = (pid: number | undefined, { lastAddress, logFile }: CurrentConfig["Service"]) =>
    lastAddress.pid === undefined &&
    [logFile, join(paths.stateDir, basename(paths.defaultLogFile))].some(existsSync) &&
    (pid === undefined || canSignalProcess(pid));

  const probePort = Effect.fnUntraced(function* (
    address: Address,
  ): Effect.fn.Return<PortProbeResult, never, CurrentConfig> {
    const config = yield* CurrentConfig;
    // Retry once, because a proxy that is shutting down closes connections without a response.
    const portStatus = yield* Effect.repeat(challengeAddress(address), {
      while: ({ kind }) => kind === "unresponsive",
      times: 1,
    });
    // Only the user's own legacy proxy must be stopped manually. Another user's is treated as any unverified cc-proxy.
    if (
      portStatus.kind === "unverified" &&
      portStatus.reason === "legacyRelease" &&
      !isUserLegacyProxy(portStatus.pid, config)
    )
      return { kind: "unverified", reason: "challengeFailed" };
    if (portStatus.kind !== "unresponsive") return portStatus;
    const { port, pid } = config.lastAddress;
    return port === address.port && pid !== undefined && canSignalProcess(pid)
      ? { kind: "busy", pid }
      : { kind: "unverified", reason: "noResponse" };
  });

  const stopProxy = Effect.fnUntraced(function* (address: Address) {
    const { secret, readyTimeoutMs } = yield* CurrentConfig;
    const { port } = address;
    const portStatus = yield* probePort(address);
    if (portStatus.kind === "closed" || portStatus.kind === "unverified") return false;
    if (portStatus.kind === "busy") return yield* new ProxyUnresponsiveError({ port, pid: portStatus.pid });

    const { pid } = portStatus.status;
    const key = secret && deriveAccessKey(Redacted.value(secret), port);
    const headers = [...(key ? [`authorization: Bearer ${key}`] : []), ...(pid ? [`${PID_HEADER}: ${pid}`] : [])];
    yield* Effect.promise(() => callProxy(address, "POST /_shutdown", CALL_TIMEOUT_MS, headers));
    const hasStopped = (currentStatus: PortStatus) =>
      currentStatus.kind === "closed" || (currentStatus.kind === "verified" && currentStatus.status.pid !== pid);
    const finalStatus = yield* pollUntil(challengeAddress(address), hasStopped, readyTimeoutMs);
    return Option.isSome(finalStatus) || (yield* new ProxyUnresponsiveError({ port, pid }));
  });

  const startProxy = Effect.gen(function* () {
    const config = yield* CurrentConfig;
    const { readyTimeoutMs } = config;
    const logFile = join(paths.userDir, OUTPUT_FILE);
    // Node reads the certificate variables at startup, before `~/.env` is loaded. The proxy reads the other variables
    // from that file.
    const certificateEnv = filterEnv(
      Redacted.value(config.env),
      (name) => isNetworkVariable(name) && /^(NODE|SSL)_/.test(name),
    );
    const environment = { ...buildBackgroundEnv(env, paths), ...certificateEnv };
    // Use the home directory as the working directory, so that the process does not lock a project directory.
    spawnDetachedCli(["serve-in-background"], environment, paths.home, yield* openOutputFile(logFile));
    const portStatus = Option.getOrUndefined(
      yield* pollUntil(challengeAddress(config), ({ kind }) => kind === "verified", readyTimeoutMs),
    );
    return portStatus?.kind === "verified"
      ? portStatus.status
      : yield* new StartupTimeoutError({ timeoutMs: readyTimeoutMs, logFile });
  }).pipe(Effect.scoped);

  return Daemon.of({
    probePort,
    queryProxy,
    fetchCooldowns,
    findFreePort,
    startProxy,
    stopProxy,
  });
});

export const DaemonLive = Layer.effect(Daemon, make);
