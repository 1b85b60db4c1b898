import * as Redacted from "effect/Redacted";
import { NO_ACCOUNT_TOKEN } from "./claudeCode/env.ts";
import { isForeignSecretHeader } from "./foreignCredentials.ts";
import { BUILT_IN_PROVIDERS } from "./providers/builtIn/index.ts";
import { hasHostPlaceholder, isPlanHost } from "./providers/plans.ts";
import {
  type AuthScheme,
  type Backend,
  type ClaudeCredential,
  isAnthropic,
  isCustomProvider,
} from "./providers/provider.ts";
import { filterRulesByModel } from "./request/draft.ts";
import { deriveUuid } from "./request/privacy.ts";
import { ALLOWLIST_HEADER } from "./routing/allowlist.ts";

/** Alternating names and values, as on the wire, which preserves order, case and duplicates. */
export type RawHeaders = ReadonlyArray<string>;

/**
 * Lists selector-qualified model ids that override their unqualified forms. An open session keeps its model id, but
 * reloads its headers.
 */
export const PINS_HEADER = "x-proxy-pins";
export const TOKEN_HEADER = "x-proxy-token";
export const SESSION_HEADER = "x-claude-code-session-id";
export const AGENT_HEADER = "x-claude-code-agent-id";
/** On the proxy's 402 response: the backend whose quota is exhausted. A downstream cc-proxy reads it. */
export const QUOTA_EXHAUSTED_HEADER = "x-proxy-spent";
/**
 * On a response that the response rules have processed: its backend. A downstream cc-proxy does not rewrite that error
 * again.
 */
export const BACKEND_HEADER = "x-proxy-backend";
/** Lists the ids of the cc-proxies that a request has passed through, so that they can detect a forwarding loop. */
export const VIA_HEADER = "x-proxy-via";
export const ANTHROPIC_VERSION_HEADER = ["anthropic-version", "2023-06-01"] as const;
export const NO_RETRY_HEADER = ["x-should-retry", "false"] as const;

// RFC 9110 section 7.6.1.
const HOP_BY_HOP_HEADERS = new Set([
  "connection",
  "keep-alive",
  "proxy-authenticate",
  "proxy-authorization",
  "proxy-connection",
  "te",
  "trailer",
  "transfer-encoding",
  "upgrade",
]);

// These headers apply only to the inbound request, and are not forwarded.
const INBOUND_ONLY_HEADERS = new Set([
  "host",
  "content-length",
  "content-encoding",
  "expect",
  PINS_HEADER,
  TOKEN_HEADER,
  ALLOWLIST_HEADER,
  VIA_HEADER,
]);

const PROVIDER_HEADERS = new Set(BUILT_IN_PROVIDERS.flatMap(({ ownHeaders = [] }) => ownHeaders));

// Only matching headers are forwarded to third parties, because any other header could contain a credential.
const THIRD_PARTY_HEADER_PATTERN =
  /^(accept|content-type|user-agent|x-app|x-request-id|http-referer|x-title)$|^(anthropic|x-stainless|x-claude-code|x-dashscope)-/;

// Claude Code adds this `anthropic-beta` value for a login, which only Claude receives.
const LOGIN_BETA_PATTERN = /\boauth-/;

/** Returns the end-to-end headers that `predicate` accepts. `predicate` receives names in lower case. */
export const filterEndToEndHeaders = (
  headers: RawHeaders,
  predicate: (name: string, value: string) => boolean,
): string[] => {
  const connectionOptions: string[] = [];
  for (let index = 0; index < headers.length; index += 2) {
    if (headers[index]?.length !== "connection".length || headers[index]?.toLowerCase() !== "connection") continue;
    for (const name of headers[index + 1]?.split(",") ?? []) connectionOptions.push(name.trim().toLowerCase());
  }
  const filteredHeaders: string[] = [];
  for (let index = 0; index < headers.length; index += 2) {
    const name = headers[index] ?? "";
    const value = headers[index + 1] ?? "";
    const lowerCaseName = name.toLowerCase();
    if (
      !HOP_BY_HOP_HEADERS.has(lowerCaseName) &&
      !connectionOptions.includes(lowerCaseName) &&
      predicate(lowerCaseName, value)
    )
      filteredHeaders.push(name, value);
  }
  return filteredHeaders;
};

/**
 * Whether `backend` may be another cc-proxy, and so receives `VIA_HEADER`. Claude receives only the client's headers,
 * unless its URL has a cc-proxy's access key.
 */
export const canBeProxy = ({ provider, plan, origin, basePath }: Backend): boolean =>
  isAnthropic(provider)
    ? basePath.includes("/_key/")
    : isCustomProvider(provider) ||
      !(hasHostPlaceholder(plan) ? isPlanHost(plan, origin) : plan.baseUrl.startsWith(origin.origin));

export const buildCredentialHeaders = (backend: Backend, auth: AuthScheme = backend.provider.auth): RawHeaders => {
  if (backend.key === undefined || auth === "client" || auth === "none") return [];
  const key = Redacted.value(backend.key);
  if (auth === "both") return ["authorization", `Bearer ${key}`, "x-api-key", key];
  return auth === "x-api-key" ? ["x-api-key", key] : ["authorization", auth === "bearer" ? `Bearer ${key}` : key];
};

/** Returns the secret in `value` if `name` is a credential header, and otherwise `undefined`. */
const extractSecret = (name: string, value: string): string | undefined => {
  if (name === "authorization") return /^bearer +(.*)/i.exec(value)?.[1];
  return name === "x-api-key" || name === TOKEN_HEADER ? value : undefined;
};

