import * as Effect from "effect/Effect";
import { buildCredentialHeaders } from "../../domain/headers.ts";
import {
  formatClaudeCertificateError,
  formatConnectionHint,
  formatKeyHint,
  isCertificateError,
  KEY_COMMAND_HINT,
} from "../../domain/providers/hints.ts";
import { findFollowUpKeyCheck, findKeyCheckEndpoint } from "../../domain/providers/keyCheck.ts";
import { findMountPath } from "../../domain/providers/plans.ts";
import {
  type AnyBackend,
  type Backend,
  getBackendBaseUrl,
  getUrlOverrideVariable,
  isAnthropic,
  isCustomProvider,
  isLocal,
  type ProviderApiEndpoint,
} from "../../domain/providers/provider.ts";
import { fetchWithKeyCheck } from "../../layers/upstream/fetchEndpoint.ts";
import { fetchText } from "../../layers/upstream/fetchJson.ts";
import { BackendTable } from "../../services/ConfigStore.ts";
import { CommandError } from "../runtime.ts";
import { type CheckResult, createFailResult, createPassResult } from "./results.ts";

const CHECK_TIMEOUT_MS = 5000;

/**
 * `hint` is separate from `text` because it refers to `~/.env`, which setup has not yet written when it checks a key.
 */
interface BackendCheck {
  readonly outcome: "valid" | "rejected" | "failed";
  readonly text: string;
  readonly hint?: string;
}

const callEndpoint = (backend: Backend, endpoint: ProviderApiEndpoint) =>
  fetchWithKeyCheck(backend, endpoint, CHECK_TIMEOUT_MS);

const checkReadyBackend = Effect.fnUntraced(function* (backend: Backend) {
  const { provider, plan } = backend;
  const createSuccess = (suffix = ""): BackendCheck => ({
    outcome: "valid",
    text: `${getBackendBaseUrl(backend)} reachable${suffix}`,
  });
  const createUnverified = (reason = "the provider has no free authenticated endpoint") =>
    createSuccess(`. API key not verified: ${reason}.`);

  // Probe the Messages endpoint, which can be missing even if the other endpoints respond. An empty body uses no
  // tokens.
  if (
    (isCustomProvider(provider) && provider.kind !== "local") ||
    findMountPath(plan, backend.basePath) === undefined
  ) {
    const path = `${backend.basePath}/v1/messages`;
    const headers = buildCredentialHeaders(backend);
    const { status } = yield* fetchText({
      origin: backend.origin,
      path,
      headers,
      body: {},
      timeoutMs: CHECK_TIMEOUT_MS,
    });
    if (status === 404 || status === 405) {
      const hint = `Set ${provider.urlVariable ?? getUrlOverrideVariable(provider.id)} to a base URL for Anthropic's Messages API${plan.baseUrl && !isCustomProvider(provider) ? `, such as ${plan.baseUrl}` : ""}.`;
      return {
        outcome: "failed",
        text: `Messages endpoint ${path} returned HTTP ${status}.`,
        hint,
      } satisfies BackendCheck;
    }
  }
  const probeEndpoint = findKeyCheckEndpoint(backend);
  // A key check on another origin does not show that the backend's own host is reachable.
  if (probeEndpoint === undefined || probeEndpoint.origin) {
    yield* callEndpoint(backend, {
      path: `${backend.basePath.slice(backend.mountPath.length)}/v1/models`,
      auth: "none",
    });
  }
  if (probeEndpoint === undefined) return isAnthropic(provider) ? createSuccess() : createUnverified();
  const probeResponse = yield* Effect.catch(callEndpoint(backend, probeEndpoint), (error) =>
    probeEndpoint.origin && error.code !== "keyCommand" ? Effect.undefined : Effect.fail(error),
  );
  if (probeResponse === undefined) return createUnverified(`${probeEndpoint.origin} is unreachable`);
  const authenticatedEndpoint = isCustomProvider(provider) ? findFollowUpKeyCheck(probeResponse.json) : undefined;
  const authenticatedResponse = authenticatedEndpoint && (yield* callEndpoint(backend, authenticatedEndpoint));
  const { keyStatus } = authenticatedResponse?.keyStatus.kind === "rejected" ? authenticatedResponse : probeResponse;

  // A custom backend may list its models without authentication, so a success does not validate its key.
  if (keyStatus.kind === "accepted") return createSuccess(isCustomProvider(provider) ? "" : ", API key valid");
  if (keyStatus.kind === "rejected") {
    const text = `API key ${backend.key || backend.keyCommand ? "rejected" : "required"} (${keyStatus.detail}).`;
    return { outcome: "rejected", text, hint: formatKeyHint(provider) } satisfies BackendCheck;
  }
  // Neither another origin's error nor a rate limit affects the Messages API. Ollama Cloud allows 10 checks a minute.
  if (probeEndpoint.origin || probeResponse.status === 429)
    return createUnverified(
      `${probeEndpoint.origin ?? backend.mountPath}${probeEndpoint.path} returned ${keyStatus.detail}`,
    );
  // Many providers implement the Messages API without a model list endpoint.
  if (!provider.acceptsUnqualifiedIds && !isLocal(backend) && probeResponse.status === 404) return createUnverified();
  return {
    outcome: "failed",
    text: `API key not verified: ${backend.mountPath}${probeEndpoint.path} returned ${keyStatus.detail}.`,
    hint: `If ${provider.urlVariable ?? getUrlOverrideVariable(provider.id)} is set, check its value.`,
  } satisfies BackendCheck;
});

