import { isLoopback, parseHttpUrl, stripIpv6Brackets, withDefaultScheme } from "./address.ts";
import { findReservedNameReason } from "./memberName.ts";

export type Env = Readonly<Record<string, string | undefined>>;

export interface ConfigOption<Value> {
  readonly variable: string;
  readonly defaultValue: Value;
  readonly description: string;
  readonly expectedFormat: string;
  /** Parses the variable's value. Returns `undefined` if `text` is invalid. */
  readonly parse: (text: string) => Value | undefined;
}

const defineIntegerOption = (
  variable: string,
  defaultValue: number,
  maxValue: number,
  description: string,
): ConfigOption<number> => ({
  variable,
  defaultValue,
  description,
  expectedFormat: `an integer from 1 to ${maxValue}`,
  parse: (text) => (/^\d+$/.test(text) && Number(text) >= 1 && Number(text) <= maxValue ? Number(text) : undefined),
});

const defineStringOption = (variable: string, description: string): ConfigOption<string | undefined> => ({
  variable,
  defaultValue: undefined,
  description,
  expectedFormat: "a string",
  parse: (text) => text,
});

const defineProxyUrlOption = (variable: string, description: string): ConfigOption<URL | undefined> => ({
  variable,
  defaultValue: undefined,
  description,
  expectedFormat: "an http://, https:// or socks5:// URL",
  parse: (text) =>
    /^socks(4a?|5h?)?:\/\/./i.test(text) && URL.canParse(text) ? new URL(text) : parseHttpUrl(withDefaultScheme(text)),
});

const defineOption = <Value>(definition: ConfigOption<Value>): ConfigOption<Value> => definition;

/**
 * Whether `text` is printable ASCII without spaces, as a key in an HTTP header must be. Any other character is a
 * copy-and-paste error.
 */
export const isHeaderSafe = (text: string): boolean => /^[\x21-\x7e]+$/.test(text);

/**
 * Whether `text` is a variable reference or command substitution (`$NAME`, `${...}`, `$(...)`, `%NAME%`) that a shell
 * would have expanded.
 */
