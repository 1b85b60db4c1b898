import { spawnSync } from "node:child_process";
import { existsSync, rmSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import * as Console from "effect/Console";
import * as Argument from "effect/cli/Argument";
import * as Command from "effect/cli/Command";
import * as Effect from "effect/Effect";
import type { Env } from "../../domain/config.ts";
import { ALLOWLIST_FILE, getAllowedBackends, serializeAllowlistFile } from "../../domain/routing/allowlist.ts";
import { escapeControlCharacters } from "../../domain/text.ts";
import { readWorkingDirectoryAllowlist } from "../../host/allowlistFiles.ts";
import { isOutdated } from "../../host/control.ts";
import { hasExecutable, listPathDirectories } from "../../host/executables.ts";
import { getErrorCode } from "../../host/fs.ts";
import { replaceFile } from "../../host/replaceFile.ts";
import { CurrentConfig } from "../../services/ConfigStore.ts";
import { Daemon } from "../../services/Daemon.ts";
import { Environment } from "../../services/Environment.ts";
import { parseAllowlistArgument } from "../allowlistArgument.ts";
import { printWarning } from "../color.ts";
import { checkAllowlist } from "../doctor/allowlist.ts";
import { makeBooleanFlag } from "../flags.ts";
import { CommandError, getUserPaths, printJson, withBackends, withReloadedConfig } from "../runtime.ts";
import { ensureProxyRunning } from "../setup/ensureRunning.ts";

const tryFileOperation = (path: string, operation: () => Promise<void>) =>
  Effect.tryPromise({
    try: operation,
    catch: (error) =>
      new CommandError({
        reason: `Cannot modify ${escapeControlCharacters(path)} (${getErrorCode(error)}).`,
        cause: error,
      }),
  });

/** Describes whether git tracks `path`, because an untracked file does not reach a colleague's clone. */
const describeGitStatus = (path: string, env: Env): string[] => {
  // Windows would search the working directory for the executable first.
  const directory = listPathDirectories(env).find((directory) => hasExecutable(directory, "git"));
  const args = ["-c", "core.fsmonitor=false", "ls-files", "--error-unmatch", "--", basename(path)];
  const status = directory && spawnSync(join(directory, "git"), args, { cwd: dirname(path), env }).status;
  const name = escapeControlCharacters(path);
  if (status === 0) return [`${name} is tracked by git.`];
  return status === 1 ? [`${name} is not tracked by git. Commit it, so that it applies to every clone.`] : [];
};

/**
 * Fails unless the proxy enforces the allowlist, which an earlier release does only in part. If `canRestart` is true,
 * first replaces an outdated proxy and the outdated hook that would start one. Returns the warnings to print.
 */
const requireEnforcement = Effect.fnUntraced(function* (canRestart: boolean) {
  const probe = withReloadedConfig(Effect.flatMap(CurrentConfig, (yield* Daemon).probePort));
  const isSetUp = existsSync((yield* getUserPaths).receiptFile);
  const isInUse = isSetUp || (yield* probe).kind === "verified";
  const restartError =
    canRestart && isInUse
      ? yield* Effect.match(ensureProxyRunning, { onFailure: ({ message }) => message, onSuccess: () => undefined })
      : undefined;
  const portStatus = yield* probe;
  if (restartError || (portStatus.kind === "verified" && isOutdated(portStatus.status)))
    return yield* new CommandError({
      reason: "The allowlist is NOT enforced, because the current version of the proxy is not running.",
      hint: restartError ?? "Run `cc-proxy restart`.",
    });
  return isInUse
    ? []
    : ["cc-proxy is not set up, so only `cc-proxy run` enforces the allowlist. Run `cc-proxy setup`."];
});

export const onlyCommand = Command.make(
  "only",
  {
    backendNames: Argument.String("backend").pipe(
      Argument.withDescription("Backends to allow, such as claude or ollama."),
      Argument.variadic(),
    ),
    lift: makeBooleanFlag("lift", "Remove the current directory's allowlist."),
    json: makeBooleanFlag("json", "Print the resulting allowlist as JSON."),
  },
  Effect.fnUntraced(function* ({ backendNames, lift, json }) {
    const path = resolve(ALLOWLIST_FILE);
    if (lift && backendNames.length > 0)
      return yield* new CommandError({ reason: "Pass either backend names or --lift, not both." });
    if (lift) yield* tryFileOperation(path, async () => rmSync(path, { force: true }));
    if (backendNames.length > 0) {
      const text = serializeAllowlistFile(yield* parseAllowlistArgument(path, backendNames));
      yield* tryFileOperation(path, () => replaceFile(path, text, 0o644));
    }
    const checkResults = yield* checkAllowlist;
    const enforcementWarnings = checkResults.length > 0 ? yield* requireEnforcement(backendNames.length > 0) : [];
    const { env } = yield* Environment;
    const allowlist = readWorkingDirectoryAllowlist(env);
    if (json)
      return yield* printJson({
        allowed: allowlist.length > 0 ? getAllowedBackends(allowlist) : null,
        from: allowlist,
        warnings: [...enforcementWarnings, ...checkResults.flatMap(({ ok, text }) => (ok ? [] : text))],
      });
    if (checkResults.length === 0) return yield* Console.log("This directory has no allowlist.");
    for (const warning of enforcementWarnings) yield* printWarning(warning, "stdout");
    for (const { ok, text } of checkResults)
      yield* ok ? Console.log(`This directory ${lift ? "still " : ""}allows ${text}`) : printWarning(text, "stdout");
    for (const { source } of allowlist) for (const line of describeGitStatus(source, env)) yield* Console.log(line);
  }, withBackends),
).pipe(
  Command.withDescription(
    "Restrict sessions in the current directory to the given backends. Without arguments, show the allowlist.",
  ),
  Command.withExamples([
    { command: "cc-proxy only claude glm", description: "Allow two backends in this directory" },
    { command: "cc-proxy only --json", description: "Show the allowlist" },
    { command: "cc-proxy only --lift", description: "Remove the allowlist" },
  ]),
);
