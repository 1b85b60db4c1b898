import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { buildRequestBody, parseSseEvents, SSE_HEADERS, serializeSse } from "../support/client.ts";
import { CORE_PROVIDER_IDS } from "../support/fakes/index.ts";
import { startProxy, stubResponse } from "../support/harness.ts";
import { waitUntil } from "../support/processes.ts";

async function relayUpstreamResponse(provider, status, body, headers = {}, model = undefined) {
  const proxy = await startProxy([provider]);
  stubResponse(proxy.fakes[provider], status, body, headers);
  return { proxy, ...(await proxy.post(buildRequestBody(model ?? `${provider}:m`))) };
}

test.each(CORE_PROVIDER_IDS)("maps a context overflow on %s to the 400 that triggers compaction", async (provider) => {
  const proxy = await startProxy([provider]);
  proxy.fakes[provider].behaviour.contextLimitBytes = 40;
  const { status, json } = await proxy.post(buildRequestBody(`${provider}:${proxy.fakes[provider].model}`));
  expect([status, json.error.type]).toEqual([400, "invalid_request_error"]);
  const hasTokenCounts = ["claude", "deepseek", "openrouter", "kimi", "lmstudio"].includes(provider);
  expect(json.error.message).toMatch(
    hasTokenCounts ? /^prompt is too long: \d\d tokens > 10 maximum/ : /^prompt is too long \(/,
  );
});

test.each([
  [500, { error: "the request exceeds the available context size, try increasing it" }],
  [500, { error: { message: "Context size has been exceeded: 12 tokens > 9" } }],
  [400, { error: { message: "Your input exceeds the context window of this model" } }],
  [400, { error: { message: "The input token count (1196265) exceeds the maximum number of tokens allowed" } }],
  [400, { error: { code: 1261, message: "too much" } }],
  [400, "prompt too long; exceeded max context length by 5 tokens"],
  [400, { error: { message: "Provider returned error", metadata: { raw: "Range of input length should be [1, 9]" } } }],
  [200, { error: { message: "This endpoint's maximum context length is 9 tokens." } }],
])("classifies %i %j as a context overflow", async (status, body) => {
  expect(await relayUpstreamResponse("openrouter", status, body)).toMatchObject({
    status: 400,
    json: { error: { message: expect.stringMatching(/^prompt is too long/) } },
  });
});

test.each([
  ["your request has 12 input tokens", "prompt is too long: 12 tokens > 9 maximum ("],
  ["you requested 5 output tokens and your prompt contains at least 5 input tokens", "prompt is too long ("],
])("for vLLM's `%s`, reports token counts only if they are exact", async (detail, expectedPrefix) => {
  const message = `This model's maximum context length is 9 tokens. However, ${detail}.`;
  expect((await relayUpstreamResponse("lmstudio", 400, { error: { message } })).json.error.message).toBe(
    `${expectedPrefix}${message})`,
  );
});

test("a streamed GLM context overflow ends with an error event", async () => {
  const proxy = await startProxy(["glm"]);
  proxy.fakes.glm.behaviour.contextLimitBytes = 40;
  const events = parseSseEvents((await proxy.post(buildRequestBody("glm-5.3", { stream: true }))).text).filter(
    ({ type }) => type !== "ping",
  );
  expect(events).toMatchObject([
    { type: "message_start" },
    { type: "error", error: { type: "invalid_request_error", message: expect.stringMatching(/^prompt is too long/) } },
  ]);
});

test.each([
  ["glm", { code: "1302" }, {}, "10", undefined],
  ["glm", { code: 1302 }, { "retry-after": "3" }, "3", undefined],
  ["glm", { code: "13020" }, {}, undefined, undefined],
  ["glm", { code: "1305", message: "prompt is too long" }, {}, undefined, undefined],
  ["qwen", { message: "concurrency allocated quota exceeded" }, {}, undefined, undefined],
  ["glm", { code: "1312" }, {}, undefined, undefined],
  ["kimi", { message: "The engine is currently overloaded" }, {}, undefined, undefined],
  ["deepseek", { code: "1302" }, {}, undefined, undefined],
])(
  "a 429 from %s with %j and %j gets retry-after %s, x-should-retry %s",
  async (provider, error, upstreamHeaders, retryAfter, shouldRetry) => {
    const { status, text, headers } = await relayUpstreamResponse(provider, 429, { error }, upstreamHeaders);
    const json = JSON.parse(text.replace(/ \(error from \w+\)/, ""));
    expect([status, json, headers["retry-after"], headers["x-should-retry"]]).toEqual([
      429,
      { error },
      retryAfter,
      shouldRetry,
    ]);
  },
);

test("maps a gzip 401 to a 403 with the key's variable name and the provider's message", async () => {
  const body = gzipSync('{"error":{"message":"Token expired","request_id":"gen-1"}}');
  const { status, json, headers, proxy } = await relayUpstreamResponse("kimi", 401, body, {
    "content-encoding": "gzip",
  });
  expect([status, headers["content-encoding"]]).toEqual([403, undefined]);
  expect(json.error.message).toMatch(/^cc-proxy: .*MOONSHOT_API_KEY.*Token expired/);
  expect((await waitUntil(() => proxy.log[0])).vendorId).toBe("gen-1");
});

test.each([
  [500, "this model does not support image input"],
  [404, "No endpoints found that support image input"],
  [400, "unknown variant `image`, expected `text`"],
])("maps %i `%s` to `capability_rejected: image_block`", async (status, message) => {
  expect(await relayUpstreamResponse("lmstudio", status, { error: { message } })).toMatchObject({
    status: 400,
    json: { error: { message: `${message} (capability_rejected: image_block)` } },
  });
});

test("restores the requested model id in the response if the proxy changed it", async () => {
  const proxy = await startProxy(["glm"]);
  expect((await proxy.post(buildRequestBody("glm:glm-5.3"))).json.model).toBe("glm:glm-5.3");
  expect(
    parseSseEvents((await proxy.post(buildRequestBody("glm:glm-5.3", { stream: true }))).text)[0].message.model,
  ).toBe("glm:glm-5.3");
  expect((await proxy.post(buildRequestBody("glm-5.2"))).json.model).toBe("glm-5.3");
});

test.each([
  [400, '{ "error": {"message":"bad size"} }', '{ "error": {"message":"bad size (error from GLM)"} }'],
  [502, "<h1>Bad gateway</h1>", "<h1>Bad gateway</h1> (error from GLM)"],
])("adds only the provider's name to the unknown error %i %s", async (status, body, text) => {
  expect(await relayUpstreamResponse("glm", status, body)).toMatchObject({ status, text });
});

test.each([
  [
    "a context window stop reason after partial output",
    200,
    '{"content":[{}],"stop_reason":"model_context_window_exceeded"}',
  ],
  ["an error over 64 KiB", 401, "x".repeat(200_000)],
  ["a message over 1 MiB", 200, `{"model":"m","pad":"${"x".repeat(3_000_000)}"}`],
])("relays %s unchanged", async (_, status, body) => {
  const response = await relayUpstreamResponse("glm", status, body);
  expect([response.status, response.text === body]).toEqual([status, true]);
});

test("returns 502 if a buffered response is truncated", async () => {
  const proxy = await startProxy(["glm"]);
  proxy.fakes.glm.intercept = (_, response) => {
    response.writeHead(200).write('{"content":', () => response.destroy());
    return true;
  };
  expect((await proxy.post(buildRequestBody("glm-5.3"))).status).toBe(502);
});

test.each(["bad key", "prompt is too long for"])(
  "redacts the key after %j in the first stream event",
  async (messagePrefix) => {
    const proxy = await startProxy(["glm"]);
    const { glm } = proxy.fakes;
    stubResponse(
      glm,
      200,
      serializeSse({ type: "error", error: { message: `${messagePrefix} ${glm.key}` } }),
      SSE_HEADERS,
    );
    expect((await proxy.post(buildRequestBody("glm-5.3"))).text).toContain(`${messagePrefix} [redacted]`);
  },
);

test.each([
  ...["1113", "1304", "1308", "1309", "1310", "1311", "1313", "1316", "1321"].map((code) => [
    "glm",
    429,
    { error: { code } },
  ]),
  ["glm", 429, { code: 1310, msg: "Limit Exhausted" }],
  ["glm", 200, { code: 1113, msg: "Insufficient balance", success: false }],
  ["qwen", 429, { error: { message: "week allocated quota exceeded" } }],
  ["qwen", 429, { message: "Your token-plan 1-week quota has been exhausted" }],
  ["kimi", 429, { error: { message: "Your account is suspended due to insufficient balance" } }],
  ["kimi", 429, { error: { type: "exceeded_current_quota_error", message: "No" } }],
  ["kimi", 429, { error: { message: "You've reached your usage limit for this period." } }],
  ["minimax", 429, { error: { message: "usage limit exceeded (2056)" } }],
  ["minimax", 500, { error: { message: "insufficient balance (1008)" } }],
  ["deepseek", 402, { error: { message: "Insufficient Balance" } }],
])("maps %s's %i %j to a 402 for an exhausted quota", async (provider, status, body) => {
  const response = await relayUpstreamResponse(provider, status, body, {
    "x-should-retry": "true",
    "retry-after": "7800",
  });
  expect([response.status, response.headers["x-should-retry"]]).toEqual([402, "false"]);
  expect(response.json.error.message).toMatch(
    new RegExp(`^cc-proxy: ${provider} quota exhausted.*resets in 2h10m.*/model`, "i"),
  );
});

test.each([
  { error: { message: "total message size 3000000 exceeds limit 2097152" } },
  { error: "the input is longer than the context length currently available" },
  { detail: "This model's maximum context length is 9 tokens" },
  { error: { message: 'predict returned 400: {"error":{"message":"request exceeds the available context size"}}' } },
  { error: { message: `Error code: 400 - {'error': {'message': "This model's maximum context length is 9 tokens"}}` } },
])("classifies the gzip error %j as a context overflow", async (body) => {
  expect(
    (await relayUpstreamResponse("lmstudio", 400, gzipSync(JSON.stringify(body)), { "content-encoding": "gzip" })).json
      .error.message,
  ).toMatch(/^prompt is too long/);
});

test.each([
  { error: { message: 'Invalid content: "my prompt is too long, it says"' } },
  { error: { message: "Bad value [input_value='it's true that the prompt is too long', input_type=str]" } },
  { error: { message: "Flagged: `This model's maximum context length is 9 tokens`" } },
  { detail: [{ msg: "Extra inputs are not permitted", input: "the prompt is too long" }] },
])("neither the proxy nor the client can classify the quoted prompt in %j as a context overflow", async (body) => {
  expect(await relayUpstreamResponse("lmstudio", 400, body)).toMatchObject({
    status: 400,
    text: expect.not.stringMatching(/too long|maximum context/),
  });
  const json = body.error ? { error: { message: `${body.error.message} (error from LM Studio)` } } : body;
  expect(await relayUpstreamResponse("lmstudio", 500, body)).toMatchObject({ status: 500, json });
});

test("does not map a quoted prompt to `capability_rejected`", async () => {
  const body = { error: { message: 'Invalid content: "this model does not support image input"' } };
  expect((await relayUpstreamResponse("lmstudio", 400, body)).json).toEqual({
    error: { message: `${body.error.message} (error from LM Studio)` },
  });
});