export const isUnexpandedReference = (text: string): boolean => /^(\$[{(]|\$[A-Z_][A-Z\d_]*$|%\w+%$)/.test(text);

export const isModelId = (text: string): boolean => /^\w[\w.:/@+-]{0,199}(\[\w+\])?$/.test(text);

export const BILLING_MODES = ["plan", "metered"] as const;
export type BillingMode = (typeof BILLING_MODES)[number];

const MAX_FAILOVER_MODELS = 16;
const MAX_TIMER_DELAY_MS = 2 ** 31 - 1;
export const MAX_READY_TIMEOUT_MS = 15_000;

/**
 * Every configuration option except the backends' keys and URLs. The parser, `.env.example` and the docs' table derive
 * from it.
 */
export const CONFIG_OPTIONS = {
  port: defineIntegerOption(
    "PROXY_PORT",
    4000,
    65_535,
    "The port to listen on. If unset and another process uses the default, the proxy selects a free port.",
  ),
  host: defineOption<string>({
    variable: "PROXY_HOST",
    defaultValue: "127.0.0.1",
    description: "The address to listen on. A non-loopback address requires `PROXY_AUTH_TOKEN`.",
    expectedFormat: "an IP address or a hostname, without a port",
    parse: (text) =>
      /^([\w.-]+|[\da-f]*:[\da-f]*:[\da-f:.]*)$/i.test(stripIpv6Brackets(text)) ? stripIpv6Brackets(text) : undefined,
  }),
  token: defineOption<string | undefined>({
    ...defineStringOption(
      "PROXY_AUTH_TOKEN",
      "A custom token that clients send instead of the generated access key. `PROXY_AUTH_TOKEN_<NAME>` defines a team member's token.",
    ),
    expectedFormat: "printable ASCII without spaces",
    parse: (text) => (isHeaderSafe(text) ? text : undefined),
  }),
  defaultBackend: defineOption<string>({
    variable: "DEFAULT_BACKEND",
    defaultValue: "claude",
    description: "The backend for model ids that match no backend's pattern.",
    expectedFormat: "a backend name",
    parse: (text) => text.toLowerCase(),
  }),
  failoverModels: defineOption<ReadonlyArray<string>>({
    variable: "PROXY_WHEN_SPENT",
    defaultValue: [],
    description: "Failover models, tried in order when a quota is exhausted, such as `glm,deepseek-v4-pro`.",
    expectedFormat: `a comma-separated list of at most ${MAX_FAILOVER_MODELS} model ids or backend names`,
    parse: (text) => {
      const ids = [...new Set(splitList(text))];
      return ids.length <= MAX_FAILOVER_MODELS && ids.every(isModelId) ? ids : undefined;
    },
  }),
  billing: defineOption<ReadonlyMap<string, BillingMode> | undefined>({
    variable: "PROXY_BILLING",
    defaultValue: undefined,
    description:
      "The billing mode for GLM, Volcengine, Vercel and Claude where cc-proxy cannot detect it, such as `glm:plan,claude:metered`.",
    expectedFormat: "a comma-separated list of <backend>:plan or <backend>:metered",
    parse: (text) => {
      const items = splitList(
        text
          .toLowerCase()
          .split(/[:=]/)
          .map((part) => part.trim())
          .join(":"),
      );
      const entries = items.flatMap((item) => {
        const [, backend, modeName] = /^(\w+):(\w+)$/.exec(item) ?? [];
        const billing = BILLING_MODES.find((mode) => mode === modeName);
        return backend && billing ? [[backend, billing] as const] : [];
      });
      return entries.length === items.length ? new Map(entries) : undefined;
    },
  }),
  upstreamTimeoutMs: defineIntegerOption(
    "PROXY_UPSTREAM_TIMEOUT_MS",
    600_000,
    MAX_TIMER_DELAY_MS,
    "The idle timeout for upstream requests. Keep it above Claude Code's 300 s timeout. The connect timeout is 10 s.",
  ),
  maxBodyBytes: defineIntegerOption(
    "PROXY_MAX_BODY_BYTES",
    64 * 2 ** 20,
    2 ** 30,
    "The maximum size of a request body, before and after decompression.",
  ),
  maxHeldBytes: defineIntegerOption(
    "PROXY_MAX_HELD_BYTES",
    256 * 2 ** 20,
    Number.MAX_SAFE_INTEGER,
    "The memory limit for all buffered request bodies. A request that exceeds it gets a 503, unless it is the only request.",
  ),
  compress: defineOption<"off" | ReadonlyArray<string>>({
    variable: "PROXY_COMPRESS",
    defaultValue: [],
    description:
      "Backends that receive compressed requests, in addition to `api.anthropic.com`. `off` disables request compression.",
    expectedFormat: '"off" or a comma-separated list of backend names',
    parse: (text) => {
      const names = splitList(text.toLowerCase());
      if (names.join() === "off") return "off";
      // Reject boolean-like values: `0` or `false` would otherwise parse as a backend name and leave compression
      // enabled.
      const isBackendName = (name: string) => /^[a-z][\w-]*$/.test(name) && !/^(off|on|no|none|true|false)$/.test(name);
      return names.every(isBackendName) ? names : undefined;
    },
  }),
  stripThinking: defineOption<"foreign" | "all">({
    variable: "PROXY_STRIP_THINKING",
    defaultValue: "foreign",
    description:
      "`foreign` removes thinking blocks that another backend produced. `all` removes every thinking block on every route.",
    expectedFormat: '"foreign" or "all"',
    parse: (text) => (["foreign", "all"] as const).find((choice) => choice === text.toLowerCase()),
  }),
  readyTimeoutMs: defineIntegerOption(
    "PROXY_READY_TIMEOUT_MS",
    3000,
    MAX_READY_TIMEOUT_MS,
    "How long the hook and `cc-proxy start` wait for the proxy to start. After the timeout it continues to start, unless you stop it.",
  ),
  logFile: defineStringOption(
    "PROXY_LOG",
    "The log file of the background proxy. Defaults to `~/.claude/cc-proxy/cc-proxy.log`.",
  ),
  logMaxBytes: defineIntegerOption(
    "PROXY_LOG_MAX_BYTES",
    5 * 2 ** 20,
    Number.MAX_SAFE_INTEGER,
    "The size at which the log is rotated to `<log>.1`, replacing the previous file.",
  ),
  debug: defineStringOption(
    "PROXY_DEBUG",
    "Any value adds the keys of `metadata` and the size of `system` to each log line.",
  ),
  scoresUrl: defineOption<URL>({
    variable: "PROXY_SCORES_URL",
    defaultValue: new URL("https://benchlm.ai/api/data/leaderboard?limit=400"),
    description: "The URL from which `cc-proxy bench grades` fetches capability scores.",
    expectedFormat: "an http:// or https:// URL",
    parse: parseHttpUrl,
  }),
  httpsProxy: defineProxyUrlOption("HTTPS_PROXY", "The outbound proxy for `https://` backends."),
  httpProxy: defineProxyUrlOption(
    "HTTP_PROXY",
    "The outbound proxy for `http://` backends, and for all backends if `HTTPS_PROXY` is unset.",
  ),
  noProxy: defineStringOption(
    "NO_PROXY",
    "Hosts, domains and CIDR ranges that bypass the outbound proxy. Loopback addresses always bypass it.",
  ),
  clientCertBackends: defineOption<ReadonlyArray<string>>({
    variable: "PROXY_CLIENT_CERT_FOR",
    defaultValue: [],
    description: "Backends that may receive `CLAUDE_CODE_CLIENT_CERT`, in addition to Claude and the outbound proxy.",
    expectedFormat: "a comma-separated list of backend names",
    parse: (text) => splitList(text.toLowerCase()),
  }),
};

export type Config = {
  readonly [Name in keyof typeof CONFIG_OPTIONS]: (typeof CONFIG_OPTIONS)[Name]["defaultValue"];
} & {
  /** Maps each team member's token to the member's name. */
  readonly membersByToken: ReadonlyMap<string, string>;
  /**
   * Whether the proxy serves other users. If so, it accepts any `Host` header and requires a credential even for the
   * model list.
   */
  readonly isShared: boolean;
  /** The configuration errors about token variables with a reserved name, such as `_OLD`. They do not stop `serve`. */
  readonly reservedNameErrors: ReadonlyArray<string>;
};

export const CONFIG_ERROR_HINT = "Correct the value in ~/.env, or wherever you set it.";

const MEMBER_TOKEN_PREFIX = `${CONFIG_OPTIONS.token.variable}_`;

const listMemberVariables = (env: Env) =>
  Object.entries(env).flatMap(([variable, token = ""]) => {
    const member = variable.startsWith(MEMBER_TOKEN_PREFIX) && variable.slice(MEMBER_TOKEN_PREFIX.length).toLowerCase();
    return member ? [{ variable, token, member, reservedReason: findReservedNameReason(member) }] : [];
  });

/**
 * Parses the `PROXY_AUTH_TOKEN_<NAME>` variables. An invalid token locks out only that member. The member's token in
 * `lastGood` is not restored, because the edit may be intended to revoke it.
 */
const parseMemberTokens = (env: Env, ownerToken: string | undefined, lastGood: Config | undefined) => {
  const membersByToken = new Map<string, string>();
  const errors: string[] = [];
  const reservedNameErrors: string[] = [];
  for (const { variable, token, member, reservedReason } of listMemberVariables(env)) {
    const addError = (reason: string) => errors.push(`${variable} ${reason}. ${CONFIG_ERROR_HINT}`);
    if (reservedReason)
      reservedNameErrors.push(
        `${variable} grants no access: ${reservedReason}. Remove the variable, or rename it if it is a member's token.`,
      );
    else if (!isHeaderSafe(token) || isUnexpandedReference(token))
      addError("must be a literal token in printable ASCII without spaces");
    else if (token === ownerToken) addError(`must differ from ${CONFIG_OPTIONS.token.variable}`);
    else {
      const existingMember = membersByToken.get(token);
      if (existingMember) addError(`must differ from the token of ${existingMember}`);
      // If two members share a token, keep its owner in `lastGood`, or else the first.
      if (!existingMember || lastGood?.membersByToken.get(token) === member) membersByToken.set(token, member);
    }
  }
  return { membersByToken, errors, reservedNameErrors };
};

/**
 * Parses `env` into a `Config`. An invalid value is replaced by the value in `previous`, or else by the default. Error
 * messages never include the value, because it may be a secret assigned to the wrong variable.
 */
export const parseConfig = (
  env: Env,
  previous?: Config,
): { readonly values: Config; readonly configErrors: ReadonlyArray<string> } => {
  const memberVariables = listMemberVariables(env);
  // An owner's token that was renamed to a reserved name is revoked, so it must not be restored.
  const isRevoked = memberVariables.some(({ token, reservedReason }) => reservedReason && token === previous?.token);
  const lastGood = previous && isRevoked ? { ...previous, token: undefined } : previous;
  const parsed: Record<string, unknown> = {};
  const problems: string[] = [];
  for (const [name, option] of Object.entries(CONFIG_OPTIONS)) {
    const text = env[option.variable];
    parsed[name] = text === undefined ? option.defaultValue : option.parse(text);
    if (text === undefined || parsed[name] !== undefined) continue;
    problems.push(`${option.variable} must be ${option.expectedFormat}. ${CONFIG_ERROR_HINT}`);
    parsed[name] = lastGood?.[name as keyof Config] ?? option.defaultValue;
  }
  const { token } = parsed as Config;
  const { membersByToken, errors: memberErrors, reservedNameErrors } = parseMemberTokens(env, token, lastGood);
  problems.push(...memberErrors, ...reservedNameErrors);
  // Even a variable that grants no access shows that the user expects the proxy to require a credential.
  const isShared = token !== undefined || memberVariables.length > 0;
  const values: Config = { ...(parsed as Config), membersByToken, isShared, reservedNameErrors };
  if (isLoopback(values.host) || token !== undefined || membersByToken.size > 0)
    return { values, configErrors: problems };
  problems.push(
    "PROXY_HOST is not a loopback address, so other hosts could use your API keys. Set PROXY_AUTH_TOKEN too.",
  );
  // A running proxy stays bound to the non-loopback address, so it must still require authentication after its last
  // token is removed.
  const accessConfig = {
    host: CONFIG_OPTIONS.host.defaultValue,
    token: lastGood?.token,
    isShared: isShared || (lastGood?.isShared ?? false),
  };
  return { values: { ...values, ...accessConfig }, configErrors: problems };
};

/** Returns the port that the user set in `PROXY_PORT`, or `undefined`. Never returns an automatically selected port. */
export const parseConfiguredPort = (env: Env): number | undefined =>
  CONFIG_OPTIONS.port.parse(env[CONFIG_OPTIONS.port.variable] ?? "");

/**
 * Uppercases the names of case-insensitive variables: the outbound proxy variables, as other tools do, and the routing
 * variables, because ignoring one would misroute a prompt.
 */
export const normalizeVariableName = (name: string): string =>
  /^((https?|no)_proxy$|proxy_backend_|default_backend$)/i.test(name) ? name.toUpperCase().replaceAll("-", "_") : name;

/** Merges `sources`, of which the first has the highest precedence. Empty values are omitted. */
export const mergeEnv = (...sources: ReadonlyArray<Env>): Env => {
  const merged: Record<string, string> = Object.create(null);
  for (const source of sources) {
    for (const [name, value] of Object.entries(source)) {
      const text = value?.trim();
      // Setup writes the uppercase name, so that entry must override a lowercase one in the same source.
      if (text) merged[normalizeVariableName(name)] ??= source[normalizeVariableName(name)]?.trim() || text;
    }
  }
  return merged;
};

/** Splits `list` at commas and whitespace. */
export const splitList = (list: string | undefined): string[] => list?.match(/[^\s,]+/g) ?? [];

export const filterEnv = (env: Env, predicate: (name: string) => boolean): Env =>
  Object.fromEntries(Object.entries(env).filter(([name]) => predicate(name)));

/**
 * Whether `name` configures an outbound proxy or a certificate. A background proxy inherits only these variables from
 * its parent process.
 */
export const isNetworkVariable = (name: string): boolean =>
  /^((https?|no)_proxy|NODE_EXTRA_CA_CERTS|NODE_USE_SYSTEM_CA|SSL_CERT_(FILE|DIR)|CLAUDE_CODE_CLIENT_(CERT|KEY|KEY_PASSPHRASE))$/i.test(
    name,
  );
