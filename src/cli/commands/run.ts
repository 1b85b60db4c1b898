import { spawn } from "node:child_process";
import { constants } from "node:os";
import * as Console from "effect/Console";
import * as Argument from "effect/cli/Argument";
import * as Command from "effect/cli/Command";
import * as Flag from "effect/cli/Flag";
import * as Effect from "effect/Effect";
import { constVoid } from "effect/Function";
import { validateNoBypass } from "../../domain/claudeCode/bypass.ts";
import {
  BASE_URL_VARIABLE,
  CUSTOM_HEADERS_VARIABLE,
  getCustomHeader,
  pickClientEnv,
  withCustomHeader,
} from "../../domain/claudeCode/env.ts";
import { RUN_ID_VARIABLE, RUN_PORT_VARIABLE } from "../../domain/claudeCode/hookProtocol.ts";
import { getSettingsEnv } from "../../domain/claudeCode/settings.ts";
import { type Env, splitList } from "../../domain/config.ts";
import {
  ALLOWLIST_HEADER,
  type Allowlist,
  parseAllowlistHeader,
  serializeAllowlistHeader,
  validateAllowlist,
} from "../../domain/routing/allowlist.ts";
import { buildSettingsOverlay, connectSettings, withProxyEndpoint } from "../../domain/setup/connect.ts";
import { resetProxyOnlyModel } from "../../domain/setup/disconnect.ts";
import { buildHookCommands, createCommandBuilder } from "../../domain/setup/hookCommands.ts";
import { hasPlaceholderToken, NO_USABLE_MODEL_MESSAGE, shouldUseNoAccountMode } from "../../domain/setup/noAccount.ts";
import {
  findMismatchedCredentials,
  isProxyEndpointUrl,
  isUsingProxy,
  isUsingThirdParty,
} from "../../domain/setup/proxyEndpoint.ts";
import { getSettingsBaseUrl, serializeRestoredSettings } from "../../domain/setup/receipt.ts";
import { isPrintFlag } from "../../domain/setup/runArguments.ts";
import { expandRunEnvAliases, findSecretVariables, resolveRunEnv } from "../../domain/setup/runEnv.ts";
import { readWorkingDirectoryAllowlist } from "../../host/allowlistFiles.ts";
import { BLOCK_FILE_VARIABLE } from "../../host/blockedPrompt.ts";
import { findClaudeExecutable } from "../../host/executables.ts";
import { getErrorCode, tryReadFile } from "../../host/fs.ts";
import { readStableEnvFile } from "../../host/loadConfig.ts";
import { getBundlePath, omitEnvVariables, omitProjectEnv } from "../../host/spawn.ts";
import { BackendServicesLive } from "../../layers/app.ts";
import { BackendTable } from "../../services/ConfigStore.ts";
import { Environment } from "../../services/Environment.ts";
import { Profile, type SettingsFile } from "../../services/Profile.ts";
import { UserFiles } from "../../services/UserFiles.ts";
import { parseAllowlistArgument } from "../allowlistArgument.ts";
import { makeBooleanFlag } from "../flags.ts";
import { confirmRouteChanges } from "../prompts/consent.ts";
import { startInProcessProxy } from "../proxyServer.ts";
import { acquireRunFiles } from "../runFiles.ts";
import {
  CommandError,
  getProxyEndpoint,
  getUserPaths,
  replaceSignalHandlers,
  withConfig,
  withConfigOverrides,
  withReloadedConfig,
} from "../runtime.ts";
import { ensureProxyRunning } from "../setup/ensureRunning.ts";
import { resolveCommonOptions } from "../setup/pickerModels.ts";
import { getClientShellEnv } from "../setup/resolveProxy.ts";

const makeSpawnError = (code: string | undefined, cause?: Error) =>
  new CommandError({
    reason: `Cannot run \`claude\` (${code}).`,
    hint: "Install Claude Code, and put it on your PATH.",
    cause,
  });

