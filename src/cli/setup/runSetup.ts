// Reads the profile, plans its changes and applies them, for `setup` and `backend`.

import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import * as Console from "effect/Console";
import * as Context from "effect/Context";
import * as Effect from "effect/Effect";
import { constVoid } from "effect/Function";
import { formatOrigin } from "../../domain/address.ts";
import type { LoginStatus } from "../../domain/claudeCode/credentials.ts";
import { validateAllowedProviders } from "../../domain/claudeCode/managedPolicy.ts";
import type { ClaudeSettings } from "../../domain/claudeCode/settings.ts";
import type { Env } from "../../domain/config.ts";
import { mergeEnv } from "../../domain/config.ts";
import { BUNDLES } from "../../domain/paths.ts";
import { claude } from "../../domain/providers/builtIn/claude.ts";
import type { Backend } from "../../domain/providers/provider.ts";
import { isAnthropic } from "../../domain/providers/provider.ts";
import type { RoutingContext, SetupOptions } from "../../domain/setup/connect.ts";
import { formatResolvedSlot, isSlotUnroutable, resolveModelSlots } from "../../domain/setup/destinations.ts";
import { computeEnvFileUpdates, omitTerminalOnlyVariables } from "../../domain/setup/envImport.ts";
import { buildHookCommands, createCommandBuilder } from "../../domain/setup/hookCommands.ts";
import {
  buildAccountNotices,
  hasPlaceholderToken,
  NO_USABLE_MODEL_MESSAGE,
  shouldUseNoAccountMode,
} from "../../domain/setup/noAccount.ts";
import { isManagedOption } from "../../domain/setup/picker.ts";
import type { ProfileSnapshot } from "../../domain/setup/plan.ts";
import { getEnvSources, isThirdPartyProfile, planSetupActions } from "../../domain/setup/plan.ts";
import type { ProxyEndpoint } from "../../domain/setup/proxyEndpoint.ts";
import { isProxyEndpointUrl } from "../../domain/setup/proxyEndpoint.ts";
import { getSettingsBaseUrl } from "../../domain/setup/receipt.ts";
import { formatColumns } from "../../domain/text.ts";
import { getProfileVersion } from "../../host/hookState.ts";
import { isInClaudeCode } from "../../host/paths.ts";
import { BackendServicesLive } from "../../layers/app.ts";
import { makeKeyCommandRunner } from "../../layers/KeyCommands.ts";
import { BackendTable, CurrentConfig } from "../../services/ConfigStore.ts";
import { Environment } from "../../services/Environment.ts";
import { CanUseProxyKeys, KeyCommands } from "../../services/KeyCommands.ts";
import { Profile } from "../../services/Profile.ts";
import { printWarning } from "../color.ts";
import { checkApiKey, verifyClaudeCertificate } from "../doctor/backend.ts";
import { checkDeniedModels } from "../doctor/managedPolicy.ts";
import { readManagedSettings } from "../effectiveClient.ts";
import type { SetupFlags } from "../prompts/consent.ts";
import { confirmRouteChanges, confirmStatusline, findForeignUrl } from "../prompts/consent.ts";
import { CommandError, getCliCommand, getUserPaths, printConfigWarnings } from "../runtime.ts";
import { restoreMissingSecret, START_OUTCOME_LABELS } from "./ensureRunning.ts";
import { resolveCommonOptions } from "./pickerModels.ts";
import { rejectSudo } from "./preconditions.ts";
import { printActions } from "./printActions.ts";
import { getClientShellEnv, resolveProxy } from "./resolveProxy.ts";

export interface RunSetupFlags extends SetupFlags {
  readonly dryRun: boolean;
  /** If set, only this backend changes: no key is imported from the shell, and the output is short. */
  readonly backendId?: string;
}

const AUTO_MEMORY_NOTICE =
  "After this change, Claude Code uses your Claude login, and turns off auto-memory in each project that you used with your current provider. To turn it on again, run /provider-memory in that project.";

