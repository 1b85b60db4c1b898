import { expect, test } from "vitest";
import { createFakeClient, MODEL } from "./fakeClient.ts";

const GLM = { model: "glm-5.4[1m]", backend: "glm", name: "GLM", maxTokens: 32_000 };
const DEEPSEEK = { model: "deepseek-v4", backend: "deepseek", name: "DeepSeek", maxTokens: 32_000 };
const COOLDOWN = { backend: "claude", name: "Claude", retryAt: "2100-01-01T00:00:00Z" };
const WEB_SEARCH = { model: MODEL, max_tokens: 64_000, tools: [{ type: "web_search_20250305" }] };
const COMPACTION = {
  model: MODEL,
  max_tokens: 64_000,
  messages: [{ role: "user", content: "CRITICAL: Respond with TEXT ONLY. Write a <summary>." }],
};

const isClaude = (model: string) => model === MODEL;
const rejectClaude = (model: string) => (isClaude(model) ? 429 : 200);

/** Creates a client whose proxy reports a cooldown, with the fields that `getOverrides` returns for the query. */
const createClientWithCooldown = async (getOverrides: (query: URLSearchParams) => object) => {
  const client = await createFakeClient();
  client.proxy.handleRequest = ({ searchParams }) => ({
    spent: COOLDOWN,
    cause: searchParams.has("tried") ? COOLDOWN : undefined,
    skipped: [],
    offers: [],
    hasList: true,
    ...getOverrides(searchParams),
  });
  await client.submitPrompt();
  return client;
};

test("retries a rejected step on the failover model, drops the error chunk and names the model", async () => {
  const client = await createClientWithCooldown(() => ({ standIn: GLM }));
  const { sentModels, chunks } = await client.runStep(isClaude);
  expect(sentModels).toEqual([MODEL, GLM.model]);
  expect(chunks.map(({ kind }) => kind)).toEqual(["text"]);
  expect(client.getNotices()).toEqual([expect.stringMatching(/Claude.*glm-5\.4.*GLM/)]);
  expect(client.$.ui.status).toHaveBeenLastCalledWith(expect.stringContaining("glm-5.4"));
});

test("fails over twice when the first failover model is also rejected", async () => {
  const client = await createClientWithCooldown((query) => ({
    standIn: isClaude(query.get("tried")) ? GLM : DEEPSEEK,
  }));
  const { sentModels } = await client.runStep((model) => model !== DEEPSEEK.model);
  expect(sentModels).toEqual([MODEL, GLM.model, DEEPSEEK.model]);
});

test("passes on the error chunk without a retry when the cause is not an exhausted quota", async () => {
  const client = await createClientWithCooldown(() => ({ standIn: GLM, cause: undefined }));
  expect(await client.runStep(isClaude)).toEqual({ sentModels: [MODEL], chunks: [{ kind: "engine" }] });
});

test("does not retry a step that the user interrupted", async () => {
  const client = await createClientWithCooldown(() => ({ standIn: GLM }));
  client.abortController.abort();
  expect((await client.runStep(isClaude)).sentModels).toEqual([MODEL]);
});

test("sends a step to one model at most twice, then passes on one error chunk and clears the status", async () => {
  const client = await createClientWithCooldown(() => ({ standIn: GLM }));
  const { sentModels, chunks } = await client.runStep(() => true);
  expect(sentModels).toEqual([MODEL, GLM.model, GLM.model]);
  expect(chunks).toEqual([{ kind: "engine" }]);
  expect(client.$.ui.status).toHaveBeenLastCalledWith(undefined);
});

test("retries a step or a web search once on the requested model when its cooldown has ended", async () => {
  const client = await createClientWithCooldown(() => ({ spent: undefined }));
  expect((await client.runStep(isClaude)).sentModels).toEqual([MODEL, MODEL]);
  expect((await client.sendRequest(WEB_SEARCH, rejectClaude)).sentBodies).toEqual([WEB_SEARCH, WEB_SEARCH]);
});

test("skips the requested model during a cooldown, and logs the failover and the failback once each", async () => {
  const client = await createClientWithCooldown(() => ({ standIn: GLM }));
  client.proxy.status.isAnyLimitSpent = true;
  await client.submitPrompt();
  expect((await client.runStep()).sentModels).toEqual([GLM.model]);
  expect((await client.runStep()).sentModels).toEqual([GLM.model]);
  expect((await client.sendRequest(WEB_SEARCH)).sentBodies).toMatchObject([{ model: "glm-5.4" }]);
  client.proxy.status.isAnyLimitSpent = undefined;
  await client.submitPrompt();
  expect((await client.runStep()).sentModels).toEqual([MODEL]);
  expect(client.getNotices()).toEqual([expect.stringContaining("glm-5.4"), expect.stringContaining(MODEL)]);
});

const createClientWithoutFailoverList = () =>
  createClientWithCooldown((query) => ({
    hasList: false,
    offers: query.has("offer") ? [GLM] : [],
    standIn: query.get("chosen") === GLM.model ? GLM : undefined,
  }));

