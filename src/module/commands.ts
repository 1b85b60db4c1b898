// Handles slash commands such as `/cc-proxy:status`. The client then does not expand the command, so the command hook
// does not also run.

import { asArray, asString, getField, parseJson } from "../domain/json/accessors.ts";
import type { ClientApi, EventInput, On } from "./api.ts";
import { runCli, spawnCli } from "./subprocess.ts";

const CLIENT_USAGE_HINT = "Run `/usage claude` for Claude Code's own view, with your plan limits.";

/** Strips the `cc-proxy: ` prefix from `text`, because the client prepends the plugin's name itself. */
const buildCommandResult = (text: string, exitCode: number) =>
  ({ text: text.replace(/^cc-proxy: /, ""), exitCode, isTextDisplayOnly: true }) as const;

/**
 * Runs `cc-proxy slash` with the same input as the command hook. Uses `$.process.spawn`, because `bench` can exceed the
 * 10-minute limit of `$.process.run`.
 */
const runSlashCommand = async ($: ClientApi, { command, args }: EventInput<"command.run">) => {
  const input = JSON.stringify({ command_name: command, command_args: args });
  const output = { stdout: "", stderr: "" };
  for await (const { stream, text } of await spawnCli($, ["slash"], input)) output[stream] += text;
  const result = parseJson(output.stdout);
  return buildCommandResult(
    asString(getField(result, "reason")) ?? output.stderr,
    Number(getField(result, "exitCode") ?? 1),
  );
};

/**
 * Returns the session's usage report, or undefined if the session used only Claude. The client prices the tokens of
 * every other model as Claude's.
 */
const fetchSessionCost = async ($: ClientApi): Promise<string | undefined> => {
  const args = ["usage", "--session", await $.session.id()];
  const rows = asArray(getField(parseJson((await runCli($, [...args, "--json"])).stdout), "rows"));
  if (rows.every((row) => getField(row, "backend") === "claude")) return undefined;
  return (await runCli($, args)).stdout.trimEnd();
};

export function registerCommandHook(on: On): void {
  // `/cost` is an alias of `/usage`, and the event does not say which was typed. With an argument, or if this hook
  // throws, the client runs its own command.
  on("command.run", { command: "usage" }, async ($, e, next) => {
    const report = e.args.trim() ? undefined : await fetchSessionCost($);
    return report ? buildCommandResult(`${report}\n\n${CLIENT_USAGE_HINT}`, 0) : next(e);
  });
  on("command.run", { command: /^cc-proxy:/ }, ($, e) => runSlashCommand($, e)).catch(async () =>
    buildCommandResult("The command failed to run. Check that Node is installed, or run the command in a terminal.", 1),
  );
}
