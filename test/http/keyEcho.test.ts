import { once } from "node:events";
import { text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { expect, test } from "vitest";
import { qwen } from "../../src/domain/providers/builtIn/qwen.ts";
import { buildRequestBody, SSE_HEADERS, serializeSse, startRequest } from "../support/client.ts";
import { interceptNextResponse, startProxy, stubResponse } from "../support/harness.ts";
import { waitUntil } from "../support/processes.ts";

const KEY = "dummy/key+0.9z";
const ESCAPED_KEY = String.raw`\u0064ummy\/key\u002B0\u002e9z`;
const MESSAGE_START_EVENT = serializeSse({ type: "message_start" });
const CONTENT_START_EVENTS = MESSAGE_START_EVENT + serializeSse({ type: "content_block_start" });
const PADDING = "x".repeat(1_100_000);

const startQwen = () => startProxy(["qwen"], { DASHSCOPE_API_KEY: KEY });

const ERROR_CASES = [
  ["an error response", 400, (key) => `{"error":{"message":"bad ${key}, é ${key}"}}`],
  ["a nested error", 400, (key) => JSON.stringify({ error: { metadata: { raw: `{"m":"${key}"}` } } })],
  ["an error larger than the buffer limit", 500, (key) => `${key} ${PADDING} ${key}`],
  ["a top-level error with status 200", 200, (key) => `{"code":401,"msg":"${key}"}`],
  ["an error in a response with content", 200, (key) => `{"content":[{}],"error":"${key}"}`],
  ["an error with status 202", 202, (key) => `{"msg":"${key}"}`],
  ["a non-JSON body with status 200", 200, (key) => `<p>${key}</p>`],
  ["a 200 larger than the buffer limit", 200, (key) => `${key} ${PADDING} ${key}`],
  [
    "a top-level error event",
    200,
    (key) => `${MESSAGE_START_EVENT}event: error\ndata: {"message":"${key}"}\n\n`,
    SSE_HEADERS,
  ],
  ["a top-level error in a response with content", 200, (key) => `{"content":[{}],"code":"Bad","message":"${key}"}`],
  [
    "a top-level error after a content block",
    200,
    (key) => `${CONTENT_START_EVENTS}data: {"code":"Bad","message":"key ${key}"}\n\n`,
    SSE_HEADERS,
  ],
  [
    "text after a content block",
    200,
    (key) => `${CONTENT_START_EVENTS}: ${key}\n\ndata: bad ${key}\n\n{"msg":"${key}"}`,
    SSE_HEADERS,
  ],
  [
    "a large error after a content block",
    200,
    (key) => `${CONTENT_START_EVENTS}data: {"msg":"${key} ${PADDING} ${key}"}\n\n`,
    SSE_HEADERS,
  ],
  ["an unterminated event", 200, (key) => `${MESSAGE_START_EVENT}data: {"error":{"message":"${key}`, SSE_HEADERS],
  ["a JSON body with an SSE content type", 200, (key) => `{"error":"${key}"}`, SSE_HEADERS],
  ["an SSE comment", 200, (key) => `: ${key}\n\n`, SSE_HEADERS],
  [
    "a first event larger than the buffer limit",
    200,
    (key) => `data: {"error":"${key} ${PADDING} ${key}"}\n\n`,
    SSE_HEADERS,
  ],
];

test.each(ERROR_CASES)(
  "redacts only the API key, literal or JSON-escaped, in %s",
  async (_, status, buildBody, headers) => {
    const proxy = await startQwen();
    for (const path of ["/v1/messages", qwen.mediaPath]) {
      for (const key of [KEY, ESCAPED_KEY]) {
        const body = buildBody(key);
        stubResponse(proxy.fakes.qwen, status, body, { ...headers, "content-length": Buffer.byteLength(body) });
        const clientResponse = await proxy.post(buildRequestBody("qwen3.6-flash"), { path });
        expect([
          clientResponse.status,
          clientResponse.text.replace(PADDING, "").replace(" (error from Qwen)", ""),
        ]).toEqual([status, buildBody("[redacted]").replace(PADDING, "")]);
      }
    }
    await waitUntil(() => proxy.log.length === 4);
    expect(proxy.log.map(({ edits }) => edits.filter((edit) => edit !== "provider name"))).toEqual(
      Array(4).fill(["key echo"]),
    );
  },
);

test.each([
  ["dummy-08", "dummy-08"],
  ["dummy-009", "[redacted]"],
  ["dummy-000012", "[redacted]"],
])("redacts only keys of at least nine characters: %s becomes %s", async (key, expectedText) => {
  const proxy = await startProxy(["qwen"], { DASHSCOPE_API_KEY: key });
  stubResponse(proxy.fakes.qwen, 400, { error: { message: `bad ${key}` } });
  expect((await proxy.post(buildRequestBody("qwen:m"))).json.error.message).toBe(
    `bad ${expectedText} (error from Qwen)`,
  );
});

test("redacts a JSON-escaped key in a gzip error whose message is rewritten", async () => {
  const proxy = await startQwen();
  stubResponse(proxy.fakes.qwen, 401, gzipSync(`{"message":"bad ${ESCAPED_KEY}"}`), { "content-encoding": "gzip" });
  expect((await proxy.post(buildRequestBody("qwen:m"))).json.error.message).toMatch(/bad \[redacted\]$/);
});

test.each([
  [200, {}],
  [200, SSE_HEADERS],
  [400, {}],
])("redacts the key in the response headers and the log for a %i with %j", async (status, typeHeaders) => {
  const key = "dummy-qwen-key";
  const proxy = await startProxy(["qwen"]);
  const headers = { ...typeHeaders, "x-echo": `Bearer ${key}`, "request-id": key, [`x-${key}`]: "1" };
  stubResponse(proxy.fakes.qwen, status, { request_id: key }, headers);
  for (const path of ["/v1/messages", qwen.mediaPath]) {
    const clientResponse = await proxy.post(buildRequestBody("qwen:m"), { path });
    expect(clientResponse.headers["x-echo"]).toBe("Bearer [redacted]");
    expect(JSON.stringify(clientResponse.headers)).not.toContain(key);
  }
  await waitUntil(() => proxy.log.length === 2);
  expect(JSON.stringify(proxy.log)).not.toContain(key);
});

test("redacts a key that is split across two writes, without delaying the previous line", async () => {
  const proxy = await startQwen();
  for (let splitOffset = 1; splitOffset < ESCAPED_KEY.length; splitOffset++) {
    const upstreamPromise = interceptNextResponse(proxy.fakes.qwen);
    const { head } = startRequest(proxy.url, { body: buildRequestBody("qwen:m") });
    const upstreamResponse = await upstreamPromise;
    upstreamResponse.writeHead(200, SSE_HEADERS).write(`: hello\n: bad ${ESCAPED_KEY.slice(0, splitOffset)}`);
    const clientResponse = await head;
    await once(clientResponse, "readable");
    expect(String(clientResponse.read())).toBe(": hello\n");
    upstreamResponse.end(`${ESCAPED_KEY.slice(splitOffset)} dum`);
    expect(await text(clientResponse)).toBe(": bad [redacted] dum");
  }
});

test.each([
  [JSON.stringify({ content: [{ type: "text", text: KEY }] }), {}],
  [
    MESSAGE_START_EVENT +
      serializeSse({ type: "content_block_start" }, { type: "content_block_delta", delta: { text: KEY } }),
    SSE_HEADERS,
  ],
])("does not redact the key in model output: %j", async (body, headers) => {
  const proxy = await startQwen();
  stubResponse(proxy.fakes.qwen, 200, body, headers);
  expect((await proxy.post(buildRequestBody("qwen3.6-flash"))).text).toBe(body);
});

test("does not redact the key in model output in a 2 MB event", async () => {
  const proxy = await startQwen();
  const buildBody = (padding) =>
    CONTENT_START_EVENTS + serializeSse({ type: "content_block_delta", delta: { text: `${KEY} ${padding} ${KEY}` } });
  stubResponse(proxy.fakes.qwen, 200, buildBody(PADDING + PADDING), SSE_HEADERS);
  expect((await proxy.post(buildRequestBody("qwen3.6-flash"))).text.replace(PADDING + PADDING, "")).toBe(buildBody(""));
});
