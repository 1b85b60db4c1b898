// Each snippet is read from the manual, so that the manual stays in step with the real client.
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { readDocSnippet } from "../support/docSnippets.ts";
import type { FakeProviderId } from "../support/fakes/index.ts";
import { createUserHome, putFile } from "../support/harness.ts";
import { spawnProcess } from "../support/processes.ts";
import { CLAUDE_PATH, CLIENT_ENV, ensureProjectDirectory, runClaude } from "./claude.ts";

const SEARCH_FLAGS = ["--allowedTools", "WebSearch"];

const parseSnippetArguments = (heading: string) =>
  [...readDocSnippet(heading).matchAll(/'([^']*)'|\S+/g)].slice(1).map(([word, quoted]) => quoted ?? word);
const buildAgentCall = (subagent_type: string) => ({
  name: "Agent",
  input: { subagent_type, description: "Look", prompt: "Look around.", run_in_background: false },
});

async function createUserAfterSetup<V extends FakeProviderId>(providerIds: V[]) {
  const user = await createUserHome(providerIds);
  const project = ensureProjectDirectory(user.env);
  const notes = join(project, "notes.txt");
  putFile(notes, "the kite is green");
  for (const { behaviour } of user.list) {
    behaviour.newModels = ["glm-5.4", "glm-5.3-flash", "deepseek-flash"];
    behaviour.toolCall = { name: "Read", input: { file_path: notes } };
  }
  await user.cli("setup", "--yes");
  for (const fake of user.list) fake.requests.length = 0;
  const getMessageRequests = (providerId: V) => user.fakes[providerId].requests.filter(({ json }) => json?.messages);
  return {
    ...user,
    project,
    getMessageRequests,
    getRequestedModels: (providerId: V) => [...new Set(getMessageRequests(providerId).map(({ json }) => json.model))],
    fetchAnswer: async (...args: string[]) => (await runClaude(["-p", "Go on.", ...args], user.env)).stdout.trim(),
  };
}

test("the manual's agent file runs that agent on deepseek-flash", async () => {
  const { fetchAnswer, fakes, getRequestedModels, project } = await createUserAfterSetup(["claude", "deepseek"]);
  putFile(join(project, ".claude/agents/scout.md"), readDocSnippet("Run one agent"));
  fakes.claude.behaviour.toolCall = buildAgentCall("scout");
  expect(await fetchAnswer()).toBe("answer from claude");
  expect(getRequestedModels("deepseek")).toEqual(["deepseek-flash"]);
});

test("a web search on a local model returns a tool error with a hint, and the turn continues unchanged", async () => {
  const { fetchAnswer, fakes, getMessageRequests, cli } = await createUserAfterSetup(["lmstudio"]);
  fakes.lmstudio.behaviour.toolCall = { name: "WebSearch", input: { query: "kites" } };
  expect(await fetchAnswer("--model", `lmstudio:${fakes.lmstudio.model}`, ...SEARCH_FLAGS)).toBe(
    "answer from lmstudio",
  );
  const [before, after, ...extraRequests] = getMessageRequests("lmstudio");
  const blocks = after.json.messages.flatMap(({ content }) => content);
  const result = JSON.stringify(blocks.find(({ type }) => type === "tool_result"));
  expect(result).toContain("cc-proxy roles --search");
  expect(result).not.toMatch(/authenticat|login/i);
  expect([extraRequests, Object.keys(after.json), after.json.tools]).toEqual([
    [],
    Object.keys(before.json),
    before.json.tools,
  ]);
  expect((await cli("logs")).stdout.match(/does not support web search/g)).toHaveLength(1);
});

test("the manual's command continues a session on DeepSeek after GLM's quota is exhausted", async () => {
  const { fetchAnswer, fakes, getMessageRequests } = await createUserAfterSetup(["glm", "deepseek"]);
  fakes.glm.intercept = ({ body }) => {
    fakes.glm.behaviour.quotaExhausted = body.includes("the kite is green");
  };
  expect(await fetchAnswer("--model", "glm-5.4[1m]", "--fallback-model", "deepseek-flash")).toMatch(
    /GLM quota exhausted.*\/model/,
  );
  expect(getMessageRequests("deepseek")).toEqual([]);
  expect(await fetchAnswer(...parseSnippetArguments("Switch models manually"))).toBe("answer from deepseek");
  expect(getMessageRequests("deepseek")[0].body.toString()).toContain("the kite is green");
});

test("the manual's command sends one session directly to Anthropic, bypassing the proxy", async () => {
  const { env, project, getMessageRequests, fetchAnswer } = await createUserAfterSetup(["claude"]);
  // An outbound proxy that records the requested host and connects to nothing.
  const hosts: string[] = [];
  const recordingProxy = createServer().on("connect", (request, socket) => {
    hosts.push(request.url);
    socket.destroy();
  });
  await new Promise<void>((resolve) => recordingProxy.listen(0, "127.0.0.1", resolve));
  onTestFinished(() => void recordingProxy.close());
  const HTTPS_PROXY = `http://127.0.0.1:${(recordingProxy.address() as AddressInfo).port}`;
  const args = ["-p", "Go on.", ...parseSnippetArguments("Bypass the proxy")];
  const offlineEnv = { ...env, ...CLIENT_ENV, HTTPS_PROXY, CLAUDE_CODE_MAX_RETRIES: "0" };
  const { child, finished } = spawnProcess(CLAUDE_PATH, args, offlineEnv, { cwd: project });
  onTestFinished(() => void child.kill("SIGKILL"));
  await finished;
  expect([[...new Set(hosts)], getMessageRequests("claude")]).toEqual([["api.anthropic.com:443"], []]);
  expect(await fetchAnswer()).toBe("answer from claude");
});
