import { expect, test } from "vitest";
import { buildRequestBody, parseSseEvents, SSE_HEADERS, serializeSse } from "../support/client.ts";
import { REPORTED_ERRORS } from "../support/fakes/reports.ts";
import { startProxy, stubResponse } from "../support/harness.ts";

async function relayUpstreamResponse(provider, status, body, headers = {}, fields = {}) {
  const proxy = await startProxy([provider]);
  stubResponse(proxy.fakes[provider], status, body, headers);
  return proxy.post(buildRequestBody(`${provider}:m`, fields));
}

test("appends `param` to the error message if it is a reason, but not if it is a field name", async () => {
  const param = "The reasoning_content in the thinking mode must be passed back to the API.";
  const { json } = await relayUpstreamResponse("lmstudio", 400, {
    error: { code: "400", message: "Param Incorrect", param },
  });
  expect(json.error.message).toBe(`Param Incorrect: ${param} (error from LM Studio)`);
  const fieldError = { error: { message: "Param Incorrect", param: "top_p" } };
  expect((await relayUpstreamResponse("lmstudio", 400, fieldError)).json).toEqual({
    error: { message: "Param Incorrect (error from LM Studio)", param: "top_p" },
  });
});

test.each([
  ["glm", 200, { code: "1302", message: "High load" }],
  ["openrouter", 200, { code: 429, message: "Provider returned error" }],
  ["kimi", 403, { message: "You've reached your concurrent request limit." }],
  ["kimi", 402, { message: "We're unable to verify your membership benefits at this time." }],
])("maps %s's %i %j to a 429 with retry-after", async (provider, status, error) => {
  expect(await relayUpstreamResponse(provider, status, { error })).toMatchObject({
    status: 429,
    headers: { "retry-after": "10" },
    json: { error: { type: "rate_limit_error", message: expect.stringContaining(`${error.message} (error from `) } },
  });
});

test("maps a 401 for an unknown model id to a plan error, not an API key error", async () => {
  const { json } = await relayUpstreamResponse("kimi", 401, { error: { message: "Your model id does not exist" } });
  expect(json.error.message).toMatch(/^cc-proxy: Your Kimi plan does not include this model/);
});

test("maps a quota error in the first stream event to `billing_error`", async () => {
  const firstEvent = serializeSse({ type: "error", error: { message: "Your weekly quota is exhausted." } });
  expect(parseSseEvents((await relayUpstreamResponse("lmstudio", 200, firstEvent, SSE_HEADERS)).text)).toMatchObject([
    { error: { type: "billing_error", message: expect.stringContaining("/model") } },
  ]);
});

test("a max_tokens range error names CLAUDE_CODE_MAX_OUTPUT_TOKENS and is not a context overflow", async () => {
  const error = { message: "Range of max_tokens should be [1, 2048]" };
  const { text } = await relayUpstreamResponse("qwen", 400, { error }, {}, { max_tokens: 32_000 });
  expect(text).toContain("CLAUDE_CODE_MAX_OUTPUT_TOKENS");
  expect(text).not.toMatch(/context limit|too long/);
});

test("omits disabled `thinking` for MiniMax M4 and M3.1, and forwards it for M3", async () => {
  const proxy = await startProxy(["minimax"]);
  for (const model of ["MiniMax-M4", "MiniMax-M3.1-Flash", "MiniMax-M3"])
    await proxy.post(buildRequestBody(`minimax:${model}`, { thinking: { type: "disabled" } }));
  expect(proxy.getForwardedRequests().map(({ json }) => json.thinking?.type)).toEqual([
    undefined,
    undefined,
    "disabled",
  ]);
});

test.each(["glm", "lmstudio"] as const)(
  "shortens every occurrence of a long tool name for %s, and restores it in the response",
  async (provider) => {
    const proxy = await startProxy([provider]);
    const fake = proxy.fakes[provider];
    fake.behaviour.report = REPORTED_ERRORS.longToolName;
    const [name, similarName] = ["a", "b"].map((server) => `mcp__plugin_long_name_${server}__${"x".repeat(50)}`);
    const { json } = await proxy.post(
      buildRequestBody(`${provider}:${fake.model}`, {
        tools: [name, similarName].map((name) => ({ name, input_schema: { type: "object" } })),
        tool_choice: { type: "tool", name },
        messages: [
          { role: "user", content: "Hi" },
          { role: "assistant", content: [{ type: "tool_use", id: "a", name, input: {} }] },
          {
            role: "user",
            content: [
              { type: "tool_result", tool_use_id: "a", content: [{ type: "tool_reference", tool_name: name }] },
            ],
          },
          { role: "assistant", content: "Loaded." },
          { role: "user", content: "Go on." },
        ],
      }),
    );
    const [{ body, json: upstreamJson }] = proxy.getForwardedRequests();
    expect(body.toString()).not.toContain(name);
    expect(body.toString().split(upstreamJson.tools[0].name)).toHaveLength(5);
    expect(json.content.at(-1).name).toBe(name);
  },
);
