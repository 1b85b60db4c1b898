import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { NO_ACCOUNT_TOKEN } from "../../src/domain/claudeCode/env.ts";
import { buildRequestBody, sendRequest } from "../support/client.ts";
import { createUserHome, putFile, startProxy, stubResponse } from "../support/harness.ts";
import { getBundlePath, runNode, waitUntil } from "../support/processes.ts";

const SESSION_HEADERS = { "x-claude-code-session-id": "session-1" };
const buildError = (message) => JSON.stringify({ type: "error", error: { type: "api_error", message } });
const serializeRecord = (id, fields = {}) =>
  `${JSON.stringify({ time: "t", id, method: "POST", path: "/v1/messages", status: 200, durationMs: 1, edits: ["model echo"], outcome: "completed", ...fields })}\n`;

test("a provider's error is logged truncated and without keys, and the client's copy names the provider", async () => {
  const { url, fakes, log } = await startProxy(["glm"]);
  stubResponse(fakes.glm, 500, buildError(`dummy-glm-key sk-${"a".repeat(30)} ${"x".repeat(500)}`));
  const response = await sendRequest(url, { body: buildRequestBody("glm-5.3") });
  expect(JSON.parse(response.text).error.message).toMatch(/x \(error from .*GLM.*\)$/);
  expect(await waitUntil(() => log[0])).toMatchObject({
    outcome: "upstream failed",
    error: { status: 500, code: "api_error", message: `[redacted] [redacted] ${"x".repeat(178)}…` },
  });
});

test("Claude's errors are logged, compressed or in a stream, and relayed unchanged", async () => {
  const { url, fakes, log } = await startProxy(["claude"]);
  const stream = `event: error\ndata: ${buildError("Overloaded")}\n\n`;
  stubResponse(fakes.claude, 200, stream, { "content-type": "text/event-stream" });
  expect((await sendRequest(url, { body: buildRequestBody("claude-opus-5-5") })).text).toBe(stream);
  stubResponse(fakes.claude, 529, gzipSync(buildError("Busy")), { "content-encoding": "gzip" });
  await sendRequest(url, { body: buildRequestBody("claude-opus-5-5") });
  await waitUntil(() => log[1]);
  expect(log).toMatchObject([
    { outcome: "upstream failed", error: { status: 200, message: "Overloaded" } },
    { outcome: "upstream failed", error: { status: 529, message: "Busy" } },
  ]);
});

test("a record has the session, the agent and the main checkout of a worktree", async () => {
  const { url, home, log } = await startProxy(["glm"]);
  putFile(join(home, "main/.git/worktrees/linked/commondir"), "../..\n");
  putFile(join(home, "linked/.git"), "gitdir: ../main/.git/worktrees/linked\n");
  putFile(join(home, "linked/src/file"), "");
  const system = `Environment\n - Primary working directory: ${join(home, "linked/src")}\n`;
  const headers = { ...SESSION_HEADERS, "x-claude-code-agent-id": "agent-1" };
  await sendRequest(url, { headers, body: buildRequestBody("glm-5.3", { system }) });
  const project = expect.stringMatching(/[/\\]main$/);
  expect(await waitUntil(() => log[0])).toMatchObject({ session: "session-1", agent: "agent-1", project });
});

test("only the request that follows a failover decision is logged as a failover", async () => {
  const { url, fakes, log } = await startProxy(["glm", "deepseek"], { PROXY_WHEN_SPENT: "glm-5.3" });
  const sendStep = (model) => sendRequest(url, { headers: SESSION_HEADERS, body: buildRequestBody(model) });
  stubResponse(fakes.deepseek, 402, buildError("Insufficient Balance"));
  await sendStep("deepseek-v4-pro");
  const query = "model=deepseek-v4-pro&tried=deepseek-v4-pro";
  await (await fetch(`${url}/_handover?${query}`, { headers: SESSION_HEADERS })).text();
  await sendStep("glm-5.3");
  await sendStep("glm-5.3");
  await waitUntil(() => log[2]);
  expect(log.map(({ failoverFrom }) => failoverFrom)).toEqual([undefined, "deepseek-v4-pro", undefined]);
});

test("logs selects by count, failure and request id, also in the rotated file", async () => {
  const { cli, paths } = await createUserHome([]);
  const error = { status: 401, code: "1000", message: "bad key\x1b[2J" };
  const failedLine = serializeRecord("failed", { status: 403, outcome: "upstream failed", error });
  putFile(`${paths.defaultLogFile}.1`, failedLine + serializeRecord("legacy", { status: 500 }));
  putFile(paths.defaultLogFile, `${serializeRecord("success").repeat(3000)}crash output\n`);
  const readLogs = async (...args) => (await cli("logs", ...args)).stdout;
  expect(await readLogs("-n", "2")).toBe("t success POST 200 1 ms\ncrash output\n");
  expect(await readLogs("-n", "2", "--verbose")).toContain("[edits: model echo]");
  expect(await readLogs("-n", "1", "--json")).toBe(serializeRecord("success"));
  expect(await readLogs("--errors")).toBe(
    "t failed POST 403 1 ms upstream failed: 401 (1000) bad key\\u001b[2J\nt legacy POST 500 1 ms\n",
  );
  expect(await readLogs("failed")).toMatch(/^error: +401 \(1000\) bad key.*\nedits: +model echo$/m);
  expect(await cli("logs", "absent")).toMatchObject({ code: 1, stderr: expect.stringContaining('"absent"') });
});

test("the statusline names the model of the main agent's last step, and status reports a rejected key", async () => {
  const { cli, env, fakes, paths, getBaseUrl } = await createUserHome(["glm", "qwen"]);
  await cli("start");
  const tools = ["Read", "Bash"].map((name) => ({ name, input_schema: { type: "object" } }));
  const sendToModel = (model, fields = {}, headers = {}) =>
    sendRequest(getBaseUrl(), { headers: { ...SESSION_HEADERS, ...headers }, body: buildRequestBody(model, fields) });
  await sendToModel("glm-5.3", { tools });
  await sendToModel("glm-5.2");
  await sendToModel("glm-5.2", { tools }, { "x-claude-code-agent-id": "agent-1" });
  stubResponse(fakes.qwen, 401, buildError("invalid key"));
  await sendToModel("qwen:qwen3.8-max", { tools });
  putFile(paths.settingsFile, { env: { ANTHROPIC_AUTH_TOKEN: NO_ACCOUNT_TOKEN } });
  await waitUntil(async () => /key: +.* rejected the API key in its last request/.test((await cli("status")).stdout));
  expect((await cli("status")).stdout).not.toMatch(/(providers|default):.*claude/);

  const renderStatusline = async (session_id) =>
    (await runNode([getBundlePath("statusline")], env, JSON.stringify({ session_id }))).stdout;
  expect(await renderStatusline("session-1")).toMatch(/^glm-5\.3 via glm \| /);
  expect(await renderStatusline("session-2")).not.toContain(" via ");
});
