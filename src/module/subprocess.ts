// Runs cc-proxy's Node bundles as subprocesses, because the module itself has no Node APIs.

import { BUNDLES, getDefaultProfileDirectory, getStateDirectory } from "../domain/paths.ts";
import type { ClientApi, ProcessInit, ProcessOutput, ProcessResult } from "./api.ts";
import { state } from "./state.ts";

const isWindows = ($: ClientApi): boolean => !$.plugin.root.startsWith("/");

export const getHomeDirectory = async ($: ClientApi): Promise<string> => {
  state.homeDirectory ??= await (isWindows($) ? $.env.get("USERPROFILE") : $.env.get("HOME"));
  return state.homeDirectory ?? "";
};

export const getUserDirectory = async ($: ClientApi): Promise<string> =>
  getStateDirectory(getDefaultProfileDirectory(await getHomeDirectory($)));

/** The bundles are in `dist` in an installed plugin, and in the plugin root in the copy that setup creates. */
const findBundleDirectory = async ($: ClientApi): Promise<string> =>
  (await $.fs.exists(`${$.plugin.root}/dist`)) ? `${$.plugin.root}/dist` : $.plugin.root;

/** Returns the `argv` that runs `bundle`, and the `env` that a command hook would receive. */
const buildCommand = async ($: ClientApi, bundle: string, args: ReadonlyArray<string>) => {
  const directory = await findBundleDirectory($);
  // The launcher finds Node if it is not on `PATH`. Values are positional parameters, so the shell never parses them.
  const nodeArgv = isWindows($) ? ["node"] : ["/bin/sh", "-c", '. "$0"; node "$@"', `${directory}/${BUNDLES.launcher}`];
  const env = { CLAUDE_PROJECT_DIR: await $.session.root(), CLAUDE_PLUGIN_ROOT: $.plugin.root };
  return { argv: [...nodeArgv, `${directory}/${bundle}`, ...args], env };
};

/** Rejects if the process cannot start or exceeds `init.timeoutMs`. */
export const runBundle = async (
  $: ClientApi,
  bundle: string,
  args: ReadonlyArray<string>,
  init: ProcessInit = {},
): Promise<ProcessResult> => {
  const { argv, env } = await buildCommand($, bundle, args);
  return $.process.run(argv, { ...init, env: { ...env, ...init.env } });
};

/** Runs `cc-proxy` with `args`. */
export const runCli = ($: ClientApi, args: ReadonlyArray<string>, init?: ProcessInit): Promise<ProcessResult> =>
  runBundle($, BUNDLES.cli, args, init);

export const spawnCli = async ($: ClientApi, args: ReadonlyArray<string>, input: string): Promise<ProcessOutput> =>
  $.process.spawn({ ...(await buildCommand($, BUNDLES.cli, args)), input });

const POSIX_PARENT_COMMAND = `tr '\\0' ' ' </proc/$PPID/cmdline || ps -ww -o args= -p $PPID`;
const WINDOWS_PARENT_COMMAND =
  "(Get-CimInstance Win32_Process -Filter ('ProcessId=' + (Get-CimInstance Win32_Process -Filter ('ProcessId=' + $PID)).ParentProcessId)).CommandLine";

/** Returns the client's command line, which the API does not expose, or undefined if it cannot be read. */
export const readClientCommandLine = async ($: ClientApi): Promise<string | undefined> => {
  const argv = isWindows($)
    ? ["powershell.exe", "-NoProfile", "-NonInteractive", "-Command", WINDOWS_PARENT_COMMAND]
    : ["/bin/sh", "-c", POSIX_PARENT_COMMAND];
  return (await $.process.run(argv).catch(() => undefined))?.stdout.trim() || undefined;
};
