import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { LOGIN_TOKEN, SSE_HEADERS, serializeSse } from "../support/client.ts";
import { exhaustClaudeQuota } from "../support/fakes/providers/claude.ts";
import { sendMessage } from "../support/fakes/wire.ts";
import { putFile, stubResponse } from "../support/harness.ts";
import { getBundlePath, spawnProcess, waitUntil } from "../support/processes.ts";
import { editSettings } from "../support/user.ts";
import { disableModule, writeManagedSettings } from "./claude.ts";
import { createUserWithFailover, selectSecondOption } from "./failoverUser.ts";

const AGENT_CALL = { name: "Agent", input: { description: "Look", prompt: "Look.", subagent_type: "general-purpose" } };

describe.each(["no", "a"])("with %s managed settings file", (file) => {
  test("failover over two exhausted backends sends one rejected request to each, and none in the next process", async () => {
    const user = await createUserWithFailover();
    if (file === "a") writeManagedSettings(user);
    exhaustClaudeQuota(user.fakes.claude);
    user.fakes.glm.behaviour.quotaExhausted = true;
    const { code, result, notices, stdout } = await user.runPrompt();
    expect([code, result, user.getStatuses()]).toEqual([0, "answer from deepseek", [[429], [429], [200, 200]]]);
    expect(notices).toEqual([
      expect.stringMatching(/Claude usage limit reached \(resets \d\d:\d\d\)\. Failing over to glm-5.3 \(GLM\)\./),
      expect.stringMatching(/glm-5.3: usage limit reached.*Failing over to deepseek-v4-pro \(DeepSeek, metered\)\./),
    ]);
    expect(stdout).not.toMatch(/API Error|hit your/);
    const [{ json, headers }] = user.getMessageRequests("deepseek");
    expect([json.max_tokens, headers["anthropic-beta"]]).toEqual([32_000, expect.stringContaining("context-1m")]);

    expect((await user.runPrompt()).result).toBe("answer from deepseek");
    expect(user.getStatuses()).toEqual([[429], [429], [200, 200, 200, 200]]);
  });
});

test("the failover notice reports a quota once when two listed models share it", async () => {
  const { fakes, runPrompt } = await createUserWithFailover("glm-5.4,glm-5.3,deepseek-v4-pro");
  fakes.glm.behaviour.quotaExhausted = true;
  const notice = (await runPrompt("--model", "glm-5.4")).notices.join();
  expect(notice.match(/GLM usage limit reached|Failing over to \S+/g)).toEqual([
    "GLM usage limit reached",
    "Failing over to deepseek-v4-pro",
  ]);
});

test("roles, a predefined subagent and failover work together when set by /cc-proxy:roles alone", async () => {
  const { fakes, runClient, runPrompt, getStatuses } = await createUserWithFailover("");
  const roles = "--plan opus --build glm --agents deepseek --when-spent deepseek,claude --yes";
  expect(await runClient("-p", `/cc-proxy:roles ${roles}`)).toMatchObject({ code: 0 });
  const input = { ...AGENT_CALL.input, subagent_type: "cc-proxy:deepseek-v4-pro", run_in_background: false };
  fakes.glm.behaviour.toolCall = { ...AGENT_CALL, input };
  const fetchResult = async (mode = "default") => (await runPrompt("--permission-mode", mode)).result;
  expect([await fetchResult(), getStatuses()]).toEqual(["answer from glm", [[], [200, 200], [200, 200]]]);
  fakes.glm.behaviour.quotaExhausted = true;
  expect(await fetchResult()).toBe("answer from deepseek");
  fakes.deepseek.behaviour.quotaExhausted = true;
  expect(await fetchResult()).toBe("answer from claude");
});

