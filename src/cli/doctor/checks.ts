import * as Effect from "effect/Effect";
import * as Redacted from "effect/Redacted";
import { hasProxyAccess } from "../../domain/claudeCode/env.ts";
import { listModelSlots } from "../../domain/claudeCode/modelSlots.ts";
import { getSettingsEnv } from "../../domain/claudeCode/settings.ts";
import { mergeEnv } from "../../domain/config.ts";
import { findIgnoredLines } from "../../domain/envFile.ts";
import { Failure } from "../../domain/failure.ts";
import { type AnyBackend, isAnthropic } from "../../domain/providers/provider.ts";
import { KNOWN_VARIABLES } from "../../domain/providers/variables.ts";
import type { ClientState } from "../../domain/setup/destinations.ts";
import {
  createDirectResolver,
  formatResolvedSlot,
  isSlotUnroutable,
  toDestination,
} from "../../domain/setup/destinations.ts";
import { shouldUseNoAccountMode } from "../../domain/setup/noAccount.ts";
import { findMismatchedOptions } from "../../domain/setup/picker.ts";
import type { ProxyEndpoint } from "../../domain/setup/proxyEndpoint.ts";
import { quoteText } from "../../domain/text.ts";
import { isOutdated } from "../../host/control.ts";
import { readEnvFile } from "../../host/loadConfig.ts";
import { BackendTable, CurrentConfig } from "../../services/ConfigStore.ts";
import { Daemon } from "../../services/Daemon.ts";
import { Environment } from "../../services/Environment.ts";
import { Profile } from "../../services/Profile.ts";
import { Router } from "../../services/Router.ts";
import { readEffectiveClient } from "../effectiveClient.ts";
import { formatUnavailableStatus } from "../portStatus.ts";
import { getProxyEndpoint, getUserPaths } from "../runtime.ts";
import { checkAllowlist } from "./allowlist.ts";
import { checkBackend } from "./backend.ts";
import { checkListOptions } from "./listOptions.ts";
import { checkAllowedProviders, checkDeniedModels } from "./managedPolicy.ts";
import { checkModule } from "./module.ts";
import {
  type CheckResult,
  createFailResult,
  createPassResult,
  diagnoseClient,
  diagnoseLogin,
  diagnoseMisplacedVariables,
} from "./results.ts";

const checkModelRoutes = Effect.fnUntraced(function* (client: ClientState, endpoint: ProxyEndpoint) {
  const [{ route }, table] = [yield* Router, yield* BackendTable];
  const resolveDirect = createDirectResolver(client, endpoint, table);
  const resolveDestination = (model: string) =>
    Effect.match(route({ model }), {
      onSuccess: (resolvedRoute) => toDestination(resolvedRoute, client, endpoint),
      onFailure: ({ message }) => toDestination(new Failure(message), client, endpoint),
    });
  const results: CheckResult[] = [];
  for (const slot of listModelSlots(client.settings, client.shell)) {
    const resolvedSlot = { ...slot, destination: resolveDirect?.(slot.id) ?? (yield* resolveDestination(slot.id)) };
    results.push(
      (isSlotUnroutable(resolvedSlot, client.settings) ? createFailResult : createPassResult)(
        slot.name,
        formatResolvedSlot(resolvedSlot),
      ),
    );
  }
  for (const { id, expectedBackend: labeledBackend, actualBackend: routedBackend } of findMismatchedOptions(
    client.settings,
    table,
  )) {
    const cause = `The picker option ${quoteText(id)} is labeled ${labeledBackend.provider.name}, but routes to ${routedBackend.provider.name}.`;
    results.push(createFailResult("/model", `${cause} Run \`cc-proxy setup\`.`));
  }
  return results;
});

const checkClient = Effect.fnUntraced(
  function* (hookResult: CheckResult) {
    const { env } = yield* Environment;
    const profile = yield* Profile;
    const { settings: userSettings } = yield* profile.readSettings;
    const client = yield* readEffectiveClient;
    const { settings } = client;
    const config = yield* CurrentConfig;
    const endpoint = yield* getProxyEndpoint;
    const isAuthorized = hasProxyAccess(
      mergeEnv(getSettingsEnv(settings), env),
      config,
      config.secret && Redacted.value(config.secret),
      endpoint.token,
    );
    const envFileValues = readEnvFile((yield* getUserPaths).envFile).values ?? {};
    const login = yield* profile.findLogin({ settings, endpoint });
    const usesClaude = !shouldUseNoAccountMode(login, settings, false);

    const results = [
      ...diagnoseMisplacedVariables(envFileValues, getSettingsEnv(userSettings), env),
      ...diagnoseClient(client, env, endpoint, { hook: hookResult, isAuthorized }),
      ...checkAllowedProviders(endpoint),
      ...checkDeniedModels(settings, config.failoverModels),
      diagnoseLogin(settings, env, login),
      ...(yield* checkModelRoutes({ ...client, hasLogin: usesClaude }, endpoint)),
    ];
    return { results, usesClaude };
  },
  Effect.catch(({ message }) =>
    Effect.succeed({ results: [createFailResult("settings.json", message)], usesClaude: true }),
  ),
);

const checkEnvFile = Effect.gen(function* () {
  const file = readEnvFile((yield* getUserPaths).envFile);
  const failures = [
    ...(yield* CurrentConfig).configErrors.map((message) => createFailResult("config", message)),
    ...(yield* checkListOptions),
    ...findIgnoredLines(file, KNOWN_VARIABLES).map((line) => createFailResult("~/.env", line)),
  ];
  return failures.length > 0 ? failures : [createPassResult("config", "all values are valid")];
});

/** Returns no results if the configuration has no team member. */
const checkMembers = Effect.map(CurrentConfig, ({ membersByToken }) => {
  const memberNames = [...Redacted.value(membersByToken).values()].sort();
  return memberNames.length > 0 ? [createPassResult("members", memberNames.join(", "))] : [];
});

const checkProxy = Effect.gen(function* () {
  const config = yield* CurrentConfig;
  const portStatus = yield* (yield* Daemon).probePort(config);
  if (!("status" in portStatus))
    return createFailResult("proxy", formatUnavailableStatus(portStatus, config.port, config.logFile));
  const { version, pid } = portStatus.status;
  return isOutdated(portStatus.status)
    ? createFailResult("proxy", `The running proxy (v${version}) is outdated. Run \`cc-proxy start\`.`)
    : createPassResult("proxy", `v${version}, pid ${pid}, verified`);
});

export const runChecks = Effect.fnUntraced(function* (hookResult: CheckResult) {
  const { backends, defaultBackend } = yield* BackendTable;
  const client = yield* checkClient(hookResult);
  const isInUse = (backend: AnyBackend) =>
    isAnthropic(backend.provider) ? client.usesClaude : backend.state !== "unset" || backend === defaultBackend;
  const activeBackends = [...backends.values()].filter(isInUse);
  const backendResults = yield* Effect.forEach(activeBackends, checkBackend, { concurrency: "unbounded" });
  return [
    ...(yield* checkEnvFile),
    ...(yield* checkMembers),
    ...client.results,
    ...(yield* checkModule),
    ...(yield* checkAllowlist),
    yield* checkProxy,
    ...backendResults,
  ];
});
