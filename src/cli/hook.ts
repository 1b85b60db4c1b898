// The command hook. Runs at session start and at each prompt for which the module does not skip it. If all checks pass,
// it does not load Effect and prints nothing.

import { text } from "node:stream/consumers";
import { pathToFileURL } from "node:url";
import { type Address, formatOrigin } from "../domain/address.ts";
import { validateNoBypass } from "../domain/claudeCode/bypass.ts";
import { BASE_URL_VARIABLE, hasProxyAccess, isProxyBaseUrl, isSameListener } from "../domain/claudeCode/env.ts";
import type { HookInput } from "../domain/claudeCode/hookProtocol.ts";
import {
  formatModuleMarker,
  isPromptSubmitEvent,
  MODULE_VARIABLE,
  PROMPT_BLOCKED_MESSAGE,
  parseHookInput,
  RUN_PORT_VARIABLE,
} from "../domain/claudeCode/hookProtocol.ts";
import { CONFIG_OPTIONS } from "../domain/config.ts";
import { BUNDLES } from "../domain/paths.ts";
import { serializeReportedErrors } from "../domain/status.ts";
import { recordBlockDecision } from "../host/blockedPrompt.ts";
import { challengeListener, isOutdated } from "../host/control.ts";
import { tryReadFile } from "../host/fs.ts";
import { recordModuleLoaded, refreshPickerIfDue, requiresProfileCheck } from "../host/hookState.ts";
import type { LoadedConfig } from "../host/loadConfig.ts";
import { loadConfig } from "../host/loadConfig.ts";
import { resolvePaths } from "../host/paths.ts";
import { pruneRecordFiles } from "../host/recordDirectory.ts";
import { recordHookDirectories } from "../host/sessionRecords.ts";
import { getBundlePath } from "../host/spawn.ts";

const PROBE_TIMEOUT_MS = 500;
// Longer than `PROBE_TIMEOUT_MS`, because this probe is not retried and a CI machine may be under load.
const RUN_PROBE_TIMEOUT_MS = 10_000;

const paths = resolvePaths(process.env);

const blockPrompt = (reason: string): void =>
  console.log(JSON.stringify(recordBlockDecision(process.env, `${PROMPT_BLOCKED_MESSAGE}. ${reason}`)));

/**
 * Returns the address of the proxy that `cc-proxy run` started for this session, if any. The hook then leaves the
 * background proxy and the user's settings unchanged.
 */
const getRunProxyAddress = (): Address | undefined => {
  const port = Number(process.env[RUN_PORT_VARIABLE]);
  const address = { host: CONFIG_OPTIONS.host.defaultValue, port };
  return port > 0 && isSameListener(process.env[BASE_URL_VARIABLE], formatOrigin(address)) ? address : undefined;
};

const isProxyReady = async ({ config, secret, lastAddress }: LoadedConfig, input: HookInput): Promise<boolean> => {
  const portStatus = await challengeListener(config, secret, PROBE_TIMEOUT_MS);
  if (portStatus.kind !== "verified" || isOutdated(portStatus.status)) return false;
  if (requiresProfileCheck(paths, process.env, isPromptSubmitEvent(input))) return false;
  const isUnauthorized =
    isProxyBaseUrl(process.env[BASE_URL_VARIABLE], config, lastAddress) &&
    !hasProxyAccess(process.env, config, secret, config.token);
  return (
    !isUnauthorized &&
    serializeReportedErrors(portStatus.status.problems) === (tryReadFile(paths.reportedErrorsFile) ?? "")
  );
};

(process.stdin.isTTY ? Promise.resolve("") : text(process.stdin)).then(parseHookInput).then(async (input) => {
  // The launcher makes the same check before it starts Node, but is not used on every platform.
  if (process.env[MODULE_VARIABLE] === formatModuleMarker("checked", input.session_id)) return;
  recordModuleLoaded(paths, process.env, input);
  // A session adds at most one record to each directory, so pruning at session start bounds them.
  if (!isPromptSubmitEvent(input))
    for (const directory of [paths.failoversDir, paths.unusedLoginsDir]) pruneRecordFiles(directory);
  const { allowlist, error: allowlistError } = await recordHookDirectories(paths, process.env, input);
  const loadedConfig = loadConfig(paths);
  const isProxyTarget = isProxyBaseUrl(process.env[BASE_URL_VARIABLE], loadedConfig.config, loadedConfig.lastAddress);
  const blockReason = allowlistError ?? validateNoBypass(allowlist, process.env, isProxyTarget)?.message;
  if (blockReason && isPromptSubmitEvent(input)) return blockPrompt(blockReason);

  const runProxyAddress = getRunProxyAddress();
  if (runProxyAddress) {
    const isDown =
      isPromptSubmitEvent(input) &&
      (await challengeListener(runProxyAddress, loadedConfig.secret, RUN_PROBE_TIMEOUT_MS)).kind !== "verified";
    return isDown
      ? blockPrompt("The proxy that `cc-proxy run` started for this session has exited. Run `cc-proxy run` again.")
      : undefined;
  }

  const isReady = await isProxyReady(loadedConfig, input);
  if (isReady) refreshPickerIfDue(process.env, paths, Date.now());
  // Exit immediately, because a graceful shutdown of the socket and the runtime would delay the prompt.
  if (isReady) process.exit();
  process.argv.splice(2, process.argv.length, "ensure", JSON.stringify(input));
  await import(pathToFileURL(getBundlePath(BUNDLES.cli)).href);
});
