import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { buildRequestBody, SSE_HEADERS, serializeSse } from "../support/client.ts";
import { CORE_PROVIDER_IDS } from "../support/fakes/types.ts";
import { startProxy, stubResponse } from "../support/harness.ts";

const buildToolCall = (id) => ({ type: "tool_use", id, name: "Read", input: { note: '{"type":"tool_use","id":"a"}' } });
const buildToolTurn = (id) => [
  { role: "assistant", content: [{ type: "thinking", thinking: "", signature: "" }, buildToolCall(id)] },
  { role: "user", content: [{ type: "tool_result", tool_use_id: id, content: "ok" }] },
];
const buildRequest = (model, ...ids) =>
  buildRequestBody(model, { messages: [{ role: "user", content: "hi" }, ...ids.flatMap(buildToolTurn)] });
const buildStream = (blocks) =>
  serializeSse(
    { type: "message_start" },
    ...blocks.map((content_block, index) => ({ type: "content_block_start", index, content_block })),
  );

test.each(CORE_PROVIDER_IDS)(
  "makes a duplicate tool call id in a response from %s unique, unless the provider is Claude",
  async (provider) => {
    const proxy = await startProxy([provider]);
    const fake = proxy.fakes[provider];
    const content = [{ type: "text", text: "é" }, buildToolCall("a"), buildToolCall("b"), buildToolCall("b")];
    const expected = content.map((block, index) =>
      provider !== "claude" && index % 2 ? { ...block, id: `${block.id}_again3x${index}` } : block,
    );
    const sendRequest = () => proxy.post(buildRequest(`${provider}:${fake.model}`, "a"));
    stubResponse(fake, 200, { content });
    expect((await sendRequest()).json.content).toEqual(expected);
    stubResponse(fake, 200, buildStream(content), SSE_HEADERS);
    expect((await sendRequest()).text).toBe(buildStream(expected));
  },
);

test("makes a duplicate id unique in a gzip stream, and redacts the key in a later error event", async () => {
  const proxy = await startProxy(["kimi"]);
  const { kimi } = proxy.fakes;
  const buildFailingStream = (id, key) =>
    buildStream([buildToolCall(id)]) + serializeSse({ type: "error", error: { message: key } });
  stubResponse(kimi, 200, gzipSync(buildFailingStream("a", kimi.key)), { ...SSE_HEADERS, "content-encoding": "gzip" });
  expect((await proxy.post(buildRequest(kimi.model, "a"))).text).toBe(
    buildFailingStream("a_again3x1", "[redacted] (error from Kimi)"),
  );
});

test.each([
  ["kimi", ["a", "a"]],
  ["glm", ["a", "a_again3x1"]],
])("sends %s the tool call ids %j in the next request", async (provider, ids) => {
  const proxy = await startProxy([provider]);
  await proxy.post(buildRequest(proxy.fakes[provider].model, "a", "a_again3x1"));
  const blocks = proxy.getForwardedRequests()[0].json.messages.flatMap(({ content }) => content);
  expect([blocks.flatMap(({ id }) => id ?? []), blocks.flatMap(({ tool_use_id }) => tool_use_id ?? [])]).toEqual([
    ids,
    ids,
  ]);
});
