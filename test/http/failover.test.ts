import { expect, test } from "vitest";
import { CooldownCache, MAX_COOLDOWN_CACHE_ENTRIES, MAX_COOLDOWN_MS } from "../../src/domain/failover/cooldownCache.ts";
import { SESSION_REGISTRATION_MODEL } from "../../src/domain/failover/protocol.ts";
import { claude } from "../../src/domain/providers/builtIn/claude.ts";
import { buildRequestBody } from "../support/client.ts";
import { buildAgentHeaders, startFailoverProxy } from "../support/failoverProxy.ts";
import { exhaustClaudeQuota } from "../support/fakes/providers/claude.ts";
import { startProxy, stubResponse } from "../support/harness.ts";
import { createHomeAfterSetup, sendUserRequest } from "../support/user.ts";

const OPUS = "claude-opus-5-6";
const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;

test("/_handover returns the cause, the reset time and the first failover model that is not in cooldown", async () => {
  const { fakes, sendRequest, queryFailover } = await startFailoverProxy();
  const resetsAt = exhaustClaudeQuota(fakes.claude).toISOString();
  await sendRequest(OPUS);
  const cooldown = { backend: "claude", name: "Claude", resetsAt, retryAt: expect.any(String) };
  expect(await queryFailover({ model: OPUS, tried: OPUS })).toMatchObject({
    cause: cooldown,
    spent: cooldown,
    standIn: { model: "glm-5.3[1m]", backend: "glm", window: 1_048_576, maxTokens: 32_000 },
  });
  const otherAgentReport = await queryFailover({ model: OPUS, tried: OPUS }, buildAgentHeaders("a", "agent"));
  expect([otherAgentReport.cause, otherAgentReport.spent]).toEqual([undefined, cooldown]);

  fakes.glm.behaviour.quotaExhausted = true;
  await sendRequest("glm-5.3[1m]");
  expect(await queryFailover({ model: OPUS, tried: "glm-5.3[1m]" })).toMatchObject({
    cause: { backend: "glm" },
    standIn: { backend: "deepseek" },
  });
});

test("a cooldown does not affect routing, and a 200 clears it", async () => {
  const { fakes, sendRequest, listCooldowns } = await startFailoverProxy();
  fakes.glm.behaviour.quotaExhausted = true;
  for (const _ of [1, 2]) expect((await sendRequest("glm-5.3")).status).toBe(402);
  expect([fakes.glm.requests.length, fakes.deepseek.requests.length, (await listCooldowns()).length]).toEqual([
    2, 0, 1,
  ]);
  fakes.glm.behaviour.quotaExhausted = false;
  await sendRequest("glm-5.3");
  expect(await listCooldowns()).toEqual([]);
});

test("/_handover omits `cause` when the latest request failed with 500", async () => {
  const { fakes, sendRequest, queryFailover } = await startFailoverProxy();
  exhaustClaudeQuota(fakes.claude);
  await sendRequest(OPUS);
  stubResponse(fakes.claude, 500, {});
  await sendRequest(OPUS);
  expect((await queryFailover({ model: OPUS, tried: OPUS })).cause).toBeUndefined();
});

test("a Claude cooldown applies to one login, which a new session can register without an upstream request", async () => {
  const { fakes, sendRequest, queryFailover, log } = await startFailoverProxy();
  exhaustClaudeQuota(fakes.claude);
  await sendRequest(OPUS);
  expect(await queryFailover({ model: OPUS }, buildAgentHeaders("b"))).toEqual({
    skipped: [],
    offers: [],
    hasList: true,
    dependsOnLogin: true,
  });
  await sendRequest(SESSION_REGISTRATION_MODEL, buildAgentHeaders("b"));
  await sendRequest(SESSION_REGISTRATION_MODEL, {
    ...buildAgentHeaders("c"),
    authorization: "Bearer dummy-other-login",
  });
  expect((await queryFailover({ model: OPUS }, buildAgentHeaders("b"))).spent.backend).toBe("claude");
  expect((await queryFailover({ model: OPUS }, buildAgentHeaders("c"))).spent).toBeUndefined();
  expect([fakes.claude.requests.length, log.length]).toEqual([1, 1]);
});

