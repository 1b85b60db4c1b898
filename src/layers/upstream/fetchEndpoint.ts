// Calls a backend's model list, quota and key check endpoints with its API key.

import { hash } from "node:crypto";
import * as Effect from "effect/Effect";
import * as Redacted from "effect/Redacted";
import { formatHttpUrl, getConnectHost } from "../../domain/address.ts";
import { canBeProxy, VIA_HEADER } from "../../domain/headers.ts";
import { asNumber, asString, getField, parseJson } from "../../domain/json/accessors.ts";
import { classifyKeyCheckResponse } from "../../domain/providers/keyCheck.ts";
import { BACKEND_ENDPOINT_PATH } from "../../domain/providers/keyCommand.ts";
import { type Backend, getBackendBaseUrl, type ProviderApiEndpoint } from "../../domain/providers/provider.ts";
import { redactApiKey } from "../../domain/response/redaction.ts";
import { deriveAccessKey } from "../../domain/secret.ts";
import { challengeListener } from "../../host/control.ts";
import { CurrentConfig } from "../../services/ConfigStore.ts";
import type { EndpointResponse } from "../../services/Discovery.ts";
import { CanRunKeyCommands, CanUseProxyKeys, KeyCommandError, KeyCommands } from "../../services/KeyCommands.ts";
import { FetchError, ProxyIds, type Upstream } from "../../services/Upstream.ts";
import { buildEndpointRequest, fetchText } from "./fetchJson.ts";

const PROXY_TIMEOUT_MS = 1000;

type FetchEndpointEffect = Effect.Effect<EndpointResponse, FetchError, Upstream | CurrentConfig>;

/** Identifies the key command and URL of `backend`, which may differ between a command and the running proxy. */
export const hashBackendConfig = (backend: Backend): string =>
  hash("sha256", [getBackendBaseUrl(backend), backend.keyCommand && Redacted.value(backend.keyCommand)].join("\n"));

const fetchDirectly = (backend: Backend, endpoint: ProviderApiEndpoint, timeoutMs: number) =>
  ProxyIds.use((proxyIds) => {
    const request = buildEndpointRequest(backend, endpoint);
    const viaHeader = proxyIds.length > 0 && canBeProxy(backend) ? [VIA_HEADER, proxyIds.join()] : [];
    return fetchText({ ...request, headers: [...request.headers, ...viaHeader], timeoutMs });
  });

const toFetchError = (cause: KeyCommandError) => new FetchError({ code: "keyCommand", reason: cause.message, cause });

/** Uses this process's key. The response is redacted, because a proxy passes it to another process. */
const fetchWithCommandKey = Effect.fnUntraced(function* (
  backend: Backend,
  endpoint: ProviderApiEndpoint,
  timeoutMs: number,
) {
  const { isProxy, resolveKey, refreshKey } = yield* KeyCommands;
  const deadline = performance.now() + timeoutMs;
  // A command exits with its key command, so it must wait for it. A proxy continues the run in the background.
  const getTimeoutMs = () => (isProxy ? Math.max(deadline - performance.now(), 1) : timeoutMs);
  const awaitKey = <Value>(effect: Effect.Effect<Value, KeyCommandError>) =>
    Effect.timeoutOrElse(effect, {
      duration: isProxy ? getTimeoutMs() : Number.POSITIVE_INFINITY,
      orElse: () => Effect.fail(new KeyCommandError({ provider: backend.provider, reason: "is still running" })),
    }).pipe(Effect.mapError(toFetchError));
  const fetchRedacted = (keyedBackend: Backend) =>
    Effect.map(fetchDirectly(keyedBackend, endpoint, getTimeoutMs()), ({ status, date, text }) => ({
      status,
      date,
      text: redactApiKey(text, keyedBackend),
    }));
  const keyedBackend = yield* awaitKey(resolveKey(backend));
  const response = yield* fetchRedacted(keyedBackend);
  const refreshedBackend = isProxy && response.status === 401 ? yield* awaitKey(refreshKey(keyedBackend)) : undefined;
  return refreshedBackend ? yield* fetchRedacted(refreshedBackend) : response;
});

/** Uses the running proxy's key. Returns `undefined` if no verified proxy has the same configuration of `backend`. */
const fetchThroughProxy = Effect.fnUntraced(function* (
  backend: Backend,
  endpoint: ProviderApiEndpoint,
  timeoutMs: number,
) {
  const config = yield* CurrentConfig;
  if (!config.secret || !(yield* CanUseProxyKeys)) return undefined;
  const secret = Redacted.value(config.secret);
  const { kind } = yield* Effect.promise(() => challengeListener(config, secret, PROXY_TIMEOUT_MS));
  if (kind !== "verified") return undefined;
  const query = new URLSearchParams({
    backend: backend.provider.id,
    digest: hashBackendConfig(backend),
    path: endpoint.path,
    timeout: String(Math.ceil(timeoutMs)),
    run: String(yield* CanRunKeyCommands),
  });
  const { status, text } = yield* fetchText({
    origin: new URL(formatHttpUrl(getConnectHost(config.host), config.port)),
    path: `${BACKEND_ENDPOINT_PATH}?${query}`,
    headers: ["authorization", `Bearer ${deriveAccessKey(secret, config.port)}`],
    timeoutMs: timeoutMs + PROXY_TIMEOUT_MS,
  });
  if (status !== 200) return undefined;
  const json = parseJson(text);
  const getString = (name: string) => asString(getField(json, name));
  const code = getString("code") as FetchError["code"] | undefined;
  if (code) return yield* new FetchError({ code, reason: getString("reason") });
  return { status: asNumber(getField(json, "status")) ?? 0, date: getString("date"), text: getString("text") ?? "" };
});

/** Fetches `endpoint`. No status is an error. A key command runs in this process only if no proxy can run it. */
export const fetchEndpoint = (
  backend: Backend,
  endpoint: ProviderApiEndpoint,
  timeoutMs: number,
): FetchEndpointEffect =>
  !backend.keyCommand || endpoint.auth === "none"
    ? fetchDirectly(backend, endpoint, timeoutMs)
    : Effect.gen(function* () {
        const response = (yield* KeyCommands).isProxy
          ? undefined
          : yield* fetchThroughProxy(backend, endpoint, timeoutMs);
        return response ?? (yield* fetchWithCommandKey(backend, endpoint, timeoutMs));
      });

/** Fetches `endpoint`, and derives from the response whether `backend` accepts its API key. */
export const fetchWithKeyCheck = (backend: Backend, endpoint: ProviderApiEndpoint, timeoutMs: number) =>
  Effect.map(fetchEndpoint(backend, endpoint, timeoutMs), ({ status, text }) => {
    const json = parseJson(text);
    return { status, json, keyStatus: classifyKeyCheckResponse(endpoint, status, json) };
  });
