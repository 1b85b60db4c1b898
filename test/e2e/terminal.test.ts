import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer, type IncomingHttpHeaders } from "node:http";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { createUserHome, putFile, readJson } from "../support/harness.ts";
import { getBundlePath, waitUntil } from "../support/processes.ts";
import type { Env } from "../support/sandbox.ts";
import { editSettings } from "../support/user.ts";
import { CLAUDE_PATH, CLIENT_ENV, ensureProjectDirectory } from "./claude.ts";
import { isOffline, spawnInTerminal } from "./terminal.ts";

// Setup probes the default local ports, which outside a network namespace may belong to real servers.
const offlineTest = test.runIf(isOffline());

const startSetup = ({ env, home }: { env: Env; home: string }) =>
  spawnInTerminal([process.execPath, getBundlePath("cc-proxy"), "setup"], env, home, 80);

async function startStubServer(port: number, body: string) {
  const receivedHeaders: IncomingHttpHeaders[] = [];
  const server = createServer((request, response) => {
    receivedHeaders.push(request.headers);
    response.end(body);
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close().closeAllConnections());
  return receivedHeaders;
}

offlineTest(
  "interactive setup validates a key immediately, never echoes it, and offers a running local server",
  async () => {
    const user = await createUserHome(["glm"], { GLM_API_KEY: undefined });
    const { key } = user.fakes.glm;
    const ollamaHeaders = await startStubServer(11434, JSON.stringify({ data: [{ id: "qwen3:32b" }] }));
    await startStubServer(8080, "<html>Some other program</html>");
    const terminal = startSetup(user);

    await terminal.waitForScreen(/Ollama \(running/);
    expect(terminal.readScreen()).not.toContain("llama.cpp");
    await terminal.selectOptions("GLM", "Ollama");
    await terminal.waitForScreen(/GLM plan.*Keep http/s);
    await terminal.submitText("");
    await terminal.waitForScreen(/GLM API key/);
    await terminal.submitText("dummy-wrong-key");
    await terminal.waitForScreen(/API key rejected.*Re-enter the API key/s);
    await terminal.submitText("");
    await terminal.submitText(`GLM_API_KEY=${key}`);
    await terminal.waitForScreen(/API key valid.*How is GLM billed\?/s);
    await terminal.submitText("");
    await terminal.waitForScreen(/statusline\?/);
    terminal.pressKey("y");
    await terminal.waitForScreen(/select a model/);

    expect(terminal.readScreen()).not.toContain("dummy-");
    expect(ollamaHeaders.filter((headers) => headers.authorization ?? headers["x-api-key"])).toEqual([]);
    const envFileText = readFileSync(user.paths.envFile, "utf8");
    expect(envFileText).toContain(`\nGLM_API_KEY=${key}\n`);
    expect(envFileText).toContain("\nPROXY_BILLING=glm:plan\n");
    expect(envFileText).toContain("\nPROXY_BACKEND_OLLAMA_URL=http://127.0.0.1:11434\n");
    expect([(await user.fetchStatus()).providers, readJson(user.paths.settingsFile).statusLine.type]).toEqual([
      ["glm", "ollama", "claude"],
      "command",
    ]);
  },
);

offlineTest(
  "interactive setup asks before it sends a stored key to a new plan's host, and Ctrl-C changes nothing",
  async () => {
    const user = await createUserHome(["qwen"]);
    const before = readFileSync(user.paths.envFile, "utf8");
    const terminal = startSetup(user);
    await terminal.waitForScreen(/Qwen \(configured\)/);
    await terminal.selectOptions("Qwen");
    await terminal.waitForScreen(/Qwen plan/);
    terminal.pressKey("Up");
    await terminal.submitText("");
    await terminal.waitForScreen(/<workspace>/);
    await terminal.submitText("mine.cn-beijing.maas.aliyuncs.com");
    await terminal.waitForScreen(/Send your stored key to mine\.cn-beijing/);
    terminal.pressKey("n");
    await terminal.waitForScreen(/Qwen API key \(Enter skips/);
    terminal.pressKey("C-c");
    await terminal.waitForScreen(/Cancelled. Nothing was changed./);
    expect([await user.fetchStatus(), readFileSync(user.paths.envFile, "utf8")]).toEqual([undefined, before]);
  },
);

test("/model lists the proxy's options without a warning, the statusline renders, and a prompt restarts a killed proxy", async () => {
  const { env, home, cli, fetchStatus } = await createUserHome(["glm", "claude"]);
  const project = ensureProjectDirectory(env);
  await cli("setup", "--yes", "--statusline");
  const trusted = { [project]: { hasTrustDialogAccepted: true } };
  putFile(join(home, ".claude.json"), { hasCompletedOnboarding: true, theme: "dark", projects: trusted });
  const args = ["--model", "glm-5.3[1m]", "--permission-mode", "default"];
  const terminal = spawnInTerminal([CLAUDE_PATH, ...args], { ...env, ...CLIENT_ENV }, project);

  await terminal.waitForScreen(/proxy up|glm 5h:/);
  await terminal.submitText("/model");
  await terminal.waitForScreen(/GLM-5\.3 \(1M\).*1M context on GLM, routed via cc-proxy/);
  terminal.pressKey("Escape");

  process.kill((await fetchStatus()).pid, "SIGKILL");
  await waitUntil(async () => !(await fetchStatus()));
  await terminal.waitForScreen(/proxy up|glm 5h:/);
  await terminal.submitText("Go on.");
  await terminal.waitForScreen(/answer from glm.*glm 5h:37% *$/ms);
  expect(terminal.readScreen()).not.toMatch(/recognized|warning|error/i);
});

offlineTest(
  "the provider checklist fits 24 lines, and a search finds a provider that is scrolled out of view",
  async () => {
    const user = await createUserHome(["modelscope"], { PROXY_BACKEND_MODELSCOPE_KEY: undefined });
    const terminal = startSetup(user);
    await terminal.waitForScreen(/and \d+ more.*Search:/s);
    expect(terminal.readScreen().trimEnd().split("\n").length).toBeLessThanOrEqual(24);
    expect(terminal.readScreen()).not.toContain("ModelScope");
    await terminal.submitText("scope");
    await terminal.waitForScreen(/Selected: ModelScope/);
    expect(terminal.readScreen().match(/Select your providers/g)).toHaveLength(1);
    await terminal.submitText("");
    await terminal.waitForScreen(/ModelScope plan/);
    await terminal.submitText("");
    await terminal.waitForScreen(/ModelScope API key/);
    await terminal.submitText(user.fakes.modelscope.key);
    await terminal.waitForScreen(/statusline\?/);
    terminal.pressKey("n");
    await terminal.waitForScreen(/select a model/);
    expect(readJson(user.paths.settingsFile).modelPicker.options[0].model).toBe("modelscope:ZhipuAI/GLM-5.2[1m]");
  },
);

offlineTest("backend add prompts for a new key, asks about no route, and keeps no copy of the old key", async () => {
  const user = await createUserHome(["deepseek"], { DEEPSEEK_API_KEY: "dummy-old-key" });
  await user.cli("setup", "--yes");
  editSettings(user, (settings) => Object.assign(settings, { model: "deepseek-v4-pro" }));
  const command = [process.execPath, getBundlePath("cc-proxy"), "backend", "add", "deepseek"];
  const terminal = spawnInTerminal(command, user.env, user.home);
  await terminal.waitForScreen(/DeepSeek plan/);
  await terminal.submitText("");
  await terminal.waitForScreen(/DeepSeek API key/);
  await terminal.submitText(user.fakes.deepseek.key);
  await terminal.waitForScreen(/Saved deepseek/);
  expect(readFileSync(user.paths.envFile, "utf8")).not.toContain("dummy-old-key");
});
