// Resolves the URL and credential of each request from Claude Code. Setup compares them before and after a change.

import * as Redacted from "effect/Redacted";
import { parseHttpUrl } from "../address.ts";
import { stripProxyHeaders } from "../claudeCode/credentials.ts";
import {
  API_KEY_VARIABLES,
  AUTH_TOKEN_VARIABLE,
  BASE_URL_VARIABLE,
  CUSTOM_HEADERS_VARIABLE,
  findEnabledCloudVariables,
  HEADERS_HELPER_KEY,
  NO_ACCOUNT_TOKEN,
} from "../claudeCode/env.ts";
import { findModelOverride } from "../claudeCode/modelOverrides.ts";
import { DISABLED_CLASSIFIER_MODEL, listModelSlots, type ModelSlot } from "../claudeCode/modelSlots.ts";
import { type ClaudeSettings, getSettingsEnv } from "../claudeCode/settings.ts";
import { type Env, mergeEnv } from "../config.ts";
import { type Failure, isFailure } from "../failure.ts";
import { splitSelector } from "../models/id.ts";
import { claude } from "../providers/builtIn/claude.ts";
import { normalizeBackendUrl } from "../providers/plans.ts";
import { getBackendBaseUrl, isAnthropic } from "../providers/provider.ts";
import { type Route, type RoutingTable, resolveRoute } from "../routing/route.ts";
import { escapeControlCharacters } from "../text.ts";
import { hasPlaceholderToken } from "./noAccount.ts";
import { requiresProxy } from "./picker.ts";
import { isUsingProxy, type ProxyEndpoint } from "./proxyEndpoint.ts";

export interface Destination {
  /** The base URL. Undefined if the request is unroutable. */
  readonly url?: string;
  /** The API key, or the name of a credential that only the client can read. Never displayed. */
  readonly key?: string | undefined;
  /** True if a gateway also receives custom headers or a second API key, which the proxy sends to no backend. */
  readonly hasExtraCredentials?: boolean;
  /** The ID of the backend that the model ID selects, even if that backend is disabled. */
  readonly backend?: string | undefined;
  /** Why `url` is absent. `rejected` means that the proxy would reject the model ID. */
  readonly errorCode?: "rejected" | "noLogin" | "noAccount" | "unknownModel";
  /** Display text. For an unroutable request, it contains the reason and a hint. */
  readonly description: string;
}

/** The state of Claude Code that determines the destination of a request. */
export interface ClientState {
  readonly settings: ClaudeSettings;
  readonly shell: Env;
  readonly hasLogin: boolean;
}

export type DestinationResolver = (id: string) => Destination;

const NO_LOGIN_DESTINATION: Destination = {
  errorCode: "noLogin",
  description: "unroutable: Claude Code is not logged in",
};

const getClientEnv = ({ settings, shell }: ClientState): Env => mergeEnv({ ...shell, ...getSettingsEnv(settings) });

/** Returns the credential that `client` sends. Skips `ignoredKeys`, which the proxy never forwards to Claude. */
const findClientCredential = (client: ClientState, ignoredKeys: ReadonlyArray<string> = []) => {
  const env = getClientEnv(client);
  if (env[AUTH_TOKEN_VARIABLE] === NO_ACCOUNT_TOKEN) return undefined;
  const name = API_KEY_VARIABLES.find((variable) => env[variable] && !ignoredKeys.includes(env[variable]));
  if (name) return { key: env[name], name };
  const credentialName = client.settings.apiKeyHelper
    ? "apiKeyHelper"
    : client.hasLogin
      ? "your Claude login"
      : undefined;
  return credentialName && { key: credentialName, name: credentialName };
};

const formatHost = (url: string): string => parseHttpUrl(url)?.host ?? "an invalid base URL";

/** Converts the router's `result` for a model ID to a destination. */
export const toDestination = (
  result: Route | Failure,
  client: ClientState,
  { secrets }: ProxyEndpoint,
): Destination => {
  if (isFailure(result)) return { errorCode: "rejected", description: `unroutable: ${result.message}` };
  const { provider, keyCommand } = result.backend;
  const key = keyCommand ?? result.backend.key;
  const url = getBackendBaseUrl(result.backend);
  const backendCredential = key && {
    key: Redacted.value(key),
    name: provider.key?.commandVariable ?? provider.key?.variable,
  };
  const credential = isAnthropic(provider)
    ? findClientCredential(client, secrets)
    : (backendCredential ?? { key: undefined, name: "no key" });
  if (!credential) return { errorCode: "noAccount", description: "unroutable: this model requires a Claude account" };
  const description = `${provider.name} at ${formatHost(url)}, with ${credential.name}`;
  return { url, key: credential.key, backend: provider.id, description };
};