test.each([
  ["seven_day_opus", "claude"],
  ["a_new_kind", "claude"],
  ["seven_day", "glm"],
  ["five_hour", "glm"],
])("after Opus reaches the usage limit %s, the failover model is on %s", async (claim, backend) => {
  const { fakes, sendRequest, queryFailover } = await startFailoverProxy("claude-opus-5-5,claude-sonnet-5-6,glm-5.3");
  exhaustClaudeQuota(fakes.claude, { claim });
  await sendRequest(OPUS);
  expect((await queryFailover({ model: OPUS })).standIn.model).toMatch(backend === "glm" ? "glm" : "sonnet");
});

test.each([
  ["glm-5.3", {}, { "x-proxy-only": "claude,deepseek" }, /^glm-5.3: routes to GLM, but the allowlist permits [^.]*\.$/],
  ["glm-5.3", { available: "opus,deepseek-v4-pro" }, {}, /^glm-5.3: not in availableModels\.$/],
  ["glm-5.3", { denied: "glm-5.3" }, {}, /^glm-5.3: listed in deniedModels\.$/],
  ["kimi-k3", {}, {}, /^kimi-k3: routes to Kimi, which is not configured\.$/],
  ["opusplan", {}, {}, /^opusplan: not a full model id/],
  ["gml-5.3", {}, {}, /^gml-5.3: not a full model id/],
  ["claude-opus-5-5", {}, {}, /^claude-opus-5-5: usage limit reached for opus \(resets \d\d:\d\d\)\.$/],
])(
  "skips the failover model %s with the query %j and the headers %j",
  async (firstModel, query, headers, reasonPattern) => {
    const { fakes, sendRequest, queryFailover } = await startFailoverProxy(`${firstModel},deepseek-v4-pro`);
    exhaustClaudeQuota(fakes.claude, { claim: "seven_day_opus" });
    await sendRequest(OPUS);
    expect(await queryFailover({ model: OPUS, ...query }, headers)).toMatchObject({
      standIn: { backend: "deepseek" },
      skipped: [expect.stringMatching(reasonPattern)],
    });
  },
);

test("with PROXY_WHEN_SPENT empty, /_handover offers one model per backend and omits `standIn` until `chosen` is set", async () => {
  const { fakes, sendRequest, queryFailover } = await startFailoverProxy("");
  exhaustClaudeQuota(fakes.claude);
  await sendRequest(OPUS);
  const { standIn, offers } = await queryFailover({
    model: OPUS,
    offer: "claude-sonnet-5-6,glm-5.3,glm-4.7,deepseek-v4-pro",
  });
  expect([standIn, offers.map(({ model }) => model)]).toEqual([undefined, ["glm-5.3[1m]", "deepseek-v4-pro[1m]"]]);
  expect((await queryFailover({ model: OPUS, chosen: "glm-4.7" })).standIn).toMatchObject({
    model: "glm-4.7",
    window: 200_000,
  });
});

test("behind a cc-proxy gateway, a cooldown covers only the provider whose quota is exhausted", async () => {
  const team = await startProxy(["glm", "deepseek"]);
  const { sendRequest, queryFailover, listCooldowns } = await startFailoverProxy("team:glm-4.7,team:deepseek-v4-pro", {
    PROXY_BACKEND_TEAM_URL: team.url,
  });
  // Only the error code 1310 distinguishes this exhausted quota from a transient rate limit.
  stubResponse(team.fakes.glm, 429, { error: { code: "1310", message: "Rate limit" } }, { "retry-after": "7230" });
  const { status, headers } = await sendRequest("team:glm-5.3");
  expect([status, headers["x-proxy-spent"], headers["retry-after"]]).toEqual([402, "team", "7230"]);
  const [cooldown, ...otherCooldowns] = await listCooldowns();
  expect([cooldown.backend, cooldown.only, otherCooldowns]).toEqual(["team", "glm", []]);
  expect(Date.parse(cooldown.resetsAt) - Date.now()).toBeGreaterThan(7_220_000);
  expect((await queryFailover({ model: "team:glm-5.3" })).standIn.model).toMatch(/^team:deepseek-v4-pro/);
});