const printNextSteps = Effect.fnUntraced(function* (
  login: LoginStatus,
  { isNoAccountMode }: SetupOptions,
  flags: SetupFlags,
) {
  yield* printConfigWarnings;
  const { settings: savedSettings } = yield* (yield* Profile).readSettings;
  const table = yield* BackendTable;
  const { backends, ready: readyBackends } = table;
  const pickerOptions = savedSettings.modelPicker?.options?.filter(isManagedOption) ?? [];
  for (const { text } of checkDeniedModels(savedSettings, (yield* CurrentConfig).failoverModels))
    yield* Console.log(text);
  for (const backend of backends.values()) {
    if (backend.state === "invalid")
      yield* Console.log(`Requests will be rejected for ${backend.provider.name}, ${backend.reason}`);
  }
  if (isNoAccountMode && !hasPlaceholderToken(savedSettings)) return yield* Console.log(NO_USABLE_MODEL_MESSAGE);
  const cliCommand = yield* getCliCommand(join((yield* getUserPaths).binDir, BUNDLES.cli));
  if (readyBackends.every(({ provider }) => isAnthropic(provider))) {
    return yield* Console.log(
      `Only Claude is configured. To add API keys without exposing them to a session, run this in a terminal:\n  ${cliCommand} setup`,
    );
  }
  for (const line of buildAccountNotices(savedSettings, table, login, flags.withoutClaude)) yield* Console.log(line);
  yield* Console.log(
    `Restart Claude Code, then select a model with /model. Models added by cc-proxy: ${pickerOptions.length}.`,
  );
  yield* Console.log(`To validate your API keys without using tokens, run:\n  ${cliCommand} doctor`);
});

/** Returns the ids of the backends that reject their API key, so that none of their models becomes the default. */
const findRejectedBackends = Effect.gen(function* () {
  const backends = (yield* BackendTable).ready.filter(({ provider }) => !isAnthropic(provider));
  const isRejected = (backend: Backend) => Effect.map(checkApiKey(backend), ({ outcome }) => outcome === "rejected");
  const rejectedBackends = yield* Effect.filter(backends, isRejected, { concurrency: "unbounded" });
  for (const { provider } of rejectedBackends)
    yield* printWarning(
      `${provider.name} rejects its API key. Replace it with \`cc-proxy backend add ${provider.id}\`.`,
    );
  return rejectedBackends.map(({ provider }) => provider.id);
});

const collectSetupChoices = Effect.fnUntraced(function* (
  profileSnapshot: ProfileSnapshot,
  endpoint: ProxyEndpoint,
  flags: RunSetupFlags,
) {
  const buildCommand = createCommandBuilder(profileSnapshot.paths.binDir);
  const foreignUrl = yield* findForeignUrl(profileSnapshot, endpoint);
  const hasForeignUrl = foreignUrl !== undefined;
  const statuslineFlags = { ...flags, yes: flags.yes || flags.backendId !== undefined };
  const statuslineCommand = (yield* confirmStatusline(profileSnapshot.settings, statuslineFlags))
    ? buildCommand(BUNDLES.statusline)
    : undefined;
  const checkClaude = Effect.tap(
    (yield* Profile).findLogin({ settings: profileSnapshot.settings, endpoint, hasForeignUrl }),
    (login) =>
      shouldUseNoAccountMode(login, profileSnapshot.settings, flags.withoutClaude)
        ? Effect.void
        : verifyClaudeCertificate,
  );
  const [sharedChoices, login] = yield* Effect.provide(
    Effect.all([resolveCommonOptions, checkClaude], { concurrency: "unbounded" }),
    BackendServicesLive,
  );
  const isNoAccountMode = shouldUseNoAccountMode(login, profileSnapshot.settings, flags.withoutClaude);
  const choices: SetupOptions = {
    isNoAccountMode,
    rejectedBackendIds: isNoAccountMode ? yield* Effect.provide(findRejectedBackends, BackendServicesLive) : [],
    ...sharedChoices,
    isReplacingThirdPartyUrl: hasForeignUrl,
    statuslineCommand,
    hookCommands: buildHookCommands(buildCommand),
    binDir: profileSnapshot.paths.binDir,
    shell: yield* getClientShellEnv(profileSnapshot.settings),
  };
  return { choices, login, foreignUrl };
});

/** Prints the route of each model slot. Prints nothing if every slot routes to Claude, as it does without the proxy. */
const printRouteSummary = (settings: ClaudeSettings, choices: SetupOptions, { endpoint, table }: RoutingContext) => {
  const resolvedSlots = resolveModelSlots(
    { settings, shell: choices.shell ?? {}, hasLogin: !choices.isNoAccountMode },
    endpoint,
    table,
  );
  if (resolvedSlots.every(({ destination }) => destination.backend === claude.id)) return Effect.void;
  const rows = resolvedSlots.map((slot) => [
    isSlotUnroutable(slot, settings) ? "!" : " ",
    slot.name,
    formatResolvedSlot(slot),
  ]);
  return Console.log(`Model routes:\n${formatColumns(rows)}`);
};