/** Validates the API key of `backend` against its host, with requests that use no tokens. */
export const checkApiKey = Effect.fnUntraced(function* (backend: AnyBackend) {
  const createFailure = (text: string, hint?: string): BackendCheck => ({ outcome: "failed", text, hint });
  if (backend.state !== "ready")
    return createFailure(`Requests are rejected for ${backend.provider.name}, ${backend.reason}`);
  const check: BackendCheck = yield* Effect.catch(checkReadyBackend(backend), ({ code, message, reason = message }) =>
    Effect.succeed(
      code === "keyCommand"
        ? createFailure(`${reason}.`, KEY_COMMAND_HINT)
        : createFailure(`${backend.origin.origin} is unreachable (${reason}).`, formatConnectionHint(backend, reason)),
    ),
  );
  return check;
});

export const checkBackend = (backend: AnyBackend) =>
  Effect.map(checkApiKey(backend), ({ outcome, text, hint }): CheckResult => {
    const { provider, plan } = backend;
    const includesPlanName = backend.state === "ready" && !isCustomProvider(provider) && !isAnthropic(provider);
    const line = [includesPlanName && `${plan.name}:`, text, hint].filter(Boolean).join(" ");
    return (outcome === "valid" ? createPassResult : createFailResult)(provider.id, line);
  });

const TLS_CHECK_TIMEOUT_MS = 2500;

/**
 * Fails if the proxy would reject Claude's TLS certificate, which would break a working installation. Network errors
 * and timeouts are ignored. The request has no credential, and uses the background proxy's CA configuration.
 */
export const verifyClaudeCertificate = Effect.gen(function* () {
  const claude = (yield* BackendTable).ready.find(({ provider }) => isAnthropic(provider));
  if (claude?.origin.protocol !== "https:") return;
  const { origin, mountPath } = claude;
  yield* Effect.catch(
    fetchText({ origin, path: `${mountPath}/v1/models`, timeoutMs: TLS_CHECK_TIMEOUT_MS }),
    (cause) => {
      const { reason = "" } = cause;
      return isCertificateError(reason)
        ? new CommandError({ reason: formatClaudeCertificateError(origin, reason), cause })
        : Effect.void;
    },
  );
});
