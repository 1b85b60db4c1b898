import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import type { ServerResponse } from "node:http";
import { dirname } from "node:path";
import * as Effect from "effect/Effect";
import * as Layer from "effect/Layer";
import * as ManagedRuntime from "effect/ManagedRuntime";
import { onTestFinished } from "vitest";
import { parseLastAddress } from "../../src/domain/address.ts";
import { buildProxyBaseUrl } from "../../src/domain/claudeCode/env.ts";
import type { LogRecord } from "../../src/domain/logRecord.ts";
import { parseSecret } from "../../src/domain/secret.ts";
import { tryOrUndefined, tryReadFile } from "../../src/host/fs.ts";
import { markFileAsSaved } from "../../src/host/loadConfig.ts";
import { resolvePaths } from "../../src/host/paths.ts";
import { Listener } from "../../src/http/listener.ts";
import { ServerLive } from "../../src/http/server.ts";
import { makeEnvironmentLayer, makeProxyLayer } from "../../src/layers/app.ts";
import { UserFilesLive } from "../../src/layers/UserFiles.ts";
import { UpstreamLive } from "../../src/layers/upstream/index.ts";
import { CurrentConfig } from "../../src/services/ConfigStore.ts";
import { RequestLog } from "../../src/services/RequestLog.ts";
import { sendGet, sendRequest, type TestRequestOptions } from "./client.ts";
import { type Fake, type FakeProviderId, startFake } from "./fakes/index.ts";
import type { FakePlanId } from "./fakes/types.ts";
import { getBundlePath, runCli, startListening } from "./processes.ts";
import {
  buildBackendEnv,
  buildKeyedUrl,
  buildSandboxEnv,
  createTempDirectory,
  type Env,
  findFreePort,
  removeDirectory,
  serializeEnvFile,
  UNREACHABLE_BACKENDS,
  withKnownSecret,
} from "./sandbox.ts";

export function createTempHome() {
  const home = createTempDirectory();
  onTestFinished(() => removeDirectory(home));
  return home;
}

export async function startFakes<V extends FakeProviderId | FakePlanId>(providerIds: V[]) {
  const list = await Promise.all(providerIds.map((providerId) => startFake(providerId)));
  onTestFinished(async () => void (await Promise.all(list.map((fake) => fake.close()))));
  return { list, fakes: Object.fromEntries(list.map((fake, index) => [providerIds[index], fake])) as Record<V, Fake> };
}

/**
 * Creates a temporary home, a fake for each of `providerIds` and a free port. Starts no proxy: `url` is the base URL
 * that `serveBundle` will accept.
 */
export async function createSandbox<V extends FakeProviderId | FakePlanId>(providerIds: V[], extraEnv: Env = {}) {
  const { list, fakes } = await startFakes(providerIds);
  const home = createTempHome();
  const port = await findFreePort();
  const env = buildSandboxEnv(home, { PROXY_PORT: String(port), ...buildBackendEnv(list), ...extraEnv });
  return { fakes, list, home, port, env, url: buildKeyedUrl(port) };
}

/** Starts the proxy in this process, on a real socket. `overrides` replaces services. */
export async function startProxy<V extends FakeProviderId | FakePlanId>(
  providerIds: V[],
  extraEnv: Env = {},
  overrides: Layer.Layer<any> = Layer.empty,
) {
  const testSandbox = await createSandbox(providerIds, extraEnv);
  const log: LogRecord[] = [];
  const memoryLog = Layer.succeed(RequestLog, { write: (record) => Effect.sync(() => void log.push(record)) });
  const ephemeralPort = Layer.effect(
    CurrentConfig,
    Effect.map(CurrentConfig, (settings) => ({ ...settings, port: 0 })),
  );
  const runtime = ManagedRuntime.make(
    ServerLive.pipe(
      Layer.provide([overrides, memoryLog, ephemeralPort]),
      Layer.provide(makeProxyLayer({ overrides: testSandbox.env })),
      Layer.provide(overrides),
      Layer.provide([UpstreamLive, UserFilesLive, makeEnvironmentLayer(testSandbox.env)]),
    ),
  );
  onTestFinished(() => runtime.dispose());
  const listener = await runtime.runPromise(Listener);
  const url = `http://127.0.0.1:${listener.port}`;
  return {
    ...testSandbox,
    url,
    log,
    listener,
    post: (body: TestRequestOptions["body"], options: TestRequestOptions = {}) =>
      sendRequest(url, { body, ...options }),
    get: (path: string, options: TestRequestOptions = {}) => sendGet(url, path, options),
    getForwardedRequests: () => testSandbox.list.flatMap((fake) => fake.requests),
  };
}

