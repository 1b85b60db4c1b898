// Runs a hook's command in the shell that Claude Code would use.

import { execFile } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import type { Env } from "../../domain/config.ts";
import { asString, getField, parseJson } from "../../domain/json/accessors.ts";
import type { HookDefinition } from "../../domain/setup/hookCommands.ts";
import { takePrefix } from "../../domain/text.ts";
import { hasExecutable, listPathDirectories } from "../../host/executables.ts";

const findGitBash = (env: Env): string | undefined =>
  [
    env.CLAUDE_CODE_GIT_BASH_PATH,
    ...listPathDirectories(env)
      .filter((directory) => hasExecutable(directory, "git"))
      .map((directory) => join(directory, "..", "bin", "bash.exe")),
    env.ProgramFiles && join(env.ProgramFiles, "Git", "bin", "bash.exe"),
  ].find((file) => file && existsSync(file));

// Returns an absolute path, because Windows resolves a bare command name in the working directory first.
const findPowerShell = (env: Env): string => {
  const directory = listPathDirectories(env).find((candidate) => hasExecutable(candidate, "pwsh"));
  const systemPowerShellPath = join(
    env.SystemRoot ?? env.SYSTEMROOT ?? "C:/Windows",
    "System32/WindowsPowerShell/v1.0/powershell.exe",
  );
  return directory ? join(directory, "pwsh.exe") : systemPowerShellPath;
};

const buildShellArgv = (command: string, env: Env): [shell: string, ...args: string[]] => {
  if (process.platform !== "win32") return ["/bin/sh", "-c", command];
  // PowerShell treats this syntax as a shell variable, not as an environment variable.
  const expandedCommand = command.replace(
    /\$\{CLAUDE_PLUGIN_ROOT\}/g,
    () => env.CLAUDE_PLUGIN_ROOT?.replaceAll("\\", "/") ?? "",
  );
  const bash = findGitBash(env);
  return bash
    ? [bash, "-c", expandedCommand]
    : [findPowerShell(env), "-NoProfile", "-NonInteractive", "-Command", expandedCommand];
};

export const runInHookShell = (
  { command, timeoutSeconds }: HookDefinition,
  env: Env,
  input: unknown,
  signal: AbortSignal,
) =>
  new Promise<HookResult>((resolve) => {
    const [shell, ...args] = buildShellArgv(command, env);
    const timeout = Math.ceil(timeoutSeconds * 1000);
    const options = { env, signal, timeout, killSignal: "SIGKILL", windowsHide: true } as const;
    const { stdin } = execFile(shell, args, options, (error, stdout, stderr) => {
      const status = error?.killed ? "timeout" : (error?.code ?? error?.signal ?? 0);
      resolve({ status, stdout, stderr });
    });
    // Ignore EPIPE, because a hook may exit without reading stdin.
    stdin?.on("error", () => {}).end(JSON.stringify(input));
  });

export interface HookResult {
  /** The exit code, "timeout", a signal name, or the spawn error code. */
  readonly status: number | string;
  readonly stdout: string;
  readonly stderr: string;
}

const MAX_ERROR_LINE_LENGTH = 300;

/** Skips the source location and excerpt that Node prints before the error message. */
const extractErrorLine = (stderr: string): string => {
  const lines = stderr.trim().split(/\r?\n/);
  return takePrefix(lines.find((line) => /^\w*Error\b/.test(line)) ?? lines[0] ?? "", MAX_ERROR_LINE_LENGTH);
};

/**
 * Returns an error message if the hook failed. `verifiedStatus` is the proxy's status after the run. `hint` is appended
 * unless the hook printed a message, which includes its own hint.
 */
export const validateHookResult = (
  { status, stdout, stderr }: HookResult,
  verifiedStatus: { readonly problems?: ReadonlyArray<string> } | undefined,
  hint: string,
): string | undefined => {
  if (status === "timeout") return `timed out. ${hint}`;
  if (status !== 0) return `failed with status ${status} (${extractErrorLine(stderr) || "no message"}). ${hint}`;
  const output = parseJson(stdout);
  const hookMessage = asString(getField(output, "reason")) ?? asString(getField(output, "systemMessage"));
  // The hook also reports invalid values in `~/.env`, which the config check lists separately.
  const isNotice = verifiedStatus?.problems?.some((configError) => hookMessage?.includes(configError));
  if (hookMessage && !isNotice) return `reported: ${hookMessage.replace(/^cc-proxy: /, "").replaceAll("\n", " ")}`;
  return verifiedStatus ? undefined : `succeeded, but no verified proxy is running. ${hint}`;
};
