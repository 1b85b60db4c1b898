import { join } from "node:path";
import { type Env, filterEnv, isNetworkVariable, mergeEnv } from "../domain/config.ts";
import { BUNDLES, CLAUDE_DIRECTORY_NAME, type Paths } from "../domain/paths.ts";
import { tryOrUndefined } from "./fs.ts";
import { isInClaudeCode, readSettingsEnv } from "./paths.ts";

/** Omits `names` from `env`. Names are case-insensitive on Windows, but a copy of `process.env` is case-sensitive. */
export const omitEnvVariables = (env: Env, names: ReadonlyArray<string>, platform = process.platform): Env => {
  const normalizeName = (name: string) => (platform === "win32" ? name.toUpperCase() : name);
  const omittedNames = new Set(names.map(normalizeName));
  return filterEnv(env, (name) => !omittedNames.has(normalizeName(name)));
};

/** Returns the path of the bundle `file`. All bundles are in one directory, and this code runs in one of them. */
export const getBundlePath = (file: string): string => join(import.meta.dirname, file);

/** Spawns the CLI with no shell, window or inherited standard streams, so that no parent process waits for it. */
export const spawnDetachedCli = (args: string[], env: Env, cwd: string, outputFd?: number): void => {
  // Loaded lazily, because most statusline renders spawn no process.
  const { spawn } = process.getBuiltinModule("node:child_process");
  const child = spawn(process.execPath, [getBundlePath(BUNDLES.cli), ...args], {
    env,
    cwd,
    detached: true,
    windowsHide: true,
    stdio: ["ignore", outputFd ?? "ignore", outputFd ?? "ignore"],
  });
  // Ignore spawn errors: callers detect the failure when the proxy does not start.
  child.on("error", () => {}).unref();
};

// Matches the variables that Node and the operating system require. None contains configuration or credentials.
const SYSTEM_VARIABLE_PATTERN = /^(PATH|TZ|TMPDIR|TEMP|TMP|SystemRoot|windir)$/i;

/** Whether a key command may need the variable `name` to find the user's password store, agent or desktop session. */
export const isSessionVariable = (name: string): boolean =>
  /^(GNUPGHOME|PASSWORD_STORE_DIR|OP_(SESSION_\w+|ACCOUNT|CONFIG_DIR|SERVICE_ACCOUNT_TOKEN|CONNECT_(HOST|TOKEN))|BW_SESSION|USER|LOGNAME|(WAYLAND_)?DISPLAY|XAUTHORITY|DBUS_SESSION_BUS_ADDRESS|XDG_(RUNTIME_DIR|CONFIG_HOME|DATA_HOME)|(LOCAL)?APPDATA|PATHEXT)$/i.test(
    name,
  );

/** Omits the variables in the `env` of the project's settings, which Claude Code passes to every child process. */
export const omitProjectEnv = (env: Env): Env => {
  if (!isInClaudeCode(env)) return env;
  const directory = join(env.CLAUDE_PROJECT_DIR ?? process.cwd(), CLAUDE_DIRECTORY_NAME);
  const projectVariableNames = ["settings.json", "settings.local.json"].flatMap((file) =>
    Object.keys(readSettingsEnv(join(directory, file))),
  );
  return omitEnvVariables(env, projectVariableNames);
};

/** Returns the outbound proxy and certificate authority variables, except those that only the current project sets. */
export const getNetworkEnv = (env: Env, { settingsFile }: Paths): Env =>
  filterEnv(mergeEnv(readSettingsEnv(settingsFile), omitProjectEnv(env)), isNetworkVariable);

/** Returns the complete environment of a background proxy. */
export const buildBackgroundEnv = (env: Env, paths: Paths): Env => ({
  ...filterEnv(omitProjectEnv(env), (name) => SYSTEM_VARIABLE_PATTERN.test(name) || isSessionVariable(name)),
  ...getNetworkEnv(env, paths),
  // DNS lookups can use half of the pool. With Node's default of 4, two unresponsive lookups would block all others.
  UV_THREADPOOL_SIZE: "16",
  HOME: paths.home,
  USERPROFILE: paths.home,
});

/** Whether process `pid` exists and the current user may signal it. Signal 0 has no effect on the process. */
export const canSignalProcess = (pid: number): boolean => tryOrUndefined(() => process.kill(pid, 0)) === true;

/** Runs the CLI's `command` in the background for the profile in `paths`, with the background proxy's environment. */
export const spawnProfileCommand = (command: string, env: Env, paths: Paths): void => {
  const backgroundEnv = buildBackgroundEnv(env, paths);
  spawnDetachedCli(
    [command],
    { ...backgroundEnv, CLAUDE_CONFIG_DIR: paths.claudeDir, CLAUDE_PLUGIN_DATA: paths.cacheDir },
    paths.home,
  );
};
