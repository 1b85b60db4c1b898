import { spawn } from "node:child_process";
import { delimiter, isAbsolute } from "node:path";
import { type Env, filterEnv } from "../domain/config.ts";
import { Failure } from "../domain/failure.ts";
import type { Paths } from "../domain/paths.ts";
import { parseKeyCommandOutput } from "../domain/providers/keyCommand.ts";
import { getErrorCode, tryOrUndefined } from "./fs.ts";
import { readEnvFile } from "./loadConfig.ts";
import { buildBackgroundEnv, isSessionVariable, omitEnvVariables } from "./spawn.ts";

/** Long enough for the user to answer a password manager's unlock dialog. */
export const KEY_COMMAND_TIMEOUT_MS = 30_000;
const MAX_OUTPUT_LENGTH = 65_536;
const COMMAND_NOT_FOUND_EXIT_CODE = 127;
const IS_WINDOWS = process.platform === "win32";
// Appended to PATH, which is unset if the project's settings define it.
const DEFAULT_PATH = IS_WINDOWS ? [] : ["/opt/homebrew/bin", "/usr/local/bin", "/usr/bin", "/bin"];

/** Returns the background proxy's environment, so that a command behaves the same in every process that runs it. */
const buildCommandEnv = (env: Env, paths: Paths): Env => {
  const backgroundEnv = buildBackgroundEnv(env, paths);
  // `npx` and `npm run` prepend the project's `node_modules/.bin`.
  const directories = (backgroundEnv.PATH ?? backgroundEnv.Path ?? "")
    .split(delimiter)
    .filter((directory) => isAbsolute(directory) && !/node_modules[\\/]\.bin/.test(directory));
  return {
    ...omitEnvVariables(backgroundEnv, ["PATH"]),
    ...filterEnv(readEnvFile(paths.envFile).values ?? {}, isSessionVariable),
    PATH: [...directories, ...DEFAULT_PATH].join(delimiter),
  };
};

const describeExit = (code: number | null, signal: string | null): string => {
  if (code === null) return `was terminated by ${signal}`;
  return `exited with code ${code}${code === COMMAND_NOT_FOUND_EXIT_CODE ? " (program not found; use its absolute path)" : ""}`;
};

/**
 * Runs `command` in a shell in the home directory, and returns the key that it prints. A failure's message is a
 * predicate, such as "exited with code 1". It quotes neither stdout nor stderr, because either may contain the key.
 */
export const runKeyCommand = (
  command: string,
  env: Env,
  paths: Paths,
  { timeoutMs = KEY_COMMAND_TIMEOUT_MS, signal }: { timeoutMs?: number; signal?: AbortSignal } = {},
): Promise<string | Failure> =>
  new Promise<string | Failure>((resolve) => {
    const child = spawn(command, {
      shell: true,
      env: buildCommandEnv(env, paths),
      cwd: paths.home,
      // A separate process group lets a timeout kill the whole pipeline.
      detached: !IS_WINDOWS,
      windowsHide: true,
      stdio: ["ignore", "pipe", "ignore"],
    });
    let stdout = "";
    const finish = (result: string | Failure) => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
      child.stdout?.destroy();
      resolve(result);
    };
    const abort = () => {
      const { pid } = child;
      if (pid && IS_WINDOWS)
        spawn("taskkill", ["/T", "/F", "/PID", String(pid)], { cwd: paths.home, windowsHide: true }).on(
          "error",
          () => {},
        );
      else if (pid) tryOrUndefined(() => process.kill(-pid, "SIGKILL"));
      finish(new Failure(`timed out after ${timeoutMs / 1000} s`));
    };
    const timer = setTimeout(abort, timeoutMs);
    signal?.addEventListener("abort", abort);
    child.on("error", (error) => finish(new Failure(`could not start (${getErrorCode(error)})`)));
    child.stdout?.setEncoding("utf8").on("data", (text: string) => {
      if (stdout.length < MAX_OUTPUT_LENGTH) stdout += text;
    });
    child.on("exit", (code, exitSignal) => {
      if (code !== 0) return finish(new Failure(describeExit(code, exitSignal)));
      const parseOutput = () => finish(parseKeyCommandOutput(stdout));
      // An agent that the command started may keep stdout open, so do not wait indefinitely for `close`.
      child.on("close", parseOutput);
      setTimeout(() => setImmediate(parseOutput), 100).unref();
    });
  }).catch((error: unknown) => new Failure(`could not start (${getErrorCode(error)})`));
