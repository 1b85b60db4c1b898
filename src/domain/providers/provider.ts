import type { Redacted } from "effect/Redacted";
import type { BillingMode } from "../config.ts";
import { isClosedWeightModel, isCloudId } from "../models/id.ts";
import type { QuotaStatus } from "../quota/status.ts";
import { type ModelFilter, type RequestRule, restrictRuleToModels } from "../request/draft.ts";

import { GATEWAY_PRIVACY_RULES, PRIVACY_RULES } from "../request/privacy.ts";
import { shortenToolNamesRule } from "../request/toolNames.ts";
import { moveLoadedToolsRule } from "../request/tools.ts";
import type { ErrorCodes } from "../response/classifyError.ts";

/**
 * How the API key is sent. `client` forwards the client's credentials instead, and `bare` omits the `Bearer` prefix.
 */
export type AuthScheme = "client" | "bearer" | "x-api-key" | "both" | "bare" | "none";

/** A GET endpoint on the backend's host. */
export interface ProviderApiEndpoint {
  readonly path: string;
  readonly auth: AuthScheme;
  /** The provider's other origin that serves `path`. Applies only while the backend is at the plan's own URL. */
  readonly origin?: string;
}

export interface CatalogSource {
  /** The sort order of this backend's entries in `/v1/models`. */
  readonly sortOrder: number;
  /** A variable whose comma-separated model ids replace the provider's model list. */
  readonly listVariable?: string;
  /** Converts a model list in a provider-specific format to rows with the standard field names. */
  readonly parseRows?: (list: unknown) => ReadonlyArray<unknown>;
  readonly isHidden?: (id: string) => boolean;
}

export interface QuotaSource extends ProviderApiEndpoint {
  /**
   * Parses the provider's response. Returns `undefined` if it has no quota values, which is a failure regardless of the
   * HTTP status.
   */
  readonly parse: (responseBody: unknown) => QuotaStatus | undefined;
}

/**
 * The billing tier of a plan. Among backends that resell a model, the lowest tier is preferred. `unknown` means prepaid
 * or metered.
 */
export const TIER = { local: 0, login: 1, prepaid: 2, metered: 3, reseller: 4, unknown: 5 } as const;
export type Tier = (typeof TIER)[keyof typeof TIER];
export const TIER_NAMES = ["local", "your login", "prepaid plan", "metered", "reseller", "billing unknown"];

/** Claude Code's credential for Claude: a subscription login, an API key, or only the placeholder that setup writes. */
export type ClaudeCredential = "login" | "key" | "none";

/** A provider's billing plan in one region. The configured base URL selects it. */
export interface Plan {
  readonly name: string;
  /** The Messages API base URL. A host label in `<angle brackets>` is a user-specific placeholder. */
  readonly baseUrl: string;
  /** Other hosts that serve the same plan. */
  readonly otherHosts?: ReadonlyArray<string>;
  /** Other Messages API base paths of the same plan. A configured one is used unchanged. */
  readonly otherPaths?: ReadonlyArray<string>;
  /**
   * The plan's OpenAI-compatible paths. Users configure these by mistake, so they are rewritten to the Messages path.
   */
  readonly openAiPaths?: ReadonlyArray<string>;
  /** The API key prefix that distinguishes this plan from another at the same URL. */
  readonly keyPrefix?: string;
  readonly tier: Tier;
  /**
   * Set if a metered account has the same URL and key format, so that `tier` alone does not determine the billing mode.
   */
  readonly mayBeMetered?: true;
  /** Set if the plan is a free allowance, so that no list price applies. */
  readonly isFree?: true;
  /**
   * Matches the unqualified model ids that route to this plan. `test` receives the lowercase id, and `text` appears in
   * the docs.
   */
  readonly modelMatcher?: {
    readonly text: string;
    readonly test: (id: string) => boolean;
    readonly allowsSlash?: true;
  };
  /** Maps a lowercase model id to the plan's id for that model. Returns `undefined` if no mapping is needed. */
  readonly toUpstreamModel?: (id: string) => string | undefined;
  readonly listEndpoint?: ProviderApiEndpoint;
  /**
   * The models that the plan is known to serve. Used when the model list is unavailable, and to route resold model ids.
   */
  readonly models: ReadonlyArray<string>;
  /** Deprecated or retired ids. They are not listed, but a stored id keeps its route. */
  readonly deprecatedModels?: ReadonlyArray<string>;
  /** The lowercase ids that an optional subscription covers. `PROXY_BILLING` specifies whether the user has it. */
  readonly subscriptionModels?: ReadonlyArray<string>;
  /** Context windows that differ from the catalog's, keyed by the result of `normalizeModelName`. */
  readonly contextWindows?: ReadonlyMap<string, number>;
  readonly quota?: QuotaSource;
  /** A free endpoint that requires the API key, for plans whose model list does not. */
  readonly keyCheckEndpoint?: ProviderApiEndpoint;
}

