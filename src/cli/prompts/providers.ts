import * as Console from "effect/Console";
import * as Prompt from "effect/cli/Prompt";
import * as Effect from "effect/Effect";
import * as Redacted from "effect/Redacted";
import { formatHttpUrl, parseHttpUrl } from "../../domain/address.ts";
import { type Env, isHeaderSafe, mergeEnv, parseConfig } from "../../domain/config.ts";
import { isModelList, listServersToProbe } from "../../domain/local/servers.ts";
import { BUILT_IN_PROVIDERS } from "../../domain/providers/builtIn/index.ts";
import { buildUrlUpdate, getCurrentProviderUrl, listPlanChoices } from "../../domain/providers/planChoices.ts";
import { buildPlanBaseUrl, resolvePlan } from "../../domain/providers/plans.ts";
import { getEnablingVariable, isAnthropic, isCustomProvider, type Provider } from "../../domain/providers/provider.ts";
import { buildBillingUpdate, buildKeyUpdate } from "../../domain/setup/backendChanges.ts";
import { BackendServicesLive } from "../../layers/app.ts";
import { fetchJson } from "../../layers/upstream/fetchJson.ts";
import { BackendTable, CurrentConfig } from "../../services/ConfigStore.ts";
import { CanUseProxyKeys } from "../../services/KeyCommands.ts";
import { checkApiKey } from "../doctor/backend.ts";
import { CommandError, withConfigOverrides } from "../runtime.ts";
import { createMultiSelectPrompt } from "./multiSelect.ts";

type EnvUpdates = Record<string, string>;

const PROBE_TIMEOUT_MS = 700;
// The longest list, Qwen's plans, fits on one page of a 24-line terminal.
const PAGE_SIZE = 16;

export const requireTerminal = Effect.suspend(() =>
  process.stdin.isTTY
    ? Effect.void
    : new CommandError({
        reason: "This command is interactive, but stdin is not a terminal.",
        hint: "Add --yes to skip the prompts.",
      }),
);

const printCancelled = () => Console.error("\nCancelled. Nothing was changed.");

const runPrompt = <Value>(prompt: Prompt.Prompt<Value>) => Effect.tapError(Prompt.run(prompt), printCancelled);

export const promptForConfirmation = (message: string, initial: boolean) =>
  runPrompt(Prompt.Confirm({ message, initial }));

const createValidator = (isValid: (text: string) => unknown, errorMessage: string) => (input: string) =>
  input.trim() === "" || isValid(input.trim()) ? Effect.succeed(input.trim()) : Effect.fail(errorMessage);

const withBackendOverrides =
  (overrides: Env) =>
  <Value, Failure, Requirements>(effect: Effect.Effect<Value, Failure, Requirements>) =>
    effect.pipe(
      Effect.provide(BackendServicesLive),
      Effect.provideService(CanUseProxyKeys, false),
      withConfigOverrides(overrides),
      Effect.onInterrupt(printCancelled),
    );

/** Probes without an API key, because the user has not yet selected these servers. */
const findLocalServers = Effect.fnUntraced(function* (env: Env) {
  const candidates = listServersToProbe(env, (yield* CurrentConfig).port).map(({ provider, port }) => ({
    provider,
    url: formatHttpUrl("127.0.0.1", port),
  }));
  const servers = yield* Effect.filter(
    candidates,
    ({ url }) =>
      Effect.match(fetchJson({ origin: new URL(url), path: "/v1/models", timeoutMs: PROBE_TIMEOUT_MS }), {
        onFailure: () => false,
        onSuccess: ({ json }) => isModelList(json),
      }),
    { concurrency: "unbounded" },
  );
  // A provider has one URL, so only its first responding port is offered.
  return servers.filter((server) => server === servers.find(({ provider }) => provider === server.provider));
});

/** Returns the base URL of the selected plan, or `undefined` to skip `provider`. */
const promptForPlan = Effect.fnUntraced(function* (provider: Provider, env: Env) {
  const choices = listPlanChoices(provider, env).map((value) => ({
    title: value.title,
    value,
    selected: value.isCurrent,
  }));
  const message = `${provider.name} plan and region`;
  const singleChoice = choices.length === 1 ? choices[0]?.value : undefined;
  const { url, template } =
    singleChoice ?? (yield* runPrompt(Prompt.Select({ message, choices, maxPerPage: PAGE_SIZE })));
  if (template === undefined) return url;
  yield* Console.log(`  URL format: ${template.baseUrl}`);
  const validate = createValidator(
    (input) => buildPlanBaseUrl(template, input),
    `The URL must match ${template.baseUrl}.`,
  );
  return buildPlanBaseUrl(template, yield* runPrompt(Prompt.String({ message: "Base URL", default: url, validate })));
});

const promptForServerUrl = (provider: Provider, env: Env) =>
  runPrompt(
    Prompt.String({
      message: `${provider.name} URL, such as localhost:1234`,
      default: getCurrentProviderUrl(provider, env) ?? "",
      validate: createValidator(parseHttpUrl, "Invalid HTTP or HTTPS URL."),
    }),
  );

/** Returns `storedKey` if the input is empty. */
const promptForKey = Effect.fnUntraced(function* ({ name, key }: Provider, storedKey: string | undefined) {
  if (!storedKey) yield* Console.log(`  Get an API key from ${key?.source}`);
  const message = `${name} API key (${storedKey ? "Enter keeps the stored key" : `Enter skips ${name}`})`;
  const validate = createValidator(isHeaderSafe, "An API key cannot contain spaces or curly quotes.");
  const input = Redacted.value(yield* runPrompt(Prompt.Hidden({ message, validate })));
  // Keys are often pasted with a `VARIABLE=` prefix, which the hidden input does not show.
  return input.replace(`${key?.variable}=`, "") || storedKey;
});

