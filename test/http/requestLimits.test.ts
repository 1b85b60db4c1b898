import { expect, test } from "vitest";
import { classifyError } from "../../src/domain/response/classifyError.ts";
import { buildRequestBody, parseSseEvents, SSE_HEADERS, serializeSse } from "../support/client.ts";
import { REPORTED_ERRORS } from "../support/fakes/reports.ts";
import { startProxy, stubResponse } from "../support/harness.ts";

const IMAGE = { type: "image", source: { type: "base64", media_type: "image/png", data: "AAAA" } };
const WITH_IMAGE = {
  messages: [{ role: "user", content: [{ type: "tool_result", tool_use_id: "a", content: [IMAGE] }] }],
};
const CONTENT_EVENTS = serializeSse(
  { type: "message_start", message: { content: [] } },
  { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
);

async function relayUpstreamResponse(status, body, fields = {}, headers = {}, options = {}) {
  const proxy = await startProxy(["openrouter"]);
  stubResponse(proxy.fakes.openrouter, status, body, headers);
  return proxy.post(buildRequestBody("openrouter:anthropic/m", fields), options);
}

test.each([
  [400, "Request payload size exceeds the limit: 20971520 bytes."],
  [400, "The request body exceeds the maximum size of 4.5 MB"],
  [500, "http: request body too large"],
  [413, "<html><h1>413 Request Entity Too Large</h1></html>"],
])("maps %i %j to a 413 for a request with an image, and to an overflow otherwise", async (status, message) => {
  expect((await relayUpstreamResponse(status, message, WITH_IMAGE)).status).toBe(413);
  expect(await relayUpstreamResponse(status, message)).toMatchObject({
    status: 400,
    json: { error: { message: `prompt is too long (${message})` } },
  });
});

test.each([
  "Request too large on tokens per day: Limit 6000, Requested 12328",
  "image exceeds 5 MB maximum: 6500712 bytes > 5242880 bytes",
  "body.tools: array exceeds the maximum length of 128",
  "max_tokens is missing in the request body",
  "The content filter service timed out",
])("gives no category to %j", (message) => {
  expect(classifyError({ status: 500, code: undefined, message })).toBeUndefined();
});

test.each([
  "max_total_tokens (137000) must be less than or equal to max_seq_len (131072)",
  "The estimated number of input and maximum output tokens (137000) exceeded this model context window limit (131072).",
  "The sum of prompt length (105000), query length (0) and max_tokens (32000) should not exceed max_seq_len (131072)",
])("derives the prompt's token count from %j", async (message) => {
  const { json } = await relayUpstreamResponse(400, { code: 20015, message, data: null }, { max_tokens: 32_000 });
  expect(json.error.message).toBe("input length and `max_tokens` exceed context limit: 105000 + 32000 > 131072");
});

test("maps a total token limit to an overflow if the prompt alone exceeds it", async () => {
  const message = "max_total_tokens (170000) must be less than or equal to max_seq_len (131072)";
  expect((await relayUpstreamResponse(400, { message }, { max_tokens: 32_000 })).text).toContain("prompt is too long");
});

test.each([200, 400, 500])("maps a full KV cache with status %i to a 500", async (status) => {
  const error = { message: "Context size has been exceeded." };
  expect(await relayUpstreamResponse(status, { error })).toMatchObject({
    status: 500,
    json: { error: { message: `${error.message} (error from OpenRouter)` } },
  });
});

test.each([
  serializeSse({ type: "error", error: { type: "api_error", message: "output new_sensitive (1027)" } }),
  'event: error\ndata: {"code":"DataInspectionFailed","message":"Output rejected."}\n\n',
  'data: {"base_resp":{"status_code":1027,"status_msg":"output new_sensitive"}}\n\n',
])("maps the content filter event %j after content to `invalid_request_error`", async (event) => {
  const { text } = await relayUpstreamResponse(200, CONTENT_EVENTS + event, {}, SSE_HEADERS);
  expect(parseSseEvents(text).slice(2)).toMatchObject([{ type: "error", error: { type: "invalid_request_error" } }]);
});

test("relays a tool call that is written as DSML text unchanged", async () => {
  const delta = { type: "text_delta", text: '<｜DSML｜invoke name="Read">' };
  const events = CONTENT_EVENTS + serializeSse({ type: "content_block_delta", index: 0, delta });
  expect((await relayUpstreamResponse(200, events, {}, SSE_HEADERS)).text).toBe(events);
});

test("disables retries for a content filter error in a buffered 200", async () => {
  expect(await relayUpstreamResponse(200, { error: { code: "content_filter", message: "No" } })).toMatchObject({
    status: 500,
    headers: { "x-should-retry": "false" },
  });
});

test.each([
  [0, {}, 404],
  [-1, {}, 404],
  [1, {}, 200],
  [0, { messages: [] }, 200],
])("a token count of %i for a request with %j gets status %i", async (input_tokens, fields, status) => {
  const options = { path: "/v1/messages/count_tokens" };
  expect((await relayUpstreamResponse(200, { input_tokens }, fields, {}, options)).status).toBe(status);
});

test("Fireworks receives none of the tool fields that it rejects, and its unstreamed limit lowers max_tokens", async () => {
  const proxy = await startProxy(["fireworks"]);
  const { behaviour, model } = proxy.fakes.fireworks;
  const tools = [{ name: "T", input_schema: { type: "object" }, defer_loading: true }];
  behaviour.report = REPORTED_ERRORS.fireworksToolFields;
  expect((await proxy.post(buildRequestBody(`fireworks:${model}`, { tools }))).status).toBe(200);
  behaviour.report = REPORTED_ERRORS.fireworksUnstreamedLimit;
  // Claude Code retries with 6096 - 1000 - 1000 = 4096.
  expect((await proxy.post(buildRequestBody(`fireworks:${model}`, { max_tokens: 32_000 }))).text).toContain(
    "exceed context limit: 1000 + 33000 > 6096",
  );
});
