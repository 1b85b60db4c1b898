// Locates the session's proxy, verifies it by challenge-response, and queries its endpoints.

import { getUrlPort, parseHttpUrl, parseLastAddress } from "../domain/address.ts";
import { hasAccessKey, isProxyBaseUrl, NO_ACCOUNT_TOKEN, parseCustomHeaders } from "../domain/claudeCode/env.ts";
import { parseJson } from "../domain/json/accessors.ts";
import { STATE_FILES } from "../domain/paths.ts";
import {
  ACCESS_KEY_PATH_PREFIX,
  buildAccessKeyInput,
  buildChallengeInput,
  HMAC_HEX_LENGTH,
  parseSecret,
} from "../domain/secret.ts";
import { CHALLENGE_PARAMETER, type ProxyStatus, parseProxyStatus } from "../domain/status.ts";
import type { ClientApi, HttpInit } from "./api.ts";
import { state } from "./state.ts";
import { getUserDirectory } from "./subprocess.ts";

const REQUEST_TIMEOUT_MS = 2000;
// Allows time for the proxy to query local servers about where their models run.
export const ROUTING_TIMEOUT_MS = 10_000;
const SHA256_BLOCK_BYTES = 64;

const computeSha256 = async (...parts: Uint8Array[]): Promise<Uint8Array> =>
  new Uint8Array(await crypto.subtle.digest("SHA-256", new Uint8Array(parts.flatMap((part) => [...part]))));

const toHex = (bytes: Uint8Array): string => [...bytes].map((byte) => byte.toString(16).padStart(2, "0")).join("");

/** Computes a truncated HMAC-SHA256 from digests, as the module has no HMAC API. `secret` is exactly one block long. */
export const computeHmac = async (secret: string, message: string): Promise<string> => {
  const padKey = (pad: number) =>
    Uint8Array.from({ length: SHA256_BLOCK_BYTES }, (_, index) => secret.charCodeAt(index) ^ pad);
  const innerDigest = await computeSha256(padKey(0x36), new TextEncoder().encode(message));
  return toHex(await computeSha256(padKey(0x5c), innerDigest)).slice(0, HMAC_HEX_LENGTH);
};

const readStateFile = async ($: ClientApi, fileName: string): Promise<string | undefined> =>
  $.fs.read(`${await getUserDirectory($)}/${fileName}`).catch(() => undefined);

const fetchJson = async ($: ClientApi, url: string, init?: HttpInit): Promise<unknown> => {
  const response = await $.http
    .fetch(url, { timeoutMs: REQUEST_TIMEOUT_MS, redirect: "manual", ...init })
    .catch(() => undefined);
  return response?.status === 200 ? parseJson(response.text) : undefined;
};

interface VerifiedProxy {
  readonly status: ProxyStatus;
  /** Fetches JSON from `path`. Returns undefined if the status is not 200. */
  query(path: string, init?: HttpInit): Promise<unknown>;
}

export const getSessionBaseUrl = async ($: ClientApi): Promise<string> => (await $.env.get("ANTHROPIC_BASE_URL")) ?? "";

/** Whether `url` refers to the user's local proxy. False for a team server or any other base URL. */
export const isProxyUrl = async ($: ClientApi, url: string): Promise<boolean> => {
  if (hasAccessKey(url)) return true;
  const lastAddress = parseLastAddress(await readStateFile($, STATE_FILES.address));
  const { host = "127.0.0.1", port } = lastAddress;
  return port !== undefined && isProxyBaseUrl(url, { host, port }, lastAddress);
};

/**
 * Verifies that the listener at `targetUrl` (default: the session's base URL) knows the user's secret. Returns
 * undefined if it does not.
 */
export const verifyProxy = async ($: ClientApi, targetUrl?: string): Promise<VerifiedProxy | undefined> => {
  const url = parseHttpUrl(targetUrl ?? (await getSessionBaseUrl($)));
  if (!url || !(await isProxyUrl($, url.href))) return undefined;
  const challenge = toHex(crypto.getRandomValues(new Uint8Array(16)));
  const pendingStatus = fetchJson($, `${url.origin}/_status?${CHALLENGE_PARAMETER}=${challenge}`);
  const secret = parseSecret(await readStateFile($, STATE_FILES.secret));
  if (!secret) return undefined;
  const expectedResponse = await computeHmac(secret, buildChallengeInput(getUrlPort(url), challenge));
  const status = parseProxyStatus(await pendingStatus);
  if (status?.proof !== expectedResponse) return undefined;
  state.verifiedStatus = status;
  return {
    status,
    query: async (path, init) => {
      const accessKey = await computeHmac(secret, buildAccessKeyInput(getUrlPort(url)));
      return fetchJson($, url.origin + ACCESS_KEY_PATH_PREFIX + accessKey + path, init);
    },
  };
};

/** Fetches JSON from `path` on the verified proxy. Returns undefined if verification fails or the status is not 200. */
export const queryProxy = async ($: ClientApi, path: string, init?: HttpInit): Promise<unknown> =>
  (await verifyProxy($))?.query(path, init);

/** Parses `ANTHROPIC_CUSTOM_HEADERS`. Queries must include these headers, because they can change a model's route. */
export const getCustomHeaders = async ($: ClientApi): Promise<Record<string, string>> =>
  Object.fromEntries(parseCustomHeaders(await $.env.get("ANTHROPIC_CUSTOM_HEADERS")));

/** Returns the headers by which the proxy identifies and routes the requests of the agent `agentId`. */
export const getSessionHeaders = async ($: ClientApi, agentId: string | undefined): Promise<Record<string, string>> => {
  const [sessionId, token, customHeaders] = await Promise.all([
    $.session.id(),
    $.env.get("ANTHROPIC_AUTH_TOKEN"),
    getCustomHeaders($),
  ]);
  return {
    ...customHeaders,
    "x-claude-code-session-id": sessionId,
    ...(agentId && { "x-claude-code-agent-id": agentId }),
    ...(token === NO_ACCOUNT_TOKEN && { authorization: `Bearer ${token}` }),
  };
};