/**
 * The type of a custom backend. `privateNetwork` is inferred from the address alone, so such a server may be a gateway.
 */
export type ServerKind = "local" | "privateNetwork" | "gateway";

/** The organization that trains a model family, regardless of which provider serves it. */
export interface ModelAuthor {
  readonly name: string;
  /** The author's model id prefix on OpenRouter, if known. */
  readonly slug?: string;
  /** Matches the lowercase model id without a reseller's prefix. */
  readonly pattern: RegExp;
  /** The id of the backend that serves the author's models directly. */
  readonly backend?: string;
  /** The context window assumed for an unknown model: approximately the smallest among the author's recent models. */
  readonly defaultContextWindow: number;
}

/** A provider descriptor. Routing, discovery, quota display, setup and the docs derive from it. */
export interface Provider {
  /** The lowercase id, which is also the selector. */
  readonly id: string;
  readonly name: string;
  /** The order in which model matchers are tried and backends are listed. */
  readonly sortOrder: number;
  /** The first plan is the default. A provider without plans is a custom server that the user configures by URL. */
  readonly plans: ReadonlyArray<Plan>;
  readonly urlVariable?: string;
  /** Matches the provider's hosts that no plan lists, such as those of other regions. */
  readonly hostPattern?: RegExp;
  readonly modelAuthor?: Omit<ModelAuthor, "backend">;
  /** Set if the URLs or the authentication header come from other tools and not from the provider's documentation. */
  readonly isUnverified?: true;
  /** Whether a model id without a selector may route here. Otherwise the backend is reachable only by its selector. */
  readonly acceptsUnqualifiedIds?: boolean;
  /** For an additional account, the id of the provider whose descriptor it copies. */
  readonly baseProviderId?: string;
  /** Set only for custom backends. */
  readonly kind?: ServerKind;
  readonly auth: AuthScheme;
  readonly key?: {
    readonly variable: string;
    readonly source: string;
    readonly defaultValue?: string;
    /** Set if the key comes from the command in this variable instead of from `variable`. */
    readonly commandVariable?: string;
  };
  /**
   * Provider-specific request rules, in execution order. `getRequestRules` appends the shared rules, including the
   * privacy rules.
   */
  readonly requestRules: ReadonlyArray<RequestRule>;
  /** The provider's own request headers, in lower case. If the client sends one, only this provider receives it. */
  readonly ownHeaders?: ReadonlyArray<string>;
  /** The header, in lower case, by which the provider routes a session to the replica that has its prompt cache. */
  readonly affinityHeader?: string;
  /** Matches the routed ids of the models that are known to honour a one-hour `ttl` in `cache_control`. */
  readonly longCacheTtlPattern?: RegExp;
  /** Whether the provider has a server-side tool that analyzes images for its text-only models. */
  readonly hasImageTool?: boolean;
  /** Provider-specific error codes, only for upstream errors that cannot be classified by their message. */
  readonly errorCodes?: ErrorCodes;
  readonly catalog: CatalogSource;
  /**
   * The label of the statusline segment. If the plan has no `quota`, the segment shows only that the backend is
   * enabled.
   */
  readonly quotaLabel?: string;
  /** A path on the provider's origin whose requests are forwarded without parsing the body. */
  readonly mediaPath?: string;
}