/** `collectEnv` receives the existing variables, and returns those to change. An empty value removes its variable. */
export const runSetup = Effect.fnUntraced(function* <Failure, Requirements>(
  flags: RunSetupFlags,
  collectEnv: (existingEnv: Env) => Effect.Effect<Record<string, string>, Failure, Requirements>,
) {
  const { env } = yield* Environment;
  const profile = yield* Profile;
  yield* rejectSudo;

  // Read the current state. Check the port before prompting, so that a port conflict fails before any key is entered.
  const initialSnapshot = yield* profile.readSnapshot;
  // Inside Claude Code, the environment may contain a project's API keys, which must not be stored.
  const shellEnv = isInClaudeCode(env) || flags.backendId ? {} : env;
  const shell = process.stdin.isTTY ? shellEnv : omitTerminalOnlyVariables(shellEnv);
  const sources = { ...getEnvSources(initialSnapshot), shell };
  const discoveredEnv = computeEnvFileUpdates(sources);
  const skippedNames = Object.keys(computeEnvFileUpdates({ ...sources, shell: shellEnv })).filter(
    (name) => !(name in discoveredEnv),
  );
  if (skippedNames.length > 0)
    yield* Console.error(
      `Not stored, because stdin is not a terminal: ${skippedNames.join(", ")}. The proxy does not read your environment. Add each to ~/.env, or run setup in a terminal.`,
    );
  const profileSnapshot = flags.dryRun ? initialSnapshot : yield* restoreMissingSecret(initialSnapshot, discoveredEnv);
  const { endpoint } = yield* resolveProxy(profileSnapshot, discoveredEnv);
  const policyError = validateAllowedProviders(readManagedSettings(), endpoint.url);
  if (policyError)
    return yield* new CommandError({ reason: policyError.message, hint: "Your settings were not changed." });
  const shouldImportBaseUrl =
    isThirdPartyProfile(profileSnapshot, endpoint) &&
    !isProxyEndpointUrl(getSettingsBaseUrl(profileSnapshot.settings), endpoint);
  const existingEnv = mergeEnv(computeEnvFileUpdates({ ...sources, shouldImportBaseUrl }), sources.envFileValues);

  // Prompt for API keys and confirmations.
  const enteredEnv = yield* collectEnv(existingEnv);
  const envToStore = computeEnvFileUpdates({ ...sources, shouldImportBaseUrl, enteredEnv });
  const plannedProxy = yield* resolveProxy(profileSnapshot, envToStore);
  const { login, foreignUrl, ...collected } = yield* Effect.provideContext(
    Effect.provideService(
      collectSetupChoices(profileSnapshot, plannedProxy.endpoint, flags),
      CanUseProxyKeys,
      !flags.backendId,
    ),
    Context.add(plannedProxy.snapshot, KeyCommands, yield* makeKeyCommandRunner(new Map(), false, constVoid)),
  );
  const choices = { ...collected.choices, enteredVariables: Object.keys(enteredEnv) };
  const confirmedChanges = planSetupActions(profileSnapshot, plannedProxy, envToStore, choices).routeChanges;
  if (foreignUrl !== undefined && !choices.isNoAccountMode && profileSnapshot.settings.autoMemoryEnabled !== false)
    yield* Console.error(AUTO_MEMORY_NOTICE);
  yield* confirmRouteChanges(foreignUrl, confirmedChanges, flags);

  // Plan the actions from a new snapshot, because a hook may have modified the profile during the prompts.
  const latestSnapshot = flags.dryRun ? profileSnapshot : yield* profile.lockAndReread(profileSnapshot);
  const proxy = yield* resolveProxy(latestSnapshot, envToStore);
  const { actions, settings, routeChanges } = planSetupActions(latestSnapshot, proxy, envToStore, choices);
  if (!isDeepStrictEqual(routeChanges, confirmedChanges))
    return yield* new CommandError({
      reason: "Your API keys were modified while setup was running. Nothing was changed.",
      hint: "Run `cc-proxy setup` again.",
    });
  const printSummary = Effect.andThen(printActions(actions), printRouteSummary(settings, choices, proxy));
  yield* profile.validateActions(actions);
  if (!actions.some((action) => action.kind === "file" && action.summary))
    yield* Console.log("Your settings are up to date.");
  if (flags.dryRun) return yield* Effect.andThen(printSummary, Console.log("Dry run: nothing was changed."));

  // Apply the actions. Copy the bundles first, because the new settings reference the copies.
  yield* Effect.all([profile.removeTemporaryFiles, profile.migrateLegacyFiles, profile.copyBundles("always")]);
  yield* Effect.provideContext(profile.applyActions(actions), proxy.snapshot);
  yield* profile.recordCheckedVersion(getProfileVersion(profileSnapshot.paths));
  if (flags.backendId) return yield* printActions(actions);
  yield* printSummary;
  yield* Console.log(`cc-proxy ${START_OUTCOME_LABELS[proxy.running]} on ${formatOrigin(proxy.address)}`);
  yield* Effect.provideContext(printNextSteps(login, choices, flags), proxy.snapshot);
}, Effect.scoped);