/** Starts the bundled proxy in a child process. */
export async function serveBundle(env: Env, args: string[] = []) {
  const running = await startListening([getBundlePath("cc-proxy"), "serve", ...args], withKnownSecret(env));
  onTestFinished(() => void running.child.kill("SIGKILL"));
  return running;
}

/** Resolves with the `ServerResponse` of the next request to `fake`, which the test then writes. */
export const interceptNextResponse = (fake: Fake) =>
  new Promise<ServerResponse>((resolve) => {
    fake.intercept = (_, response) => {
      fake.intercept = undefined;
      resolve(response);
      return true;
    };
  });

export function stubResponse(fake: Fake, status: number, body: string | Buffer | object, headers: object = {}) {
  fake.intercept = (_, response) => {
    response.writeHead(status, { "content-type": "application/json", ...headers });
    response.end(typeof body === "string" || Buffer.isBuffer(body) ? body : JSON.stringify(body));
    return true;
  };
}

export function putFile(path: string, content: string | Buffer | object) {
  mkdirSync(dirname(path), { recursive: true });
  writeFileSync(path, typeof content === "string" || Buffer.isBuffer(content) ? content : JSON.stringify(content));
}

export const readJson = (path: string) => JSON.parse(readFileSync(path, "utf8"));

/**
 * Creates a sandbox in which the backends and `envFileValues` are in `~/.env` and not in the environment. Kills the
 * background proxy when the test ends.
 */
export async function createUserHome<V extends FakeProviderId | FakePlanId>(providerIds: V[], envFileValues: Env = {}) {
  const testSandbox = await createSandbox(providerIds);
  const paths = resolvePaths(testSandbox.env);
  const variables = {
    ...UNREACHABLE_BACKENDS,
    PROXY_PORT: String(testSandbox.port),
    ...buildBackendEnv(testSandbox.list),
  };
  /** Rewrites `~/.env` with `changes` applied to its initial content. Use `putFile` to test the debounce of a save. */
  const writeEnvFile = (changes: Env = {}) => {
    putFile(paths.envFile, serializeEnvFile({ ...variables, ...envFileValues, ...changes }));
    markFileAsSaved(paths.envFile);
  };
  writeEnvFile();
  const env = { ...testSandbox.env, ...Object.fromEntries(Object.keys(variables).map((name) => [name, undefined])) };
  const fetchStatus = (port: number | string = testSandbox.port) =>
    sendGet(`http://127.0.0.1:${port}`, "/_status", { signal: AbortSignal.timeout(2000) }).then(
      ({ json }) => json,
      () => undefined,
    );
  const readLastAddress = () => parseLastAddress(tryReadFile(paths.addressFile));
  onTestFinished(async () => {
    const pids = [(await fetchStatus())?.pid, (await fetchStatus(readLastAddress().port))?.pid];
    for (const pid of new Set(pids)) if (pid && pid !== process.pid) tryOrUndefined(() => process.kill(pid, "SIGKILL"));
  });
  /** Includes the access key once the secret file exists. */
  const getBaseUrl = () =>
    buildProxyBaseUrl(
      { host: "127.0.0.1", port: readLastAddress().port ?? testSandbox.port },
      parseSecret(tryReadFile(paths.secretFile)),
      undefined,
    );
  return {
    ...testSandbox,
    url: `http://127.0.0.1:${testSandbox.port}`,
    env,
    paths,
    fetchStatus,
    writeEnvFile,
    getBaseUrl,
    cli: (...args: string[]) => runCli(args, env),
  };
}
