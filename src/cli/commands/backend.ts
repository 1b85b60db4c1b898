import { text as readText } from "node:stream/consumers";
import * as Console from "effect/Console";
import * as Argument from "effect/cli/Argument";
import * as Command from "effect/cli/Command";
import * as Flag from "effect/cli/Flag";
import * as Effect from "effect/Effect";
import * as Option from "effect/Option";
import { BILLING_MODES, type Env, isHeaderSafe, mergeEnv, splitList } from "../../domain/config.ts";
import { claude } from "../../domain/providers/builtIn/claude.ts";
import { BACKEND_ENDPOINT_PATH } from "../../domain/providers/keyCommand.ts";
import { buildUrlUpdate, listPlanChoices } from "../../domain/providers/planChoices.ts";
import {
  type AnyBackend,
  getBackendBaseUrl,
  getKeyCommandVariable,
  getUrlOverrideVariable,
  isAnthropic,
  isCustomProvider,
  type Provider,
} from "../../domain/providers/provider.ts";
import { listProviders } from "../../domain/providers/registry.ts";
import { buildBillingUpdate, buildKeyUpdate, buildRemovalUpdate } from "../../domain/setup/backendChanges.ts";
import { computeEnvFileUpdates } from "../../domain/setup/envImport.ts";
import { isProfileConnected, planEnvFileWrite } from "../../domain/setup/plan.ts";
import { findClosestMatch, formatColumns, quoteText } from "../../domain/text.ts";
import { BackendTable, CurrentConfig } from "../../services/ConfigStore.ts";
import { Daemon } from "../../services/Daemon.ts";
import { Profile } from "../../services/Profile.ts";
import { makeBooleanFlag, makeOptionalFlag } from "../flags.ts";
import { promptForConfirmation, promptForProvider, requireTerminal, testBackend } from "../prompts/providers.ts";
import { RESTART_NOTICE } from "../prompts/roles.ts";
import { CommandError, printJson, withConfig } from "../runtime.ts";
import { printActions } from "../setup/printActions.ts";
import { runSetup } from "../setup/runSetup.ts";

const SETUP_DEFAULTS = { dryRun: false, statusline: false, withoutClaude: false };

const backendArguments = {
  id: Argument.String("name").pipe(
    Argument.withDescription("A provider such as deepseek, a second account such as glm_2, or a name for your server."),
    Argument.map((name) => name.trim().toLowerCase().replaceAll("-", "_")),
  ),
  yes: makeBooleanFlag("yes", "Skip all prompts."),
  replace: makeBooleanFlag("replace", "Allow route changes, such as another default model."),
};

const describeBackend = (backend: AnyBackend) => {
  const { provider, plan } = backend;
  const isReady = backend.state === "ready";
  return {
    name: provider.id,
    provider: provider.name,
    state: backend.state,
    plan: isReady && !isCustomProvider(provider) ? plan.name : null,
    url: isReady ? getBackendBaseUrl(backend) : null,
    keyVariable: (isReady && (provider.key?.commandVariable ?? (backend.key && provider.key?.variable))) || null,
    error: backend.state === "invalid" ? (backend.configError ?? backend.reason) : null,
  };
};

const listCommand = Command.make(
  "list",
  { json: makeBooleanFlag("json", "Print the backends as JSON.") },
  Effect.fnUntraced(function* ({ json }) {
    const backends = [...(yield* BackendTable).backends.values()].filter(({ provider }) => !isAnthropic(provider));
    const rows = backends.filter(({ state }) => state !== "unset").map(describeBackend);
    const available = backends.filter(({ state }) => state === "unset").map(({ provider }) => provider.id);
    if (json) return yield* printJson({ backends: rows, available });
    const cells = rows.map(({ name, plan, url, keyVariable, error }) =>
      error ? [name, `disabled: ${error}`] : [name, url ?? "", keyVariable ?? "-", plan ?? "-"],
    );
    yield* Console.log(
      rows.length > 0 ? formatColumns([["NAME", "URL", "KEY", "PLAN"], ...cells]) : "No backends yet.",
    );
    yield* Console.log(`\nAvailable for \`cc-proxy backend add\`: ${available.join(", ")}`);
  }, withConfig),
).pipe(
  Command.withDescription("List the configured backends. Shows no key."),
  Command.withExamples([{ command: "cc-proxy backend list --json" }]),
);