test.each([
  ["this session", 0, []],
  ["all sessions", 1, [["roles", "--when-spent", "glm-5.4"]]],
])("without a failover list, fails over to the model that the user selects for %s", async (_, index, expectedArgs) => {
  const { $, runStep } = await createClientWithoutFailoverList();
  $.ui.ask.mockImplementationOnce(async (_prompt, { options }) => options[0]);
  $.ui.ask.mockImplementationOnce(async (_prompt, { options }) => options[index]);
  expect((await runStep(isClaude)).sentModels).toEqual([MODEL, GLM.model]);
  expect($.process.run.mock.calls.map(([argv]) => argv.slice(-3))).toEqual(expectedArgs);
});

test("waits through rejected retries after one dialog, when the user selects the option to wait", async () => {
  const { $, runStep } = await createClientWithCooldown((query) => ({
    hasList: false,
    offers: [GLM],
    spent: query.has("tried") ? COOLDOWN : undefined,
  }));
  $.ui.ask.mockResolvedValue("Wait for the reset");
  let rejectionCount = 0;
  expect((await runStep(() => rejectionCount++ < 30)).sentModels).toEqual(Array(31).fill(MODEL));
  expect($.ui.ask).toHaveBeenCalledOnce();
});

test("offers to cancel instead of waiting when the balance is insufficient", async () => {
  const spent = { ...COOLDOWN, isBalance: true };
  const { $, runStep } = await createClientWithCooldown(() => ({ hasList: false, offers: [GLM], spent }));
  $.ui.ask.mockResolvedValue("Cancel");
  expect(await runStep(isClaude)).toEqual({ sentModels: [MODEL], chunks: [{ kind: "engine" }] });
  expect($.ui.ask.mock.calls.map(([, { options }]) => options)).toEqual([["glm-5.4 (GLM)", "Cancel"]]);
});

test("repeats no notice when the retry after a cooldown is rejected, and marks a metered model", async () => {
  const client = await createClientWithCooldown(() => ({ standIn: { ...DEEPSEEK, isMetered: true } }));
  await client.runStep(isClaude);
  expect((await client.runStep(isClaude)).sentModels).toEqual([MODEL, DEEPSEEK.model]);
  expect(client.getNotices()).toEqual([expect.stringContaining("Failing over to deepseek-v4 (DeepSeek, metered).")]);
});

test("announces no failback for a response to a step that began before the failover", async () => {
  const client = await createClientWithCooldown(() => ({ standIn: GLM }));
  await client.runStep(async () => {
    await client.runStep(isClaude, { agentId: "agent-1" });
    return false;
  });
  expect(client.getNotices()).toEqual([expect.stringContaining("Failing over to glm-5.4")]);
});

test("lists the reason for each candidate when no failover model is available", async () => {
  const skipped = ["glm-5.4: not in availableModels.", "deepseek-v4: listed in deniedModels."];
  const client = await createClientWithCooldown(() => ({ skipped }));
  await client.runStep(isClaude);
  expect(client.getNotices()).toEqual([`No failover model is available. ${skipped.join(" ")}`]);
});

test("fails over when the requested model is rejected twice and has no cooldown", async () => {
  const client = await createClientWithCooldown(() => ({ spent: undefined, standIn: GLM }));
  expect((await client.runStep(isClaude)).sentModels).toEqual([MODEL, MODEL, GLM.model]);
});

test("restarts a proxy that died after a rejection, and repeats the step once on the requested model", async () => {
  const { $, proxy, runStep } = await createClientWithCooldown(() => ({ spent: undefined, cause: undefined }));
  const { createProof } = proxy;
  $.process.run.mockImplementation(async () => {
    Object.assign(proxy, { createProof, status: { ...proxy.status, pid: 2 } });
    return { exitCode: 0, stdout: "", stderr: "" };
  });
  const { sentModels } = await runStep(() => {
    if (!proxy.status.pid) proxy.createProof = () => undefined;
    return true;
  });
  expect(sentModels).toEqual([MODEL, MODEL]);
});

test("does not prompt for a failover model in print mode", async () => {
  const { $, runStep } = await createClientWithoutFailoverList();
  $.session.surfaces.mockResolvedValue([]);
  expect((await runStep(isClaude)).sentModels).toEqual([MODEL]);
  expect($.ui.ask).not.toHaveBeenCalled();
});

test.each([
  ["web search", WEB_SEARCH],
  ["compaction", COMPACTION],
])("retries a rejected %s with the failover model's id and max_tokens", async (_, body) => {
  const client = await createClientWithCooldown(() => ({ standIn: GLM }));
  expect(await client.sendRequest(body, rejectClaude)).toEqual({
    result: { value: { status: 200 } },
    sentBodies: [body, { ...body, model: "glm-5.4", max_tokens: 32_000 }],
  });
});

test("sends a web search to each model once, and returns the last error", async () => {
  const client = await createClientWithCooldown((query) => ({
    standIn: isClaude(query.get("tried")) ? GLM : undefined,
  }));
  const { result, sentBodies } = await client.sendRequest(WEB_SEARCH, (model) => (isClaude(model) ? 429 : 402));
  expect(sentBodies.map(({ model }) => model)).toEqual([MODEL, "glm-5.4"]);
  expect(result.value.status).toBe(402);
});

test("does not fail over a request that is neither a web search nor a compaction", async () => {
  const client = await createClientWithCooldown(() => ({ standIn: GLM }));
  const body = { model: MODEL, messages: [{ role: "user", content: "Classify this tool call." }] };
  expect((await client.sendRequest(body, rejectClaude)).sentBodies).toEqual([body]);
});