const runClaude = Effect.fnUntraced(function* (
  args: ReadonlyArray<string>,
  env: NodeJS.ProcessEnv,
  recordChild: (pid: number) => Effect.Effect<void>,
) {
  const executable = findClaudeExecutable(env);
  if (!executable) return yield* makeSpawnError("ENOENT");
  const child = spawn(executable.program, [...executable.leadingArgs, ...args], { env, stdio: "inherit" });
  // A terminal delivers SIGINT to both processes, so Claude Code handles it. Without a TTY, SIGINT cancels a CI job:
  // forward it as SIGTERM, because `claude -p` exits with code 0 on SIGINT.
  yield* replaceSignalHandlers((signal) => (signal !== "SIGINT" || !process.stdin.isTTY) && child.kill("SIGTERM"));
  // The default action of SIGHUP would end this process without running its finalizers. Windows cannot send it.
  process.on("SIGHUP", () => {
    // Writing to a terminal that has hung up fails with EIO.
    process.stderr.on("error", constVoid);
    child.kill(process.platform === "win32" ? "SIGTERM" : "SIGHUP");
  });
  const awaitExit = Effect.callback<number, CommandError>((resume) => {
    child.on("exit", (code, signal) => resume(Effect.succeed(code ?? 128 + constants.signals[signal ?? "SIGTERM"])));
    child.on("error", (error) => resume(Effect.fail(makeSpawnError(getErrorCode(error), error))));
  });
  [process.exitCode] = yield* Effect.all([awaitExit, child.pid ? recordChild(child.pid) : Effect.void], {
    concurrency: "unbounded",
  });
});

/** Fails a print-mode run in which the hook blocked a prompt. Without a terminal, Claude Code is always in print mode. */
const failIfPromptBlocked = Effect.fnUntraced(function* (args: ReadonlyArray<string>, blockFile: string) {
  const reason = tryReadFile(blockFile);
  if (reason === undefined || process.exitCode || (process.stdout.isTTY && !args.some(isPrintFlag))) return;
  process.exitCode = 1;
  yield* Console.error(reason.trim());
});

/** Prints the module's failover notices, which Claude Code does not show in print mode. */
const printNotices = (noticesFile: string) => Effect.sync(() => process.stderr.write(tryReadFile(noticesFile) ?? ""));

const parseOnlyFlag = (names: ReadonlyArray<string>) =>
  Effect.mapError(
    parseAllowlistArgument("`cc-proxy run --only`", names),
    ({ message }) =>
      new CommandError({ reason: message, hint: "Put `--` between the backends and the arguments for `claude`." }),
  );

const restoreDefaultModel = Effect.fnUntraced(function* (originalFile: SettingsFile) {
  const { settings } = yield* (yield* Profile).readSettings;
  if (isProxyEndpointUrl(getSettingsBaseUrl(settings), yield* getProxyEndpoint)) return;
  const selectedModel = settings.model;
  resetProxyOnlyModel(settings, originalFile.settings, yield* BackendTable);
  if (settings.model === selectedModel) return;
  const restoredSettingsText = serializeRestoredSettings(settings, originalFile.settingsText ?? "{}\n") ?? "";
  yield* (yield* UserFiles).writeFile((yield* getUserPaths).settingsFile, restoredSettingsText);
});

/** Builds the variable that sends the allowlist as a header on every request, because no hook runs with `--bare`. */
const buildAllowlistEnv = Effect.fnUntraced(function* (flagAllowlist: Allowlist, env: Env) {
  const inheritedHeader = getCustomHeader(env[CUSTOM_HEADERS_VARIABLE], ALLOWLIST_HEADER);
  const allowlist = [
    ...(inheritedHeader === undefined ? [] : parseAllowlistHeader(inheritedHeader)),
    ...readWorkingDirectoryAllowlist(env),
    ...flagAllowlist,
  ];
  if (allowlist.length === 0) return {};
  const failure = validateAllowlist(allowlist) ?? validateNoBypass(allowlist, env, true);
  if (failure) return yield* new CommandError({ reason: failure.message });
  return {
    [CUSTOM_HEADERS_VARIABLE]: withCustomHeader(
      env[CUSTOM_HEADERS_VARIABLE],
      ALLOWLIST_HEADER,
      serializeAllowlistHeader(allowlist),
    ),
  };
});