const findProvider = Effect.fnUntraced(function* (id: string, url: string | undefined, env: Env) {
  if (!/^[a-z]\w{0,39}$/.test(id) || id === claude.id)
    return yield* new CommandError({
      reason: `Invalid backend name ${quoteText(id)}.`,
      hint: "Use a letter followed by letters, digits or underscores. Claude uses Claude Code's own login.",
    });
  // Either variable declares a backend that is not built in.
  const declaration = url ? { [getUrlOverrideVariable(id)]: url } : { [getKeyCommandVariable(id)]: "-" };
  const providers = listProviders({ ...declaration, ...env });
  const provider = providers.find((candidate) => candidate.id === id);
  if (provider) return provider;
  const match = findClosestMatch(
    id,
    providers.map((candidate) => candidate.id),
  );
  return yield* new CommandError({
    reason: `Unknown provider ${quoteText(id)}.${match ? ` The closest match is ${quoteText(match)}.` : ""}`,
    hint: "See `cc-proxy backend list`. For your own server or gateway, add --url.",
  });
});

/** Returns the base URL of the one plan whose title contains every word of `text`. */
const resolvePlanUrl = Effect.fnUntraced(function* (provider: Provider, env: Env, text: string) {
  const choices = listPlanChoices(provider, env).filter(({ url }) => url);
  const matches = choices.filter(({ title }) =>
    splitList(text.toLowerCase()).every((word) => title.toLowerCase().includes(word)),
  );
  if (matches.length === 1) return matches[0]?.url;
  const titles = (matches.length > 0 ? matches : choices).map(({ title }) => `\n  ${title}`).join("");
  return yield* new CommandError({
    reason: `--plan ${quoteText(text)} matches ${matches.length} plans of ${provider.name}.`,
    hint: `Pass --url, or words from one of these:${titles}`,
  });
});

const readKeyFromStdin = Effect.gen(function* () {
  const key = (yield* Effect.promise(() => readText(process.stdin))).trim().split(/\r?\n/, 1)[0] ?? "";
  if (isHeaderSafe(key)) return { key };
  return yield* new CommandError({
    reason: "The first line of stdin is not an API key: it is empty, or has a space or a non-ASCII character.",
  });
});

const addFlags = {
  ...backendArguments,
  keyStdin: makeBooleanFlag("key-stdin", "Read the API key from stdin."),
  keyCommand: makeOptionalFlag("key-command", "A shell command that prints the API key. The key is never stored."),
  plan: makeOptionalFlag("plan", 'Words from the name of the plan or region, such as "china".'),
  url: makeOptionalFlag("url", "The base URL of the Messages API."),
  billing: Flag.Literals("billing", BILLING_MODES).pipe(
    Flag.withDescription("How the key is billed, where the URL does not show it, as at GLM."),
    Flag.optional,
    Flag.map(Option.getOrUndefined),
  ),
  force: makeBooleanFlag("force", "Save the backend even if its key check fails."),
};

const collectAddUpdates = Effect.fnUntraced(function* (flags: Command.Command.Config.Infer<typeof addFlags>, env: Env) {
  const provider = yield* findProvider(flags.id, flags.url, env);
  const url = flags.plan ? yield* resolvePlanUrl(provider, env, flags.plan) : flags.url;
  const billingUpdate = flags.billing && buildBillingUpdate(provider.id, env, flags.billing);
  const keySource = flags.keyStdin ? yield* readKeyFromStdin : flags.keyCommand && { command: flags.keyCommand };
  if (!keySource && !flags.yes) {
    const updates = yield* promptForProvider(provider, { ...env, ...billingUpdate }, url);
    if (Object.keys(updates).length === 0 && !billingUpdate)
      return yield* new CommandError({ reason: "Nothing was changed." });
    return { ...billingUpdate, ...updates };
  }
  const urlUpdate = url ? buildUrlUpdate(provider, env, url) : {};
  const hasStoredKey = [provider.key?.variable, provider.key?.commandVariable].some((name) => name && env[name]);
  // A stored key must not reach another host unasked.
  if (!keySource && (hasStoredKey ? Object.keys(urlUpdate).length > 0 : !isCustomProvider(provider)))
    return yield* new CommandError({
      reason: `${provider.name} requires an API key${hasStoredKey ? " for its new URL" : ""}.`,
      hint: "Add --key-stdin or --key-command, or omit --yes.",
    });
  const updates = { ...urlUpdate, ...(keySource && buildKeyUpdate(provider, keySource)), ...billingUpdate };
  if ((yield* testBackend(provider, { ...env, ...updates })) === "valid" || flags.force) return updates;
  return yield* new CommandError({
    reason: "Nothing was changed.",
    hint: `${flags.keyCommand ? "Run the key command in a shell to see its output. " : ""}To save the backend anyway, add --force.`,
  });
});