test("a usage limit on Opus alone fails over to Sonnet", async () => {
  const { fakes, runPrompt, getStatuses } = await createUserWithFailover("claude-sonnet-5-6,glm-5.3");
  exhaustClaudeQuota(fakes.claude, { claim: "seven_day_opus" });
  const { result, notices } = await runPrompt("--model=opus");
  expect([result, getStatuses()]).toEqual(["answer from claude", [[429, 200, 200], [], []]]);
  expect(notices).toEqual([expect.stringMatching(/usage limit reached for opus.*Failing over to claude-sonnet-5-6/)]);
});

test("with the module disabled, no failover happens and the run exits 1 with the client's error", async () => {
  const user = await createUserWithFailover();
  disableModule(user);
  exhaustClaudeQuota(user.fakes.claude);
  expect(await user.runPrompt()).toMatchObject({ code: 1, result: expect.stringMatching(/hit your.*limit/) });
  expect(user.getStatuses()).toEqual([[429], [], []]);
});

test("failover inside a tool loop sends the tool result to the failover model", async () => {
  const { fakes, runPrompt, getStatuses, getMessageRequests } = await createUserWithFailover();
  fakes.claude.intercept = () => void exhaustClaudeQuota(fakes.claude);
  expect([(await runPrompt()).result, getStatuses()]).toEqual(["answer from glm", [[200, 429], [200], []]]);
  expect(JSON.stringify(getMessageRequests("glm")[0].json.messages)).toContain("the kite is green");
});

test("a usage limit in a subagent fails over the subagent, and its parent sends no further request to Claude", async () => {
  const { fakes, runPrompt, getStatuses, getMessageRequests } = await createUserWithFailover();
  fakes.claude.behaviour.toolCall = { ...AGENT_CALL, input: { ...AGENT_CALL.input, run_in_background: false } };
  fakes.claude.intercept = () => void exhaustClaudeQuota(fakes.claude);
  expect([(await runPrompt("--permission-mode=default")).result, getStatuses()[0]]).toEqual([
    "answer from glm",
    [200, 429],
  ]);
  const isSubagentRequest = ({ headers }) => "x-claude-code-agent-id" in headers;
  expect([
    getMessageRequests("claude").map(isSubagentRequest),
    getMessageRequests("glm").map(isSubagentRequest),
  ]).toEqual([
    [false, true],
    [true, true, false],
  ]);
});

test("an exhausted GLM quota fails over to Claude", async () => {
  const { fakes, runPrompt, getStatuses } = await createUserWithFailover("claude-sonnet-5-6");
  fakes.glm.behaviour.quotaExhausted = true;
  expect([(await runPrompt("--model=glm-5.3")).result, getStatuses()]).toEqual([
    "answer from claude",
    [[200, 200], [429], []],
  ]);
});

test("a quota error inside a 200 stream starts a failover", async () => {
  const { fakes, runPrompt } = await createUserWithFailover();
  const error = { type: "error", error: { type: "api_error", message: "Insufficient balance" } };
  stubResponse(fakes.glm, 200, serializeSse(error), SSE_HEADERS);
  const { result, stdout } = await runPrompt("--model=glm-5.3");
  expect([result, stdout.includes("API Error")]).toEqual(["answer from deepseek", false]);
});

test("failover skips a model that `run --only` excludes", async () => {
  const { fakes, env, project, getStatuses } = await createUserWithFailover();
  exhaustClaudeQuota(fakes.claude);
  const args = [getBundlePath("cc-proxy"), "run", "--only", "claude,deepseek", "--", "-p", "Go on."];
  const { stdout } = await spawnProcess(process.execPath, args, env, { cwd: project }).finished;
  expect([stdout, getStatuses()]).toEqual(["answer from deepseek\n", [[429], [], [200, 200]]]);
});

test("a usage limit on one Claude login does not fail over another login", async () => {
  const { fakes, runPrompt, paths } = await createUserWithFailover();
  exhaustClaudeQuota(fakes.claude, { login: LOGIN_TOKEN });
  expect((await runPrompt()).result).toBe("answer from glm");
  const file = join(paths.claudeDir, ".credentials.json");
  putFile(file, readFileSync(file, "utf8").replace(LOGIN_TOKEN, "dummy-other-account"));
  expect(await runPrompt()).toMatchObject({ result: "answer from claude", notices: [] });
});

