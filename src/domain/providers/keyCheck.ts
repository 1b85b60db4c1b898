import { asArray, asNumber, asString, getField } from "../json/accessors.ts";
import { isLlamaCppEntry } from "../local/modelInfo.ts";
import { isEndpointAllowed } from "./plans.ts";
import { type Backend, isCustomProvider, type ProviderApiEndpoint } from "./provider.ts";

/** Whether the response to a key check shows that the API key is valid. */
export type KeyCheckResult =
  { readonly kind: "accepted" } | { readonly kind: "rejected" | "unclear"; readonly detail: string };

/** Returns the plan's `keyCheckEndpoint` if `backend` may call it. */
export const findDedicatedKeyCheck = (backend: Backend): ProviderApiEndpoint | undefined => {
  const endpoint = backend.plan.keyCheckEndpoint;
  return endpoint && isEndpointAllowed(backend, endpoint) ? endpoint : undefined;
};

/** Returns the backend's endpoint that requires the API key and consumes no tokens, if it has one. */
export const findKeyCheckEndpoint = (backend: Backend): ProviderApiEndpoint | undefined =>
  [findDedicatedKeyCheck(backend), backend.plan.listEndpoint].find((endpoint) => endpoint && endpoint.auth !== "none");

const LLAMA_CPP_KEY_CHECK: ProviderApiEndpoint = { path: "/props", auth: "bearer" };

/** Finds the authenticated endpoint at `path` among those that the descriptor of `backend` declares. */
export const findDeclaredEndpoint = ({ provider, plan }: Backend, path: string): ProviderApiEndpoint | undefined =>
  [plan, ...provider.plans]
    .flatMap(({ listEndpoint, quota, keyCheckEndpoint }) => [listEndpoint, quota, keyCheckEndpoint])
    .concat(isCustomProvider(provider) ? LLAMA_CPP_KEY_CHECK : [])
    .find((endpoint) => endpoint?.path === path && endpoint.auth !== "none");

/**
 * Returns a second endpoint to check if `list` comes from llama.cpp, which serves its model list without
 * authentication.
 */
export const findFollowUpKeyCheck = (list: unknown): ProviderApiEndpoint | undefined =>
  asArray(getField(list, "data")).some(isLlamaCppEntry) ? LLAMA_CPP_KEY_CHECK : undefined;

const AUTH_ERROR_STATUSES = [401, 403];
// 1000 to 1004 are GLM's error codes for a missing, invalid or expired key.
const AUTH_ERROR_CODES = [...AUTH_ERROR_STATUSES, 1000, 1001, 1002, 1003, 1004];

export const classifyKeyCheckResponse = (
  { origin }: ProviderApiEndpoint,
  status: number,
  body: unknown,
): KeyCheckResult => {
  // A 403 from another origin may come from a firewall that allows only the backend's host.
  const isAuthError = origin === undefined ? AUTH_ERROR_STATUSES.includes(status) : status === 401;
  if (status < 200 || status >= 300) return { kind: isAuthError ? "rejected" : "unclear", detail: `HTTP ${status}` };
  if (body === undefined) return { kind: "unclear", detail: "a non-JSON response" };
  if (getField(body, "success") !== false) return { kind: "accepted" };
  // Report only the numeric code, because the provider's error message may contain the key.
  const code = asNumber(getField(body, "code")) ?? Number(asString(getField(body, "code")));
  return {
    kind: AUTH_ERROR_CODES.includes(code) ? "rejected" : "unclear",
    detail: code ? `error ${code}` : "an error",
  };
};