const hasFlag = (args: ReadonlyArray<string>, flag: string): boolean =>
  args.some((arg) => arg === flag || arg.startsWith(`${flag}=`));

const shouldLoadUserSettings = (args: ReadonlyArray<string>): boolean => {
  const tokens = args.flatMap((arg) => /^(--setting-sources)=(.*)/.exec(arg)?.slice(1) ?? arg);
  const flagIndex = tokens.lastIndexOf("--setting-sources");
  return flagIndex < 0 || splitList(tokens[flagIndex + 1]).includes("user");
};

/**
 * Returns the background proxy or, if the shell overrides its configuration, a dedicated proxy for this run and the
 * variables that it uses.
 */
const acquireRunProxy = Effect.gen(function* () {
  const { env, paths } = yield* Environment;
  const { values: envFileValues = {} } = yield* Effect.promise(() => readStableEnvFile(paths));
  const shellOverrides = resolveRunEnv(omitProjectEnv(env), envFileValues, Boolean(process.stdin.isTTY));
  if (!shellOverrides) return { proxy: (yield* ensureProxyRunning).proxy, runEnv: undefined, envFileValues };
  const variableNames = Object.keys(shellOverrides).sort().join(", ");
  if (variableNames) yield* Console.error(`cc-proxy: This run reads ${variableNames} from the environment.`);
  const runEnv = expandRunEnvAliases(shellOverrides, envFileValues);
  return { proxy: yield* startInProcessProxy(runEnv), runEnv, envFileValues };
});

interface RunOptions {
  readonly only: ReadonlyArray<string>;
  readonly replace: boolean;
  readonly args: ReadonlyArray<string>;
}