test.each([
  ["the allowlist", ({ project }) => putFile(join(project, ".cc-proxy-only"), "claude, deepseek")],
  [
    "availableModels",
    (user) => editSettings(user, (settings) => (settings.availableModels = ["opus", "deepseek-v4-pro"])),
  ],
  ["availableModels", (user) => writeManagedSettings(user, { availableModels: ["opus", "deepseek-v4-pro"] })],
  ["deniedModels", (user) => writeManagedSettings(user, { deniedModels: ["glm-5.3"] })],
])("failover skips a model that %s excludes (%#)", async (name, restrict) => {
  const user = await createUserWithFailover();
  restrict(user);
  exhaustClaudeQuota(user.fakes.claude);
  const { result, notices } = await user.runPrompt();
  expect([result, user.getStatuses()]).toEqual(["answer from deepseek", [[429], [], [200, 200]]]);
  expect(notices).toEqual([expect.stringContaining(name)]);
});

test("a 429, 400, 401, 500 or 529 that is not a quota error starts no failover", async () => {
  const user = await createUserWithFailover();
  editSettings(user, ({ env }) => Object.assign(env, { CLAUDE_CODE_MAX_RETRIES: "0" }));
  for (const [providerId, model] of Object.entries({ claude: "opus", glm: "glm-5.3" })) {
    for (const status of [429, 400, 401, 500, 529]) {
      const error = { type: "api_error", message: "It went wrong." };
      stubResponse(user.fakes[providerId], status, { type: "error", error });
      for (const fake of user.list) fake.requests.length = 0;
      const { code, notices } = await user.runPrompt("--model", model);
      const reached = user.list
        .filter((fake) => user.getMessageRequests(fake.providerId).length > 0)
        .map((fake) => fake.providerId);
      expect([status, code, notices, reached]).toEqual([status, 1, [], [providerId]]);
    }
  }
});

test("print mode exits 1 with the client's error when the failover list is empty or exhausted", async () => {
  const { fakes, runPrompt, getStatuses, writeEnvFile } = await createUserWithFailover("");
  exhaustClaudeQuota(fakes.claude);
  expect(await runPrompt()).toMatchObject({ code: 1, result: expect.stringMatching(/hit your.*limit/), notices: [] });
  expect(getStatuses()).toEqual([[429], [], []]);
  writeEnvFile({ PROXY_WHEN_SPENT: "glm-5.3" });
  fakes.glm.behaviour.quotaExhausted = true;
  expect(await runPrompt()).toMatchObject({ code: 1, result: expect.stringMatching(/GLM quota exhausted/) });
  expect(getStatuses()).toEqual([[429], [429], []]);
});

test("a web search follows the failover model, and a prompt hook keeps its configured model", async () => {
  const { fakes, runPrompt, getStatuses, getMessageRequests } = await createUserWithFailover();
  exhaustClaudeQuota(fakes.claude);
  fakes.glm.behaviour.toolCall = { name: "WebSearch", input: { query: "kites" } };
  await runPrompt("--allowedTools", "WebSearch");
  expect(getStatuses()).toEqual([[429], [200, 200, 200], []]);
  expect(getMessageRequests("glm")[1].json).toMatchObject({ max_tokens: 32_000, tools: [{ name: "web_search" }] });

  const hooks = { Stop: [{ hooks: [{ type: "prompt", prompt: "Done?", model: "claude-sonnet-5-6" }] }] };
  await runPrompt("--settings", JSON.stringify({ hooks }));
  const hasReceivedHookPrompt = (providerId) =>
    getMessageRequests(providerId).some(({ body }) => body.includes("Done?"));
  expect([hasReceivedHookPrompt("claude"), hasReceivedHookPrompt("glm")]).toEqual([true, false]);
});