export const extractSecrets = (headers: RawHeaders): string[] =>
  headers.flatMap((name, index) =>
    index % 2 === 0 ? (extractSecret(name.toLowerCase(), headers[index + 1] ?? "") ?? []) : [],
  );

const hasMatchingSecret = (name: string, value: string, isMatch: (secret: string) => boolean): boolean => {
  const secret = extractSecret(name, value);
  return secret !== undefined && isMatch(secret);
};

export const hasNoAccountToken = (headers: RawHeaders): boolean =>
  headers.some((value) => value.endsWith(NO_ACCOUNT_TOKEN));

/** Returns the type of Claude credential in `headers`. Ignores secrets for which `isProxySecret` returns true. */
export const detectClaudeCredential = (
  headers: RawHeaders,
  isProxySecret: (secret: string) => boolean = () => false,
): ClaudeCredential | undefined => {
  if (hasNoAccountToken(headers)) return "none";
  const [apiKey, bearer] = ["x-api-key", "authorization"].map((headerName) => {
    const secret = extractSecret(headerName, findHeaderValue(headers, headerName) ?? "");
    return secret && !isProxySecret(secret) ? secret : undefined;
  });
  return classifyCredential(apiKey, bearer);
};

/** Claude Code prefers an API key to a login, and sends any value of ANTHROPIC_AUTH_TOKEN as a bearer token. */
export const classifyCredential = (apiKey: unknown, bearer: string | undefined): ClaudeCredential | undefined => {
  if (apiKey || bearer?.startsWith("sk-ant-api")) return "key";
  return bearer ? "login" : undefined;
};

/**
 * Returns whether `secret` is the API key of a backend at another origin. A client previously configured for that
 * provider may still send it.
 */
export const isOtherBackendKey = (secret: string, { origin }: Backend, backends: ReadonlyArray<Backend>): boolean =>
  backends.some(
    ({ key, origin: otherOrigin }) => key && Redacted.value(key) === secret && otherOrigin.href !== origin.href,
  );

/** Whether the client authenticates with a Claude login, as opposed to an API key or a placeholder. */
export const hasLoginBeta = (headers: RawHeaders): boolean =>
  filterEndToEndHeaders(headers, (name, value) => name === "anthropic-beta" && LOGIN_BETA_PATTERN.test(value)).length >
  0;

const findHeaderValue = (headers: RawHeaders, headerName: string): string | undefined =>
  filterEndToEndHeaders(headers, (name) => name === headerName)[1];

/** Derives the provider's cache affinity header from the session id, unless the client sent that header. */
const buildAffinityHeader = (headers: RawHeaders, { provider: { affinityHeader } }: Backend): RawHeaders => {
  if (affinityHeader === undefined || findHeaderValue(headers, affinityHeader) !== undefined) return [];
  const sessionId = findHeaderValue(headers, SESSION_HEADER);
  return sessionId ? [affinityHeader, deriveUuid(sessionId)] : [];
};

const stripBetas = (headers: string[], betaPatterns: ReadonlyArray<RegExp>): string[] => {
  if (betaPatterns.length === 0) return headers;
  return headers.flatMap((name, index) => {
    if (index % 2 === 1) return [];
    const value = headers[index + 1] ?? "";
    if (name.toLowerCase() !== "anthropic-beta") return [name, value];
    const remainingBetas = value
      .split(",")
      .filter((beta) => !betaPatterns.some((pattern) => pattern.test(beta.trim())));
    return remainingBetas.length === 0 ? [] : [name, remainingBetas.join(",").trim()];
  });
};

/**
 * Builds the upstream request's headers. `shouldStripSecret` selects secrets that not even Claude may receive. `model`
 * is the routed id.
 */
export const buildOutboundHeaders = (
  inbound: RawHeaders,
  backend: Backend,
  shouldStripSecret: (secret: string) => boolean,
  model?: string,
): RawHeaders => {
  const { ownHeaders, affinityHeader, requestRules } = backend.provider;
  const isAnthropicBackend = isAnthropic(backend.provider);
  let hasVersion = false;
  const headers = filterEndToEndHeaders(inbound, (name, value) => {
    if (name === ANTHROPIC_VERSION_HEADER[0]) {
      hasVersion ||= value !== "";
      return value !== "";
    }
    return isAnthropicBackend
      ? !INBOUND_ONLY_HEADERS.has(name) &&
          !PROVIDER_HEADERS.has(name) &&
          !hasMatchingSecret(name, value, shouldStripSecret) &&
          !isForeignSecretHeader(name, value, backend)
      : THIRD_PARTY_HEADER_PATTERN.test(name) || name === affinityHeader || ownHeaders?.includes(name) === true;
  });
  if (!hasVersion) headers.push(...ANTHROPIC_VERSION_HEADER);
  // Third-party responses are parsed, so they must be uncompressed.
  if (!isAnthropicBackend) headers.push("accept-encoding", "identity", ...buildCredentialHeaders(backend));
  headers.push(...buildAffinityHeader(headers, backend));
  const betaPatterns = filterRulesByModel(requestRules, model).flatMap(({ betas }) => betas ?? []);
  return stripBetas(headers, isAnthropicBackend ? betaPatterns : [LOGIN_BETA_PATTERN, ...betaPatterns]);
};

/** Returns `value` truncated to `maxLength` if it is safe to echo in a header and to log, and otherwise `undefined`. */
export const asRequestId = (value: unknown, maxLength: number): string | undefined => {
  const id = typeof value === "string" ? value.slice(0, maxLength) : "";
  return /^[\w.-]+$/.test(id) ? id : undefined;
};
