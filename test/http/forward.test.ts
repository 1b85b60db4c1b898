import { once } from "node:events";
import { text } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { buildRequestBody, SSE_HEADERS, serializeSse, startRequest } from "../support/client.ts";
import { interceptNextResponse, startFakes, startProxy } from "../support/harness.ts";
import { waitUntil } from "../support/processes.ts";

test("does not forward a header to a third party if its name only contains an allowed name", async () => {
  const proxy = await startProxy(["glm"]);
  const names = ["x-anthropic-api-key", "my-x-stainless-key", "x-app-secret", "proxy-user-agent"];
  await proxy.post(buildRequestBody("glm-5.3"), {
    headers: Object.fromEntries(names.map((name) => [name, "dummy-secret"])),
  });
  expect(names.filter((name) => name in proxy.fakes.glm.requests[0].headers)).toEqual([]);
});

test("forwards only allowed headers to a third party, and all but hop-by-hop headers to Claude", async () => {
  const proxy = await startProxy(["claude", "glm"]);
  const allowedHeaders = {
    "anthropic-beta": "a,b",
    "x-stainless-os": "Linux",
    "user-agent": "cli",
    "x-request-id": "r.1",
  };
  const hopByHopHeaders = {
    connection: "close, x-app",
    "x-app": "cli",
    te: "trailers",
    "proxy-authorization": "Basic x",
  };
  const headers = {
    ...allowedHeaders,
    ...hopByHopHeaders,
    "accept-encoding": "gzip",
    "x-other": "1",
    "x-proxy-token": "stray",
  };
  await proxy.post(buildRequestBody("glm-5.3"), { headers });
  await proxy.post(buildRequestBody("claude-opus-5"), { headers });
  const buildCommonHeaders = ({ origin, requests }) => ({
    ...allowedHeaders,
    host: new URL(origin).host,
    connection: "keep-alive",
    "content-type": "application/json",
    "content-length": String(requests[0].body.length),
    "anthropic-version": "2023-06-01",
  });
  const { glm, claude } = proxy.fakes;
  expect(glm.requests[0].headers).toEqual({
    ...buildCommonHeaders(glm),
    // Sent because the fake's URL overrides GLM's, and so could be another cc-proxy's.
    "x-proxy-via": expect.stringMatching(/^[0-9a-f]{12}-\d+$/),
    "x-api-key": glm.key,
    "accept-encoding": "identity",
  });
  expect(claude.requests[0].headers).toEqual({
    ...buildCommonHeaders(claude),
    authorization: "Bearer sk-ant-dummy-claude-login",
    "accept-encoding": "gzip",
    "x-other": "1",
  });
});

test("routes a selector to its custom backend, with that backend's key or no key", async () => {
  const { lmstudio: server } = (await startFakes(["lmstudio"])).fakes;
  const proxy = await startProxy([], {
    PROXY_BACKEND_MY_VLLM_URL: `${server.origin}/v1/`,
    PROXY_BACKEND_MY_VLLM_KEY: "vllm-key",
    PROXY_BACKEND_OLLAMA_URL: server.origin,
  });
  await proxy.post(buildRequestBody("my_vllm:qwen3:32b"));
  await proxy.post(buildRequestBody("Ollama:llama"));
  expect(server.requests.map(({ url, json, headers }) => [url, json.model, headers.authorization])).toEqual([
    ["/v1/messages", "qwen3:32b", "Bearer vllm-key"],
    ["/v1/messages", "llama", undefined],
  ]);
});

test("routes /v1/models/<id> by the model id", async () => {
  const proxy = await startProxy(["glm"]);
  await proxy.get("/v1/models/glm-5.3?x=1");
  await proxy.get("/v1/models/glm%3Aother?x=1");
  expect(proxy.getForwardedRequests().map(({ url }) => url)).toEqual(
    ["glm-5.3", "other"].map((id) => `/api/anthropic/v1/models/${id}?x=1`),
  );
});

test("writes one log entry per request", async () => {
  const proxy = await startProxy(["openrouter"], { PROXY_DEBUG: "1" });
  const response = await proxy.post(buildRequestBody("deepseek-v4-pro", { metadata: { user_id: "u" } }), {
    headers: { "x-request-id": "a b" },
  });
  expect(await waitUntil(() => proxy.log[0])).toMatchObject({
    id: expect.stringMatching(/^[0-9a-f]{8}$/),
    asked: "deepseek-v4-pro",
    sent: "deepseek/deepseek-v4-pro",
    backend: "openrouter",
    path: "/v1/messages",
    status: 200,
    edits: ["model id", "account id", "model echo"],
    outcome: "completed",
    debug: "system: 0 bytes; metadata: user_id",
  });
  expect(proxy.log.map(({ id }) => id)).toEqual([response.headers["x-request-id"]]);
});