test("with managed settings, web search and compaction stay on the exhausted model", async () => {
  const user = await createUserWithFailover();
  writeManagedSettings(user);
  exhaustClaudeQuota(user.fakes.claude);
  user.fakes.glm.behaviour.toolCall = { name: "WebSearch", input: { query: "kites" } };
  expect((await user.runPrompt("--allowedTools", "WebSearch")).result).toBe("answer from glm");
  expect(user.getStatuses()).toEqual([[429, 429], [200, 200], []]);
  await user.runClient("-p", "/compact", "--continue", "--model=opus");
  expect(user.getStatuses()).toEqual([[429, 429, 429], [200, 200], []]);
});

test("a compaction that hits the usage limit is repeated on the failover model", async () => {
  const { fakes, runPrompt, runClient, getStatuses, getMessageRequests } = await createUserWithFailover();
  await runPrompt();
  exhaustClaudeQuota(fakes.claude);
  await runClient("-p", "/compact", "--continue");
  await runPrompt("--continue");
  expect(getStatuses()[0]).toEqual([200, 200, 429]);
  expect(JSON.stringify(getMessageRequests("glm").at(-1).json.messages[0])).toMatch(/being continued.*answer from glm/);
});

test("a session that overflows the failover model is compacted on that model", async () => {
  const { fakes, runPrompt, getStatuses } = await createUserWithFailover("glm-4.7");
  await runPrompt();
  await runPrompt("--continue");
  exhaustClaudeQuota(fakes.claude);
  let isSummarised = false;
  fakes.glm.behaviour.report = ({ messages }) => {
    isSummarised ||= /detailed summary/.test(JSON.stringify(messages.slice(-2)));
    return isSummarised ? undefined : "prompt is too long: 210000 tokens > 200000 maximum";
  };
  expect([(await runPrompt("--continue")).result, isSummarised]).toEqual(["answer from glm", true]);
  expect(getStatuses()[0]).toEqual([200, 200, 200, 200, 429]);
});

test("--continue after a failover to GLM resumes on the first model, unless --model names another", async () => {
  const { fakes, runPrompt, cli } = await createUserWithFailover();
  exhaustClaudeQuota(fakes.claude);
  await runPrompt();
  fakes.claude.intercept = undefined;
  await cli("restart");
  expect(await runPrompt("--continue")).toMatchObject({
    result: "answer from claude",
    notices: [expect.stringMatching(/^Switched back to claude-/)],
  });
  expect((await runPrompt("--continue", "--model=glm-5.3")).result).toBe("answer from glm");
});

test("the terminal shows the failover model and the reset time, and returns to Claude at the reset", async () => {
  const { fakes, openSession } = await createUserWithFailover();
  const terminal = await openSession();
  const reset = exhaustClaudeQuota(fakes.claude, { seconds: 6 });
  await terminal.submitText("First.");
  await terminal.waitForScreen(
    /Failing over to glm-5.3 \(GLM\).*answer from glm.*Failover: glm-5.3 \(GLM\) replaces claude-\S+ until \d/s,
  );
  expect(terminal.readScreen()).not.toMatch(/hit your|Error/);
  await sleep(reset.getTime() - Date.now());
  await terminal.submitText("Second.");
  await terminal.waitForScreen(/Switched back to claude-.*answer from claude/s);
  expect(terminal.readScreen()).not.toContain("replaces");
});

test("no return to Claude is announced when a new allowlist excludes it", async () => {
  const { fakes, openSession, project } = await createUserWithFailover();
  const terminal = await openSession();
  exhaustClaudeQuota(fakes.claude);
  await terminal.submitText("First.");
  await terminal.waitForScreen(/answer from glm/);
  putFile(join(project, ".cc-proxy-only"), "deepseek\n");
  await terminal.submitText("Second.");
  await terminal.waitForScreen(/permits\s+only\s+deepseek/);
  expect(terminal.readScreen()).not.toContain("Switched back to");
});