/** A provider with a valid URL and, if it requires one, an API key. */
export interface Backend {
  readonly state: "ready";
  readonly provider: Provider;
  readonly plan: Plan;
  readonly origin: URL;
  /** The path of the Messages base URL, with no trailing slash. */
  readonly basePath: string;
  /** The path prefix that a gateway adds to the plan's endpoints. */
  readonly mountPath: string;
  readonly key: Redacted<string> | undefined;
  /** The shell command that prints the API key. If it is set, `key` is `undefined` until the command has run. */
  readonly keyCommand?: Redacted<string>;
  /** The model ids in `catalog.listVariable`. */
  readonly configuredModelIds: ReadonlyArray<string>;
  /** The billing mode that the user set in `PROXY_BILLING`. */
  readonly billingMode?: BillingMode;
  /** Whether an outbound proxy or an extra CA is configured, so that a TLS-inspecting proxy may read requests. */
  readonly mayBeInspected?: boolean;
}

/** A backend that cannot serve requests: `unset` if it is not configured, `broken` if its configuration is invalid. */
export interface UnavailableBackend {
  readonly state: "unset" | "invalid";
  readonly provider: Provider;
  readonly plan: Plan;
  /** A clause that follows the backend's name in an error message. Includes the hint. */
  readonly reason: string;
  /** The validation error, without the hint. */
  readonly configError?: string;
}

export type AnyBackend = Backend | UnavailableBackend;

export const isReady = (backend: AnyBackend): backend is Backend => backend.state === "ready";
export const isCustomProvider = (provider: Provider): boolean => provider.plans.length === 0;
/** Whether the backend runs on this machine or its private network. */
export const isLocal = ({ plan }: AnyBackend): boolean => plan.tier === TIER.local;

/**
 * Whether `provider` is Claude. Only Claude receives the client's credentials and headers, and its responses are never
 * modified.
 */
export const isAnthropic = (provider: Provider): boolean => provider.auth === "client";

export const getUrlOverrideVariable = (id: string): string => `PROXY_BACKEND_${id.toUpperCase()}_URL`;

export const getKeyVariable = (id: string): string => `PROXY_BACKEND_${id.toUpperCase()}_KEY`;
export const getKeyCommandVariable = (id: string): string => `${getKeyVariable(id)}_COMMAND`;
export const getKindVariable = (id: string): string => `PROXY_BACKEND_${id.toUpperCase()}_KIND`;

export const getBaseProviderId = ({ id, baseProviderId = id }: Provider): string => baseProviderId;

/** Returns the name of the variable that enables `provider`. */
export const getEnablingVariable = (provider: Provider): string | undefined =>
  isCustomProvider(provider) ? (provider.urlVariable ?? getUrlOverrideVariable(provider.id)) : provider.key?.variable;

export const getBackendBaseUrl = (backend: Backend): string => backend.origin.origin + backend.basePath;

/**
 * Returns the billing tier of model `id`, for both the model list and usage accounting. `isRemote` is true if a local
 * server reports that it forwards the model to a remote host.
 */
export const resolveTier = (backend: Backend, id: string, isRemote = false, credential?: ClaudeCredential): Tier => {
  const { provider, plan, billingMode } = backend;
  if (
    isLocal(backend) &&
    (isRemote || isCloudId(id) || (provider.kind === "privateNetwork" && isClosedWeightModel(id)))
  )
    return TIER.metered;
  if (isAnthropic(provider) && credential) return credential === "key" ? TIER.metered : plan.tier;
  if (billingMode === "plan" && plan.subscriptionModels?.includes(id.toLowerCase())) return TIER.prepaid;
  if (!plan.mayBeMetered || billingMode === "plan") return plan.tier;
  return billingMode === "metered" ? TIER.metered : TIER.unknown;
};

const NON_CLAUDE_MODELS: ModelFilter = { text: "not `*claude-*`", test: (id) => !id.includes("claude-") };
const COST_RULES = [restrictRuleToModels(NON_CLAUDE_MODELS, moveLoadedToolsRule)];

const getPrivacyRules = ({ kind }: Provider): ReadonlyArray<RequestRule> =>
  kind === "gateway" || kind === "privateNetwork" ? GATEWAY_PRIVACY_RULES : PRIVACY_RULES;

export const getRequestRules = (provider: Provider): ReadonlyArray<RequestRule> =>
  isAnthropic(provider)
    ? provider.requestRules
    : [...provider.requestRules, shortenToolNamesRule, ...COST_RULES, ...getPrivacyRules(provider)];