test("/_spent and /_handover require the access key, and `status` lists a cooldown until the provider's key changes", async () => {
  const user = await createHomeAfterSetup(["glm"]);
  for (const path of ["/_spent", "/_handover?model=glm-5.3"]) expect((await fetch(user.url + path)).status).toBe(401);
  stubResponse(user.fakes.glm, 402, { error: { message: "Insufficient balance" } });
  await sendUserRequest(user, "glm-5.3");
  expect((await user.cli("status")).stdout).toMatch(/^cooldown: +GLM: insufficient balance\. Retrying at \d\d:\d\d$/m);
  const listCooldowns = async () => JSON.parse((await user.cli("status", "--json")).stdout).spent;
  expect(await listCooldowns()).toEqual([
    { backend: "glm", name: "GLM", retryAt: expect.any(String), isBalance: true },
  ]);
  user.writeEnvFile({ GLM_API_KEY: "dummy-new-key" });
  expect(await listCooldowns()).toEqual([]);
});

const route: any = { backend: { provider: claude }, model: OPUS };
const toInstant = (timeMs: number) => ({ wallMs: timeMs, monotonicMs: timeMs });
const buildSender = (credential: string) => ({ session: "a", agent: undefined, credential });

test.each([
  [{ inMs: MINUTE_MS }, MINUTE_MS],
  [{ atMs: HOUR_MS + 2 * MINUTE_MS }, 2 * MINUTE_MS],
  [{ inMs: HOUR_MS }, MAX_COOLDOWN_MS],
  [undefined, MAX_COOLDOWN_MS],
  [{ atMs: 0 }, MAX_COOLDOWN_MS],
  [{ atMs: Number.NaN }, MAX_COOLDOWN_MS],
  [{ atMs: 1e18 }, MAX_COOLDOWN_MS],
])("with the reset %j, a cooldown lasts %i ms", (reset, expectedTtlMs) => {
  const cooldownCache = new CooldownCache();
  cooldownCache.recordQuotaExhaustion(buildSender("key"), route, { reset }, toInstant(HOUR_MS));
  cooldownCache.recordCompletion(buildSender("key"), route, toInstant(HOUR_MS - 1), true);
  const isInCooldownAfter = (elapsedMs: number) =>
    cooldownCache.findCooldown(buildSender("key"), route, toInstant(HOUR_MS + elapsedMs)) !== undefined;
  expect([isInCooldownAfter(expectedTtlMs - 1), isInCooldownAfter(expectedTtlMs)]).toEqual([true, false]);
});

test("the cooldown cache evicts the oldest entry when it is full", () => {
  const cooldownCache = new CooldownCache();
  const now = toInstant(0);
  for (let count = 0; count <= MAX_COOLDOWN_CACHE_ENTRIES; count++)
    cooldownCache.recordQuotaExhaustion(buildSender(`${count}`), route, {}, now);
  expect([
    cooldownCache.listCooldowns([], now).length,
    cooldownCache.findCooldown(buildSender("0"), route, now),
  ]).toEqual([MAX_COOLDOWN_CACHE_ENTRIES, undefined]);
});

test.each([
  ["no rate-limit headers", {}],
  ["the rate-limit status `allowed`", { "anthropic-ratelimit-unified-status": "allowed" }],
])("a 429 from Claude with %s is relayed and starts no cooldown", async (_, headers) => {
  const { fakes, post, get } = await startProxy(["claude", "glm"], { PROXY_WHEN_SPENT: "glm-5.3" });
  stubResponse(
    fakes.claude,
    429,
    { type: "error", error: { type: "rate_limit_error", message: "Rate limited" } },
    headers,
  );
  expect((await post(buildRequestBody(OPUS))).status).toBe(429);
  expect((await get("/_spent")).json.spent).toEqual([]);
});

test.each([
  ["another backend", "glm-5.3", {}],
  ["another Claude model family", "claude-sonnet-5-6", {}],
  ["another Claude login", OPUS, { authorization: "Bearer dummy-other-login" }],
])("a 200 for %s does not clear the cooldown on Opus", async (_, model, headers) => {
  const { fakes, post, get } = await startProxy(["claude", "glm"]);
  exhaustClaudeQuota(fakes.claude, { claim: "seven_day_opus" });
  expect((await post(buildRequestBody(OPUS))).status).toBe(429);
  stubResponse(fakes.claude, 200, {});
  expect((await post(buildRequestBody(model), { headers })).status).toBe(200);
  expect((await get("/_spent")).json.spent).toMatchObject([{ backend: "claude", only: "opus" }]);
});