test("without a failover list, the terminal prompts for a model, sends nothing on Esc, and saves the choice on request", async () => {
  const { fakes, openSession, getStatuses, paths } = await createUserWithFailover("");
  const terminal = await openSession();
  const dialogPattern =
    /Fail over to which model\? It will receive this session's history.*\(GLM\).*\(DeepSeek, metered\).*Wait for the reset/s;
  exhaustClaudeQuota(fakes.claude);
  await terminal.submitText("First.");
  await terminal.waitForScreen(dialogPattern);
  terminal.pressKey("Escape");
  await terminal.waitForScreen(/hit your.*limit/);
  expect(getStatuses().slice(1)).toEqual([[], []]);

  await terminal.submitText("Second.");
  await terminal.waitForScreen(dialogPattern);
  await selectSecondOption(terminal);
  await terminal.waitForScreen(/When should cc-proxy fail over to deepseek\S+ at a usage limit/);
  expect(readFileSync(paths.envFile, "utf8")).not.toContain("PROXY_WHEN_SPENT");
  await selectSecondOption(terminal);
  await terminal.waitForScreen(/Saved PROXY_WHEN_SPENT=\S+ in ~\/\.env.*answer from deepseek/s);
  expect(readFileSync(paths.envFile, "utf8")).toMatch(/^PROXY_WHEN_SPENT=deepseek[\w.-]+$/m);
  expect(getStatuses()[1]).toEqual([]);
});

test("the client's retry notice is shown without delay after a 529", async () => {
  const { fakes, openSession } = await createUserWithFailover();
  const terminal = await openSession();
  stubResponse(fakes.claude, 529, { type: "error", error: { type: "overloaded_error" } }, { "retry-after": "55" });
  await terminal.submitText("First.");
  await terminal.waitForScreen(/Retrying/i);
});

test("an unanswered failover dialog closes at the reset, and Claude responds", async () => {
  const { fakes, openSession, getStatuses } = await createUserWithFailover("");
  const terminal = await openSession();
  exhaustClaudeQuota(fakes.claude, { seconds: 4 });
  await terminal.submitText("First.");
  await terminal.waitForScreen(/Fail over to which model/);
  await terminal.waitForScreen(/answer from claude/);
  expect(getStatuses().slice(1)).toEqual([[], []]);
});

test("subagents that hit the usage limit together share one dialog, also with managed settings", async () => {
  const { fakes, env, openSession, getMessageRequests } = await createUserWithFailover("");
  writeManagedSettings({ env });
  const terminal = await openSession();
  const buildAgentToolUse = (id: string) => ({ type: "tool_use", id, ...AGENT_CALL });
  fakes.claude.intercept = ({ json }, response) => {
    if (!json?.tools?.length) return false;
    const message = {
      id: "msg_1",
      type: "message",
      role: "assistant",
      model: json.model,
      stop_sequence: null,
    } as const;
    const content = [buildAgentToolUse("toolu_1"), buildAgentToolUse("toolu_2")];
    const usage = { input_tokens: 1, output_tokens: 1 };
    sendMessage(response, { ...message, content, stop_reason: "tool_use", usage }, true);
    exhaustClaudeQuota(fakes.claude);
    return true;
  };
  await terminal.submitText("First.");
  await terminal.waitForScreen(/Fail over to which model/);
  await selectSecondOption(terminal);
  await terminal.waitForScreen(/When should/);
  await sleep(500);
  await terminal.submitText("");
  await terminal.waitForScreen(/answer from deepseek/);
  const getAgentIds = () =>
    new Set(getMessageRequests("deepseek").flatMap(({ headers }) => headers["x-claude-code-agent-id"] ?? []));
  await waitUntil(() => getAgentIds().size === 2);
  expect(terminal.readScreen().match(/Failing over to/g)).toHaveLength(1);
});