describe.each(["claude", "glm"])("a stream from %s", (provider) => {
  const initialEvents = serializeSse({ type: "message_start" }, { type: "content_block_start" });
  async function openStream(env = {}) {
    const proxy = await startProxy([provider], env);
    const upstreamPromise = interceptNextResponse(proxy.fakes[provider]);
    const { head } = startRequest(proxy.url, { body: buildRequestBody(proxy.fakes[provider].model) });
    return { proxy, head, upstream: await upstreamPromise };
  }

  test("is relayed unbuffered: the headers first, then each event", async () => {
    const { head, upstream } = await openStream();
    upstream.writeHead(200, SSE_HEADERS).flushHeaders();
    const chunks = (await head).setEncoding("utf8")[Symbol.asyncIterator]();
    for (const type of ["message_start", "ping", "content_block_start", "content_block_delta"]) {
      upstream.write(serializeSse({ type }));
      expect((await chunks.next()).value).toBe(serializeSse({ type }));
    }
    upstream.end();
    expect((await chunks.next()).done).toBe(true);
  });

  test.each([
    ["before the first content block", serializeSse({ type: "message_start" })],
    ["after the first content block", initialEvents],
  ])("that is truncated %s aborts the client's response", async (_, events) => {
    const { proxy, head, upstream } = await openStream();
    upstream.writeHead(200, SSE_HEADERS).write(events);
    const response = await head;
    upstream.destroy();
    await expect(text(response)).rejects.toThrow();
    expect((await waitUntil(() => proxy.log[0])).outcome).toBe("upstream failed");
  });

  test("with no length framing aborts the client's response after a TCP reset", async () => {
    const { head, upstream } = await openStream();
    upstream.socket.write(`HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n${initialEvents}`);
    const response = await head;
    upstream.socket.resetAndDestroy();
    await expect(text(response)).rejects.toThrow();
  });

  test("returns 504 if no headers arrive within PROXY_UPSTREAM_TIMEOUT_MS", async () => {
    const { head, upstream } = await openStream({ PROXY_UPSTREAM_TIMEOUT_MS: "500" });
    const closed = once(upstream, "close");
    expect((await head).statusCode).toBe(504);
    await closed;
  });

  test("is aborted after PROXY_UPSTREAM_TIMEOUT_MS without data", async () => {
    const { head, upstream } = await openStream({ PROXY_UPSTREAM_TIMEOUT_MS: "500" });
    upstream.writeHead(200, SSE_HEADERS).write(initialEvents);
    await expect(text(await head)).rejects.toThrow();
  });

  test("gets backpressure from a stalled client, and loses no bytes", async () => {
    const { head, upstream } = await openStream();
    upstream.writeHead(200, SSE_HEADERS).write(initialEvents);
    const response = await head;
    const block = "x".repeat(2 ** 20);
    let blockCount = 0;
    const waitForDrain = () => once(upstream, "drain", { signal: AbortSignal.timeout(300) }).catch(() => false);
    do upstream.write(block);
    while (++blockCount < 100 && (await waitForDrain()));
    expect(blockCount).toBeLessThan(100);
    upstream.end();
    expect((await text(response)).length).toBe(initialEvents.length + blockCount * block.length);
  });
});

describe("upstream connections", () => {
  test("are reused across streaming and non-streaming requests", async () => {
    const proxy = await startProxy(["glm"]);
    let connectionCount = 0;
    proxy.fakes.glm.server.on("connection", () => connectionCount++);
    for (const stream of [true, false, true]) await proxy.post(buildRequestBody("glm-5.3", { stream }));
    expect(connectionCount).toBe(1);
  });

  test.each([
    ["a reset on a reused socket is retried once", 1, "", 200, 2],
    ["a reset on a new socket returns 502 without a retry", 0, "", 502, 1],
    ["a reused socket that closes after a partial response returns 502 without a retry", 1, "HTTP/1.1 2", 502, 1],
  ])("%s", async (_, warmUpCount, partialResponse, status, attemptCount) => {
    const proxy = await startProxy(["glm"]);
    if (warmUpCount) await proxy.post(buildRequestBody("glm-5.3"));
    interceptNextResponse(proxy.fakes.glm).then(({ socket }) =>
      partialResponse ? socket.end(partialResponse) : socket.resetAndDestroy(),
    );
    expect((await proxy.post(buildRequestBody("glm-5.3"))).status).toBe(status);
    expect(proxy.getForwardedRequests()).toHaveLength(warmUpCount + attemptCount);
  });

  test("a request is retried at most once if every socket is reset", async () => {
    const proxy = await startProxy(["glm"]);
    await Promise.all([1, 2, 3].map(() => proxy.post(buildRequestBody("glm-5.3"))));
    proxy.fakes.glm.intercept = (_, { socket }) => Boolean(socket.resetAndDestroy());
    expect((await proxy.post(buildRequestBody("glm-5.3"))).status).toBe(502);
    expect(proxy.getForwardedRequests()).toHaveLength(5);
  });
});