/** Returns the resolver for a `client` that connects directly to a provider, or `undefined` if it uses the proxy. */
export const createDirectResolver = (
  client: ClientState,
  target: ProxyEndpoint,
  table: RoutingTable,
): DestinationResolver | undefined => {
  const env = getClientEnv(client);
  const [cloudVariable] = findEnabledCloudVariables(env);
  if (cloudVariable)
    return () => ({ url: cloudVariable, description: `the cloud provider selected by ${cloudVariable}` });
  const baseUrl = env[BASE_URL_VARIABLE];
  if (isUsingProxy({ ...client.settings, env }, target)) return undefined;
  if (!baseUrl || parseHttpUrl(baseUrl)?.origin === target.claudeOrigin) {
    const claudeRoute = resolveRoute(table, `${claude.id}:any`);
    return (id) =>
      requiresProxy(table, id)
        ? { errorCode: "unknownModel", description: "unroutable: Claude has no such model" }
        : toDestination(claudeRoute, client, target);
  }
  const credential = findClientCredential(client);
  if (!credential) return () => NO_LOGIN_DESTINATION;
  const extraCredentials = [
    ...API_KEY_VARIABLES.filter((name) => env[name] && env[name] !== credential.key),
    ...(stripProxyHeaders(env[CUSTOM_HEADERS_VARIABLE]) ? [CUSTOM_HEADERS_VARIABLE] : []),
    ...(client.settings[HEADERS_HELPER_KEY] ? [HEADERS_HELPER_KEY] : []),
  ];
  const description = `${formatHost(baseUrl)}, with ${[credential.name, ...extraCredentials].join(" and ")}`;
  return () => ({
    url: normalizeBackendUrl(baseUrl) ?? baseUrl,
    key: credential.key,
    hasExtraCredentials: extraCredentials.length > 0,
    description,
  });
};

/** Returns the resolver for `client`. Like Claude Code, it applies `modelOverrides` first. */
export const createDestinationResolver = (
  client: ClientState,
  target: ProxyEndpoint,
  table: RoutingTable,
): DestinationResolver => {
  const resolveDirect = createDirectResolver(client, target, table);
  return (configuredId) => {
    const id = findModelOverride(client.settings, configuredId) ?? configuredId;
    if (resolveDirect) return resolveDirect(id);
    const { selector } = splitSelector(id, (name) => table.backends.has(name));
    return { backend: selector, ...toDestination(resolveRoute(table, id), client, target) };
  };
};

/**
 * Whether the URL or credential differs between `from` and `to`. If `from` is unroutable because its backend is
 * disabled, only a route to a different backend counts as a change.
 */
export const isRouteChange = (from: Destination, to: Destination): boolean =>
  from.url === undefined
    ? from.backend !== undefined && to.url !== undefined && to.backend !== from.backend
    : from.url !== to.url ||
      from.key !== to.key ||
      Boolean(from.hasExtraCredentials) !== Boolean(to.hasExtraCredentials);

export interface ResolvedSlot extends ModelSlot {
  readonly destination: Destination;
}

export const resolveModelSlots = (client: ClientState, target: ProxyEndpoint, table: RoutingTable): ResolvedSlot[] => {
  const resolveDestination = createDestinationResolver(client, target, table);
  return listModelSlots(client.settings, client.shell).map(
    (slot): ResolvedSlot => ({ ...slot, destination: resolveDestination(slot.id) }),
  );
};

export interface RouteChange {
  readonly slotName: string;
  readonly from: Destination;
  readonly to: Destination;
}

export const findRouteChanges = (
  before: ReadonlyArray<ResolvedSlot>,
  after: ReadonlyArray<ResolvedSlot>,
): RouteChange[] =>
  before.flatMap(({ name, destination: from }) => {
    const to = after.find((slot) => slot.name === name)?.destination;
    return to && isRouteChange(from, to) ? { slotName: name, from, to } : [];
  });

/** Formats `changes`, grouping the slots that have the same old and new destination. */
export const formatRouteChanges = (changes: ReadonlyArray<RouteChange>): string => {
  const groups = Map.groupBy(
    changes,
    ({ from, to }) =>
      `\n    from: ${escapeControlCharacters(from.description)}\n    to:   ${escapeControlCharacters(to.description)}`,
  );
  return [...groups]
    .map(
      ([details, group]) => `  ${group.map(({ slotName }) => escapeControlCharacters(slotName)).join(", ")}${details}`,
    )
    .join("\n");
};

/** Whether a slot has no destination. Excludes the auxiliary slots that setup leaves unset in no-account mode. */
export const isSlotUnroutable = (
  { kind, name, id, isBuiltIn, destination }: ResolvedSlot,
  settings: ClaudeSettings,
): boolean =>
  destination.url === undefined &&
  id !== DISABLED_CLASSIFIER_MODEL &&
  !(isBuiltIn && hasPlaceholderToken(settings) && kind !== "default" && name !== "opus");

export const formatResolvedSlot = ({ id, isBuiltIn, destination }: ResolvedSlot): string =>
  isBuiltIn ? destination.description : `${id} -> ${destination.description}`;