export const testBackend = Effect.fnUntraced(function* (provider: Provider, overrides: Env) {
  const backend = BackendTable.use(({ backends }) => Effect.orDie(Effect.fromNullishOr(backends.get(provider.id))));
  const { outcome, text } = yield* withBackendOverrides(overrides)(Effect.flatMap(backend, checkApiKey));
  yield* Console.log(`  ${text}`);
  return outcome;
});

const promptForNextAction = (provider: Provider) =>
  runPrompt(
    Prompt.Select({
      message: "Select an action",
      choices: [
        { title: "Re-enter the API key", value: "retry" },
        ...(provider.plans.length > 1 ? [{ title: "Choose another plan or region", value: "replan" } as const] : []),
        { title: "Save it anyway", value: "keep" },
        { title: `Skip ${provider.name}`, value: "skip" },
      ],
    }),
  );

/**
 * Prompts for the API key of the backend at `url` until it is valid, or the user saves it, skips it or changes the
 * plan.
 */
const promptForValidKey = Effect.fnUntraced(function* (provider: Provider, env: Env, url: string) {
  const variable = provider.key?.variable ?? "";
  const urlUpdates = buildUrlUpdate(provider, env, url);
  const host = parseHttpUrl(url)?.host;
  const isSameHost = parseHttpUrl(getCurrentProviderUrl(provider, env) ?? "")?.host === host;
  const canReuseKey =
    env[variable] && (isSameHost || (yield* promptForConfirmation(`Send your stored key to ${host}?`, false)));
  const storedKey = canReuseKey ? env[variable] : undefined;

  // Most local servers need no key, so test without prompting. If the user declined to send the stored key, it must be
  // replaced, or the proxy would still send it.
  if (isCustomProvider(provider) && storedKey === env[variable]) {
    const outcome = yield* testBackend(provider, { ...env, ...urlUpdates });
    if (outcome === "valid") return urlUpdates;
    if (outcome === "failed") return (yield* promptForConfirmation("Save it anyway?", false)) ? urlUpdates : {};
  }
  while (true) {
    const key = yield* promptForKey(provider, storedKey);
    if (!key) return {};
    const updates = { ...urlUpdates, ...(key !== storedKey && buildKeyUpdate(provider, { key })) };
    if ((yield* testBackend(provider, { ...env, ...updates })) === "valid") return updates;
    const nextAction = yield* promptForNextAction(provider);
    if (nextAction !== "retry") return nextAction === "replan" ? nextAction : nextAction === "keep" ? updates : {};
  }
});

/** Prompts if the same URL accepts both a plan's key and a metered key, and `PROXY_BILLING` does not say which it is. */
const promptForBilling = Effect.fnUntraced(function* (provider: Provider, env: Env) {
  if (!resolvePlan(provider, env).mayBeMetered || parseConfig(env).values.billing?.has(provider.id)) return {};
  const choices = [
    { title: "A subscription, such as a Coding Plan", value: "plan" },
    { title: "Per token", value: "metered" },
  ] as const;
  const mode = yield* runPrompt(Prompt.Select({ message: `How is ${provider.name} billed?`, choices }));
  return buildBillingUpdate(provider.id, env, mode);
});

/**
 * Returns no updates if the user skips `provider`, not even its URL, so that a stored key is never sent to a new host.
 */
export const promptForProvider = Effect.fnUntraced(function* (
  provider: Provider,
  env: Env,
  detectedUrl: string | undefined,
) {
  while (true) {
    const url =
      detectedUrl ??
      (yield* isCustomProvider(provider) ? promptForServerUrl(provider, env) : promptForPlan(provider, env));
    const updates: EnvUpdates | "replan" = url ? yield* promptForValidKey(provider, env, url) : {};
    if (updates === "replan") continue;
    const nextEnv = mergeEnv(updates, env);
    const isConfigured = nextEnv[provider.key?.variable ?? ""] !== undefined;
    return isConfigured ? { ...updates, ...(yield* promptForBilling(provider, nextEnv)) } : updates;
  }
});

/** Returns the variables to store in `~/.env`. Writes nothing. */
export const promptForApiKeys = Effect.fnUntraced(function* (env: Env) {
  const runningServers = yield* withBackendOverrides(env)(findLocalServers(env));
  const otherProviders = BUILT_IN_PROVIDERS.filter(
    (candidate) => !isAnthropic(candidate) && !runningServers.some(({ provider }) => provider === candidate),
  );
  const isConfigured = (provider: Provider) => Boolean(env[getEnablingVariable(provider) ?? ""]);
  const choices = [
    ...runningServers.map((value) => ({ title: `${value.provider.name} (running at ${value.url})`, value })),
    ...otherProviders
      .sort((a, b) => Number(isConfigured(b)) - Number(isConfigured(a)))
      .map((provider) => ({
        title: provider.name + (isConfigured(provider) ? " (configured)" : ""),
        value: { provider },
      })),
  ];
  const selections = yield* runPrompt(
    createMultiSelectPrompt<{ provider: Provider; url?: string }>("Select your providers, other than Claude", choices),
  );
  const updates: EnvUpdates = {};
  for (const { provider, url } of selections)
    Object.assign(updates, yield* promptForProvider(provider, { ...env, ...updates }, url));
  return updates;
});
