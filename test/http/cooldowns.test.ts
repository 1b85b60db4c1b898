// Cooldowns under late errors, concurrent requests, clock changes and long polls.

import { text } from "node:stream/consumers";
import { expect, onTestFinished, test, vi } from "vitest";
import { MAX_IN_FLIGHT_REQUESTS } from "../../src/http/guards.ts";
import { buildRequestBody, SSE_HEADERS, serializeSse, startRequest } from "../support/client.ts";
import { buildAgentHeaders, startFailoverProxy } from "../support/failoverProxy.ts";
import { exhaustClaudeQuota } from "../support/fakes/providers/claude.ts";
import { interceptNextResponse, startProxy, stubResponse } from "../support/harness.ts";
import { waitUntil } from "../support/processes.ts";

const OPUS = "claude-opus-5-6";
const GLM = "glm-5.3";
const MINUTE_MS = 60_000;
const WEEKLY_LIMIT_ERROR = { type: "error", error: { type: "api_error", message: "Your weekly quota is exhausted." } };
const BALANCE_ERROR = { error: { message: "Insufficient Balance" } };
const CONTENT_EVENTS = serializeSse(
  { type: "message_start", message: { content: [] } },
  { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
);

/** Moves the wall clock by `offsetMs`, and not the monotonic clock. A positive value is equivalent to a suspend. */
function shiftWallClock(offsetMs: number) {
  const getTime = Date.now;
  Date.now = () => getTime() + offsetMs;
  onTestFinished(() => {
    Date.now = getTime;
  });
}

/** Starts a streamed request to GLM, and resolves when the client has received the head of a 200. */
async function startGlmStream({ url, fakes }: Awaited<ReturnType<typeof startFailoverProxy>>) {
  const pendingResponse = interceptNextResponse(fakes.glm);
  const { head } = startRequest(url, {
    body: buildRequestBody(GLM, { stream: true }),
    headers: buildAgentHeaders("a"),
  });
  const upstreamResponse = await pendingResponse;
  upstreamResponse.writeHead(200, SSE_HEADERS).write(CONTENT_EVENTS);
  return { upstreamResponse, pendingBody: text(await head).catch(() => "") };
}

test("a weekly limit is retried after 15 minutes of suspend, and reports the provider's reset time", async () => {
  const { fakes, sendRequest, queryFailover } = await startFailoverProxy();
  const resetsAt = exhaustClaudeQuota(fakes.claude, { claim: "seven_day", seconds: 5 * 86_400 }).toISOString();
  await sendRequest(OPUS);
  shiftWallClock(14 * MINUTE_MS);
  expect((await queryFailover({ model: OPUS })).spent.resetsAt).toBe(resetsAt);
  shiftWallClock(MINUTE_MS);
  expect((await queryFailover({ model: OPUS })).spent).toBeUndefined();
});

test("setting the clock back by 3 hours does not prolong a cooldown or delay a relative reset time", async () => {
  const { fakes, sendRequest, listCooldowns } = await startFailoverProxy();
  stubResponse(fakes.glm, 429, WEEKLY_LIMIT_ERROR, { "retry-after": "7200" });
  await sendRequest(GLM);
  shiftWallClock(-180 * MINUTE_MS);
  const [{ retryAt, resetsAt }] = await listCooldowns();
  expect([retryAt, resetsAt].map((time) => Math.round((Date.parse(time) - Date.now()) / MINUTE_MS))).toEqual([15, 120]);
});

test.each([
  ["Insufficient Balance", true],
  ["Your weekly quota is exhausted.", undefined],
])("the error %j sets isBalance to %s, directly and behind a cc-proxy gateway", async (message, isBalance) => {
  const team = await startProxy(["deepseek"]);
  const { sendRequest, listCooldowns } = await startFailoverProxy("", { PROXY_BACKEND_TEAM_URL: team.url });
  stubResponse(team.fakes.deepseek, 402, { error: { message } });
  await sendRequest("team:deepseek-v4-pro");
  const cooldowns = [...(await team.get("/_spent")).json.spent, ...(await listCooldowns())];
  expect(cooldowns.map((cooldown) => cooldown.isBalance)).toEqual([isBalance, isBalance]);
});

test.each([
  ["message_stop", 0, (response) => response.end(serializeSse({ type: "message_stop" }))],
  ["a quota error", 1, (response) => response.end(serializeSse(WEEKLY_LIMIT_ERROR))],
  ["another error", 1, (response) => response.end(serializeSse({ type: "error", error: { message: "Overloaded" } }))],
  ["a connection reset", 1, (response) => response.destroy()],
])("a 200's head keeps a cooldown, and %s then leaves %i", async (_, expectedCount, endResponse) => {
  const proxy = await startFailoverProxy();
  stubResponse(proxy.fakes.glm, 429, WEEKLY_LIMIT_ERROR);
  await proxy.sendRequest(GLM);
  const { upstreamResponse, pendingBody } = await startGlmStream(proxy);
  expect(await proxy.listCooldowns()).toHaveLength(1);
  endResponse(upstreamResponse);
  await pendingBody;
  expect(await proxy.listCooldowns()).toHaveLength(expectedCount);
});

test("a quota error after content records the cause and keeps a known reset time, and the retry gets a 402", async () => {
  const proxy = await startFailoverProxy();
  const { upstreamResponse, pendingBody } = await startGlmStream(proxy);
  stubResponse(proxy.fakes.glm, 429, WEEKLY_LIMIT_ERROR, { "retry-after": "7200" });
  await proxy.sendRequest(GLM, buildAgentHeaders("b"));
  const [{ resetsAt }] = await proxy.listCooldowns();
  upstreamResponse.end(serializeSse(WEEKLY_LIMIT_ERROR));
  expect(await pendingBody).toContain("api_error");
  const expectedDecision = { cause: { backend: "glm", resetsAt }, standIn: { backend: "deepseek" } };
  expect(await proxy.queryFailover({ model: GLM, tried: GLM })).toMatchObject(expectedDecision);

  stubResponse(proxy.fakes.glm, 200, WEEKLY_LIMIT_ERROR);
  expect((await proxy.sendRequest(GLM)).status).toBe(402);
  expect(await proxy.queryFailover({ model: GLM, tried: GLM })).toMatchObject(expectedDecision);
});

test("neither count_tokens nor a pending request of the same agent erases the cause or the cooldown", async () => {
  const proxy = await startFailoverProxy();
  stubResponse(proxy.fakes.glm, 429, WEEKLY_LIMIT_ERROR);
  await proxy.sendRequest(GLM);
  stubResponse(proxy.fakes.glm, 200, { input_tokens: 5 });
  await proxy.post(buildRequestBody(GLM), { path: "/v1/messages/count_tokens", headers: buildAgentHeaders("a") });
  await startGlmStream(proxy);
  expect(await proxy.queryFailover({ model: GLM, tried: GLM })).toMatchObject({
    cause: { backend: "glm" },
    spent: { backend: "glm" },
  });
});

test("a gateway's second rejection keeps the cooldown on the first rejected model", async () => {
  const gateway = await startProxy(["lmstudio"]);
  const { sendRequest, queryFailover } = await startFailoverProxy("team:second,team:first,team:third", {
    PROXY_BACKEND_TEAM_URL: gateway.fakes.lmstudio.baseUrl,
  });
  stubResponse(gateway.fakes.lmstudio, 402, WEEKLY_LIMIT_ERROR, { "x-proxy-spent": "qwen" });
  for (const model of ["team:first", "team:second"]) await sendRequest(model);
  expect(await queryFailover({ model: "team:first", tried: "team:second" })).toMatchObject({
    spent: { only: "qwen" },
    standIn: { model: "team:third" },
  });
});

test.each([
  [402, "This model requires payment", "ollama_cloud:minimax-m3[1m]"],
  [429, "you have reached your weekly usage limit", "glm-5.3[1m]"],
])("after Ollama Cloud's %i %j, the failover model is %s", async (status, message, expectedModel) => {
  const { fakes, post, get } = await startProxy(["ollama_cloud", "glm"], {
    PROXY_WHEN_SPENT: "ollama_cloud:minimax-m3,glm-5.3",
  });
  stubResponse(fakes.ollama_cloud, status, { error: { message } });
  await post(buildRequestBody("ollama_cloud:glm-5.3"));
  expect((await get("/_handover?model=ollama_cloud:glm-5.3")).json.standIn.model).toBe(expectedModel);
});

test("if no model remains, /_handover retries each model whose cooldown is old enough for a top-up", async () => {
  const { fakes, sendRequest, queryFailover } = await startFailoverProxy("deepseek-v4-pro");
  const DEEPSEEK = "deepseek-v4-pro";
  stubResponse(fakes.glm, 429, WEEKLY_LIMIT_ERROR);
  stubResponse(fakes.deepseek, 402, BALANCE_ERROR);
  const rejectRequest = async (model: string) => {
    await sendRequest(model);
    const { spent, standIn, skipped } = await queryFailover({ model: GLM, tried: model });
    return [spent?.backend, standIn?.backend, skipped];
  };
  const noModelResult = ["glm", undefined, ["deepseek-v4-pro: insufficient balance."]];
  await rejectRequest(GLM);
  expect(await rejectRequest(DEEPSEEK)).toEqual(noModelResult);
  shiftWallClock(MINUTE_MS);
  expect(await rejectRequest(GLM)).toEqual(["glm", "deepseek", []]);
  expect(await rejectRequest(DEEPSEEK)).toEqual(noModelResult);
  shiftWallClock(MINUTE_MS);
  expect(await rejectRequest(DEEPSEEK)).toEqual([undefined, undefined, []]);
  expect(await rejectRequest(GLM)).toEqual(noModelResult);
});

test.each([
  ["glm:plan", [undefined, true]],
  ["glm:metered", [true, true]],
])("with PROXY_BILLING=%s, isMetered is %j for GLM and DeepSeek", async (billing, expectedValues) => {
  const { queryFailover } = await startFailoverProxy("", { PROXY_BILLING: billing });
  const { offers } = await queryFailover({ model: OPUS, offer: "glm-5.3,deepseek-v4-pro" });
  expect(offers.map(({ isMetered }) => isMetered)).toEqual(expectedValues);
});

test("long polls do not count toward the concurrency limit, and return when the proxy drains", async () => {
  const { url, fakes, listener, sendRequest } = await startFailoverProxy();
  stubResponse(fakes.glm, 429, WEEKLY_LIMIT_ERROR);
  await sendRequest(GLM);
  const timerSpy = vi.spyOn(globalThis, "setTimeout");
  onTestFinished(() => timerSpy.mockRestore());
  const countWaitingPolls = () => timerSpy.mock.calls.filter(([, delayMs]) => delayMs === MINUTE_MS).length;
  const pendingHeads = [];
  while (pendingHeads.length <= MAX_IN_FLIGHT_REQUESTS) {
    for (let count = 0; count < 128; count++)
      pendingHeads.push(startRequest(url, { method: "GET", path: `/_handover?model=${GLM}&wait=1` }).head);
    await waitUntil(() => countWaitingPolls() === pendingHeads.length);
  }
  expect((await sendRequest(OPUS)).status).toBe(200);
  const drainStartMs = performance.now();
  listener.drain();
  const statuses = (await Promise.all(pendingHeads)).map((response) => response.resume().statusCode);
  expect(new Set(statuses)).toEqual(new Set([200]));
  expect(performance.now() - drainStartMs).toBeLessThan(20_000);
});