/** The running proxy may have the previous output of an unchanged key command. */
const discardProxyKey = Effect.fnUntraced(function* (id: string) {
  const daemon = yield* Daemon;
  if ((yield* daemon.probePort(yield* CurrentConfig)).kind === "verified")
    yield* daemon.queryProxy(`DELETE ${BACKEND_ENDPOINT_PATH}?backend=${id}`);
}, withConfig);

const addCommand = Command.make(
  "add",
  addFlags,
  Effect.fnUntraced(function* (flags) {
    if ((flags.keyStdin && flags.keyCommand) || (flags.plan && flags.url))
      return yield* new CommandError({
        reason: "Use only one of --key-stdin and --key-command, and of --plan and --url.",
      });
    if (!flags.yes && !flags.keyStdin && !flags.keyCommand) yield* requireTerminal;
    const yes = flags.yes || flags.keyStdin || !process.stdin.isTTY;
    yield* runSetup({ ...SETUP_DEFAULTS, ...flags, yes, backendId: flags.id }, (env) => collectAddUpdates(flags, env));
    if (flags.keyCommand) yield* discardProxyKey(flags.id);
    yield* Console.log(
      `Saved ${flags.id}. A new key applies at once, and new /model options after a restart of Claude Code.`,
    );
    yield* Console.log(`To test it, run \`cc-proxy probe ${flags.id}\`.`);
  }),
).pipe(
  Command.withDescription("Add a backend and its /model options, or replace its key."),
  Command.withExamples([
    { command: "cc-proxy backend add deepseek", description: "Prompt for the key" },
    { command: 'cc-proxy backend add glm --key-command "pass show zai" --billing plan' },
    { command: "cc-proxy backend add ollama --url localhost:11434 --yes" },
  ]),
);

const removeCommand = Command.make(
  "remove",
  backendArguments,
  Effect.fnUntraced(function* (flags) {
    const table = yield* BackendTable;
    const backend = table.backends.get(flags.id);
    if (!backend || backend.state === "unset" || isAnthropic(backend.provider))
      return yield* new CommandError({
        reason: `No removable backend is named ${quoteText(flags.id)}.`,
        hint: "See `cc-proxy backend list`.",
      });
    // Without the variable, the ids that reach this backend would go to Claude.
    if (backend === table.defaultBackend)
      return yield* new CommandError({
        reason: `${flags.id} is the default backend.`,
        hint: "Change or remove DEFAULT_BACKEND in ~/.env first.",
      });
    if (!flags.yes) {
      yield* requireTerminal;
      if (!(yield* promptForConfirmation(`Remove ${backend.provider.name} and its key from ~/.env?`, false))) return;
    }
    const buildUpdates = (env: Env) => buildRemovalUpdate(backend.provider, env, table);
    const profile = yield* Profile;
    const snapshot = yield* profile.readSnapshot;
    if (isProfileConnected(snapshot)) {
      yield* runSetup({ ...SETUP_DEFAULTS, ...flags, backendId: flags.id }, (env) => Effect.succeed(buildUpdates(env)));
    } else {
      // Removing a key, as after `uninstall`, must not connect Claude Code to the proxy.
      const sources = { envFileValues: snapshot.envFile.values ?? {}, settingsEnv: {} };
      const enteredEnv = buildUpdates(mergeEnv(sources.envFileValues));
      const actions = planEnvFileWrite(
        snapshot,
        computeEnvFileUpdates({ ...sources, enteredEnv }),
        Object.keys(enteredEnv),
      );
      yield* Effect.andThen(profile.validateActions(actions), profile.applyActions(actions));
      yield* printActions(actions);
    }
    yield* Console.log(`Removed ${flags.id}. ${RESTART_NOTICE}`);
  }, withConfig),
).pipe(
  Command.withDescription("Remove a backend, with its key, its /model options and its roles."),
  Command.withExamples([{ command: "cc-proxy backend remove deepseek" }]),
);

export const backendCommand = Command.make("backend").pipe(
  Command.withDescription("List, add or remove backends, or replace a key."),
  Command.withExamples([
    { command: "cc-proxy backend list" },
    { command: "cc-proxy backend add deepseek", description: "Add a provider, or replace its key" },
    { command: "cc-proxy backend remove deepseek" },
  ]),
  Command.withSubcommands([listCommand, addCommand, removeCommand]),
);
