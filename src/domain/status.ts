import { asArray, asNumber, asString, getField } from "./json/accessors.ts";
import { type CacheWarning, parseCacheWarnings } from "./usage/cacheWarning.ts";

/** The response body of `GET /_status`. Releases before 1.0 return only some of the fields. */
export interface ProxyStatus {
  readonly port?: number;
  readonly version?: string;
  readonly defaultBackend?: string;
  readonly providers: ReadonlyArray<string>;
  readonly pid?: number;
  readonly startedAt?: string;
  /** The challenge response. Present only if the request has a challenge, and empty if the proxy has no secret. */
  readonly proof?: string;
  /** The invalid configuration values that the proxy ignores. Present only if the request has a challenge. */
  readonly problems?: ReadonlyArray<string>;
  /**
   * Present only if the request has a challenge and a cooldown is active. Lets the module skip a query before each
   * step.
   */
  readonly isAnyLimitSpent?: true;
  /** Present only if the request has a challenge and a session has recently kept missing the prompt cache. */
  readonly cacheWarnings?: ReadonlyArray<CacheWarning>;
}

/** The query parameter of `GET /_status` that requests a challenge response. */
export const CHALLENGE_PARAMETER = "challenge";

/**
 * On `POST /_shutdown`: the proxy stops only if this is its pid, so that a delayed request cannot stop its replacement.
 */
export const PID_HEADER = "x-proxy-pid";

/** Does not use a Schema, because the hook calls it on every prompt and must start quickly. */
export const parseProxyStatus = (body: unknown): ProxyStatus | undefined => {
  const providers = getField(body, "providers");
  if (!Array.isArray(providers)) return undefined;
  const cacheWarnings = parseCacheWarnings(getField(body, "cacheWarnings"));
  return {
    port: asNumber(getField(body, "port")),
    version: asString(getField(body, "version")),
    defaultBackend: asString(getField(body, "defaultBackend")),
    providers: providers.flatMap((name) => asString(name) ?? []),
    pid: asNumber(getField(body, "pid")),
    startedAt: asString(getField(body, "startedAt")),
    proof: getField(body, "proof") === undefined ? undefined : (asString(getField(body, "proof")) ?? ""),
    problems: asArray(getField(body, "problems")).flatMap((problem) => asString(problem) ?? []),
    ...(getField(body, "isAnyLimitSpent") === true && { isAnyLimitSpent: true }),
    ...(cacheWarnings.length > 0 && { cacheWarnings }),
  };
};

/** Serializes `problems` for the file that records which configuration errors have been reported to the user. */
export const serializeReportedErrors = (problems: ReadonlyArray<string> = []): string => problems.join("\n");
