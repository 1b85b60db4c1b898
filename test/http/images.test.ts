import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { buildRequestBody } from "../support/client.ts";
import { startProxy, stubResponse } from "../support/harness.ts";
import { waitUntil } from "../support/processes.ts";

const IMAGE = { type: "image", source: { type: "base64", media_type: "image/png", data: "A".repeat(400_000) } };
const NOTICE = { type: "text", text: expect.stringContaining("Image left out") };
const CACHE_MARKER = { cache_control: { type: "ephemeral" } };
const buildBody = (model: string, content: object[] = [IMAGE]) =>
  buildRequestBody(model, { messages: [{ role: "user", content }] });

test.each([
  ["deepseek", "deepseek-v4-pro[1m]"],
  ["openrouter", "z-ai/glm-5.3:free"],
  ["fireworks", "fireworks:accounts/fireworks/models/glm-5p3"],
  ["lmstudio", "lmstudio:MiniMaxAI/MiniMax-M2.7"],
])("at %s, replaces an image for the text-only model %s, and retains its cache marker", async (providerId, model) => {
  const proxy = await startProxy([providerId]);
  await proxy.post(buildBody(model, [{ ...IMAGE, ...CACHE_MARKER }]));
  expect(proxy.getForwardedRequests().map(({ json }) => json.messages[0].content)).toEqual([
    [{ ...NOTICE, ...CACHE_MARKER }],
  ]);
});

test.each(["z-ai/glm-5.3-flash", "deepseek/deepseek-v4-flash-vision-exp", "acme/unknown"])(
  "forwards an image to %s",
  async (model) => {
    const proxy = await startProxy(["openrouter"]);
    await proxy.post(buildBody(model));
    expect(proxy.getForwardedRequests().map(({ json }) => json.messages[0].content)).toEqual([[IMAGE]]);
  },
);

test("forwards an image to a text-only model at GLM, which has an image tool", async () => {
  const proxy = await startProxy(["glm"]);
  await proxy.post(buildBody("glm-5.3"));
  expect(proxy.getForwardedRequests()[0].json.messages[0].content).toEqual([IMAGE]);
});

test("the edit for a text-only model is prefix-stable", async () => {
  const proxy = await startProxy(["deepseek"]);
  const message = { role: "user", content: [IMAGE] };
  for (const messages of [[message], [message, { role: "assistant", content: "Yes." }, message]])
    await proxy.post({ model: "deepseek-v4-pro", max_tokens: 9, messages });
  const [first, second] = proxy.getForwardedRequests().map(({ body }) => body.toString());
  expect(first).toContain("Image left out");
  expect(second.startsWith(first.slice(0, -2))).toBe(true);
});

test.each([
  [404, "No endpoints found that support image input"],
  [500, "this model does not support image input"],
  [200, "this model does not support image input"],
  [400, "Image input is not enabled for this model"],
])("resends once without images after %i `%s`, within the memory budget of one body", async (status, message) => {
  const proxy = await startProxy(["openrouter", "claude"], { PROXY_MAX_HELD_BYTES: "700000" });
  const fake = proxy.fakes.openrouter;
  fake.intercept = (_, response) => {
    fake.intercept = undefined;
    response.writeHead(status, { "content-encoding": "gzip" }).end(gzipSync(JSON.stringify({ error: { message } })));
    return true;
  };
  expect((await proxy.post(buildBody("z-ai/glm-5.4"))).json.type).toBe("message");
  expect(fake.requests.map(({ json }) => json.messages[0].content)).toEqual([[IMAGE], [NOTICE]]);
  expect(proxy.fakes.claude.requests).toEqual([]);
  expect((await waitUntil(() => proxy.log[0])).edits).toContain(`resent without images after ${status}`);
});

test("relays the error of the second attempt, and sends no third", async () => {
  const proxy = await startProxy(["openrouter"]);
  stubResponse(proxy.fakes.openrouter, 400, { error: { message: "Image input is not enabled for this model" } });
  expect((await proxy.post(buildBody("z-ai/glm-5.4"))).text).toContain("not enabled");
  expect(proxy.getForwardedRequests()).toHaveLength(2);
});

test.each([
  ["an unrelated error", "z-ai/glm-5.4", 400, '{"error":{"message":"Invalid temperature"}}'],
  ["an empty error", "z-ai/glm-5.4", 500, ""],
  ["a large error", "z-ai/glm-5.4", 500, "a".repeat(200_000)],
  ["a rate limit", "z-ai/glm-5.4", 429, '{"error":{"message":"Too many image requests"}}'],
  ["output about images", "z-ai/glm-5.4", 200, '{"content":[{"type":"text","text":"I do not support images"}]}'],
  ["Claude's error for an invalid image", "anthropic/claude-opus-5-6", 400, '{"message":"Could not process image"}'],
])("relays %s without a retry", async (_, model, status, text) => {
  const proxy = await startProxy(["openrouter"]);
  stubResponse(proxy.fakes.openrouter, status, text);
  expect(await proxy.post(buildBody(model))).toMatchObject({
    status,
    text: text.replace(/"}+$/, " (error from OpenRouter)$&"),
  });
  expect(proxy.getForwardedRequests()).toHaveLength(1);
});