/** Runs Claude Code with `args` and a temporary settings file that points it at `proxy`. */
const launchSession = Effect.fnUntraced(function* (
  { only, replace, args }: RunOptions,
  { proxy, runEnv, envFileValues }: Effect.Success<typeof acquireRunProxy>,
) {
  const flagAllowlist = only.length > 0 ? [yield* parseOnlyFlag(only)] : [];
  const profile = yield* Profile;
  const { env: variables, paths } = yield* Environment;
  const { endpoint } = proxy;
  const originalFile = yield* profile.readSettings;
  // The overlay contains only the differences from the user's settings. If those are not loaded, it must contain every
  // value.
  const settings = shouldLoadUserSettings(args) ? originalFile.settings : {};
  // The background proxy does not receive `runEnv`, so its URL is derived from `~/.env` only.
  const backgroundEndpoint = {
    ...endpoint,
    url: (yield* runEnv ? withConfig(getProxyEndpoint) : getProxyEndpoint).url,
  };
  const hasForeignUrl = [getSettingsEnv(settings), variables].some((env) =>
    isUsingThirdParty({ ...settings, env: pickClientEnv(env) }, backgroundEndpoint),
  );
  const currentSettings =
    runEnv && isUsingProxy(settings, backgroundEndpoint) ? withProxyEndpoint(settings, endpoint) : settings;
  const hookCommands = buildHookCommands(createCommandBuilder(getBundlePath(".")));
  const [sharedChoices, login] = yield* Effect.all(
    [
      Effect.provide(resolveCommonOptions, BackendServicesLive),
      profile.findLogin({ settings, endpoint, hasForeignUrl }),
    ],
    { concurrency: "unbounded" },
  );
  const shell = yield* getClientShellEnv(settings);
  const isWithoutClaude = shouldUseNoAccountMode(login, settings, false);
  const { settings: nextSettings, routeChanges } = connectSettings(
    currentSettings,
    proxy,
    {
      ...sharedChoices,
      isReplacingThirdPartyUrl: hasForeignUrl,
      hookCommands,
      binDir: paths.binDir,
      isNoAccountMode: isWithoutClaude,
      shell,
    },
    currentSettings,
  );
  // An explicit `--model` selects the session's route, so route changes need no confirmation.
  const hasModelFlag = hasFlag(args, "--model");
  yield* confirmRouteChanges(undefined, routeChanges, { yes: !process.stdin.isTTY, replace: replace || hasModelFlag });
  if (isWithoutClaude && !hasPlaceholderToken(nextSettings)) yield* Console.error(NO_USABLE_MODEL_MESSAGE);
  const env = omitEnvVariables(variables, [
    ...findMismatchedCredentials(variables, endpoint, hasForeignUrl),
    ...findSecretVariables(variables, envFileValues),
  ]);

  const overlaySettings = buildSettingsOverlay(settings, nextSettings, hookCommands);
  if (overlaySettings.enabledPlugins) yield* profile.copyBundles("always");
  const allowlistEnv = yield* buildAllowlistEnv(flagAllowlist, {
    ...env,
    ...getSettingsEnv(settings),
    ...getSettingsEnv(overlaySettings),
  });
  const requiresOverlay =
    allowlistEnv[CUSTOM_HEADERS_VARIABLE] || (getSettingsBaseUrl(settings) ?? env[BASE_URL_VARIABLE]) !== endpoint.url;
  if (requiresOverlay && hasFlag(args, "--settings")) {
    return yield* new CommandError({
      reason: `--settings would replace the generated settings that contain the ${allowlistEnv[CUSTOM_HEADERS_VARIABLE] ? "allowlist" : "proxy URL"}.`,
      hint: "Move your settings to the project's .claude/settings.local.json.",
    });
  }

  // Pass the overlay as a file, so that the access key does not appear in the process list.
  const { runId, overlayFile, noticesFile, blockFile, recordChild } = yield* acquireRunFiles({
    ...overlaySettings,
    env: { ...overlaySettings.env, ...allowlistEnv },
  });
  const clientEnv = {
    ...env,
    [RUN_PORT_VARIABLE]: runEnv && String(proxy.address.port),
    [RUN_ID_VARIABLE]: runId,
    [BLOCK_FILE_VARIABLE]: blockFile,
  };
  yield* runClaude(["--settings", overlayFile, ...args], clientEnv, recordChild);
  yield* printNotices(noticesFile);
  yield* failIfPromptBlocked(args, blockFile);
  yield* withReloadedConfig(restoreDefaultModel(originalFile));
});

export const runCommand = Command.make(
  "run",
  {
    only: Flag.String("only").pipe(
      Flag.withDescription(
        "Allow only these backends (separated by commas or spaces). Must precede the arguments for `claude`.",
      ),
      Flag.atLeast(0),
    ),
    replace: makeBooleanFlag("replace", "Allow route changes. Must precede the arguments for `claude`."),
    args: Argument.String("argument").pipe(
      Argument.withDescription("Arguments passed to `claude`."),
      Argument.variadic(),
    ),
  },
  Effect.fnUntraced(function* (options) {
    const runProxy = yield* acquireRunProxy;
    yield* withConfigOverrides(runProxy.runEnv ?? {})(launchSession(options, runProxy));
  }, Effect.scoped),
).pipe(
  Command.withDescription("Run Claude Code through the proxy without modifying your settings."),
  Command.withExamples([
    { command: "cc-proxy run --model glm-5.4", description: "Start a session on GLM" },
    {
      command: 'cc-proxy run --only ollama --model ollama:qwen3:32b -p "Summarize README.md"',
      description: "Run one prompt, and allow only a local server",
    },
  ]),
);
