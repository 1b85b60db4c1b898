import { join } from "node:path";
import { expect, test } from "vitest";
import { putFile } from "../support/harness.ts";
import { createHomeAfterSetup } from "../support/user.ts";
import { ensureProjectDirectory, openTerminal, runClaude, runPrompt } from "./claude.ts";

test("a session that keeps missing the cache is warned once, and /cost shows the provider's prices", async () => {
  const user = await createHomeAfterSetup(["kimi", "claude"]);
  const { kimi } = user.fakes;
  const getFilePath = (index: number) => join(ensureProjectDirectory(user.env), `${index}.txt`);
  let stepCount = 0;
  kimi.behaviour.inputTokens = 30_000;
  kimi.behaviour.toolCall = ({ tools }) => {
    if (!tools?.length || ++stepCount > 8) return undefined;
    putFile(getFilePath(stepCount), "text");
    return { name: "Read", input: { file_path: getFilePath(stepCount) } };
  };
  kimi.intercept = (_, response) => {
    const write = response.write.bind(response);
    response.write = (chunk) => write(String(chunk).replace('"input_tokens"', '"cache_read_input_tokens":0,$&'));
  };
  const terminal = await openTerminal(user.env, ["--model", "kimi-k3"]);
  await terminal.submitText("Go on.");
  await terminal.waitForScreen(/answer from kimi/);
  expect(terminal.readScreen().match(/kimi missed the prompt cache/g)).toHaveLength(1);
  await terminal.submitText("/cost");
  await terminal.waitForScreen(/kimi +kimi-k3 +9 +270K .*~\$0\.81/);
  await terminal.submitText("/usage claude");
  await terminal.waitForScreen(/Total duration/);
});

test("/cost is the client's own in a session that used only Claude, and usage is attributed to the project", async () => {
  const user = await createHomeAfterSetup(["kimi", "claude"]);
  await runPrompt(user.env, "kimi-k3");
  await runPrompt(user.env, "opus");
  const { stdout } = await runClaude(["-p", "/cost", "--continue"], user.env);
  expect(stdout).toMatch(/Usage by model:\s+claude-opus/);
  expect(stdout).not.toContain("cc-proxy");
  expect(JSON.parse((await user.cli("usage", "--by", "project", "--since", "1h", "--json")).stdout).rows).toMatchObject(
    [{ project: ensureProjectDirectory(user.env) }],
  );
});
