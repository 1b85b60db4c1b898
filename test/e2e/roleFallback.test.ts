import { rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { createUserHome, putFile } from "../support/harness.ts";
import { getBundlePath, spawnProcess, waitUntil } from "../support/processes.ts";
import { ensureProjectDirectory, openTerminal, runClaude } from "./claude.ts";
import { isOffline } from "./terminal.ts";

test("roles that the allowlist excludes use the plan role's model, with one notice and unchanged settings", async () => {
  const user = await createUserHome(["claude", "glm"]);
  await user.cli("setup", "--yes");
  await user.cli("roles", "--plan", "opus", "--build", "glm", "--subagents", "glm", "--yes");
  const project = ensureProjectDirectory(user.env);
  const only = (...args) =>
    spawnProcess(process.execPath, [getBundlePath("cc-proxy"), "only", ...args], user.env, { cwd: project }).finished;
  expect(await only("claude")).toMatchObject({ code: 0, stdout: expect.not.stringContaining("unavailable") });
  const input = { subagent_type: "Explore", description: "Look", prompt: "Look around.", run_in_background: false };
  const calls = [{ name: "Agent", input }];
  user.fakes.claude.behaviour.toolCall = () => calls.pop();

  const args = ["-p", "Go on.", "--permission-mode", "default", "--output-format", "stream-json", "--verbose"];
  const { code, stdout } = await runClaude(args, user.env);
  const requests = user.fakes.claude.requests.filter(({ json }) => json?.tools?.length);
  expect(code).toBe(0);
  expect(new Set(requests.map(({ json }) => json.model))).toEqual(new Set(["claude-opus-5-6"]));
  expect(requests.some(({ headers }) => headers["x-claude-code-agent-id"])).toBe(true);
  expect(stdout.match(/The allowlist excludes the model of the role build \(glm-5.4\) and subagents/g)).toHaveLength(1);
  expect(user.fakes.glm.requests.filter(({ json }) => json?.messages)).toEqual([]);

  await only("--lift");
  await runClaude(args, user.env);
  expect(user.fakes.glm.requests.at(-1).json.model).toBe("glm-5.4");
});

test.runIf(isOffline())("the build role follows an allowlist that is created and lifted during a session", async () => {
  const user = await createUserHome(["claude", "glm"]);
  await user.cli("setup", "--yes");
  await user.cli("roles", "--plan", "opus", "--build", "glm", "--yes");
  const terminal = await openTerminal(user.env, ["--permission-mode", "default"]);
  const expectPromptAt = async (providerId, text) => {
    await terminal.submitText(text);
    const hasPrompt = ({ json }) => json?.tools?.length && JSON.stringify(json.messages).includes(text);
    await waitUntil(() => user.fakes[providerId].requests.some(hasPrompt));
    await terminal.waitForScreen(/for shortcuts/);
  };
  const allowlistFile = join(ensureProjectDirectory(user.env), ".cc-proxy-only");
  await expectPromptAt("glm", "First prompt.");
  putFile(allowlistFile, "claude");
  await expectPromptAt("claude", "Second prompt.");
  rmSync(allowlistFile);
  await expectPromptAt("claude", "Third prompt.");
  await expectPromptAt("glm", "Fourth prompt.");
});
