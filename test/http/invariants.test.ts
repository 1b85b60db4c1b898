import { once } from "node:events";
import { connect } from "node:net";
import * as Layer from "effect/Layer";
import { describe, expect, test } from "vitest";
import { qwen } from "../../src/domain/providers/builtIn/qwen.ts";
import { Sanitizer } from "../../src/services/Sanitizer.ts";
import {
  buildRequestBody,
  LOGIN_TOKEN,
  SSE_HEADERS,
  sendRawRequest,
  serializeSse,
  startRequest,
} from "../support/client.ts";
import { CORE_PROVIDER_IDS } from "../support/fakes/index.ts";
import {
  createSandbox,
  interceptNextResponse,
  serveBundle,
  startFakes,
  startProxy,
  stubResponse,
} from "../support/harness.ts";
import { runCli, waitUntil } from "../support/processes.ts";

describe("invariant: transparent pipe", () => {
  test.each(["/v1/messages?beta=true&x=%20&x=2", "/a/../b//c/%zz;d", "//other.example/v1/messages"])(
    "forwards the request target %s unchanged",
    async (path) => {
      const proxy = await startProxy(["glm"]);
      await proxy.post(buildRequestBody("glm-5.3"), { method: "PUT", path });
      expect(proxy.fakes.glm.requests).toMatchObject([{ method: "PUT", url: `/api/anthropic${path}` }]);
    },
  );

  test("preserves every byte of an edited body that no rule matches", async () => {
    const proxy = await startProxy(["glm"]);
    const buildBody = (model, thinking) =>
      `{ "z":12345678901234567890,\n"model" : "${model}","t":1.0,"messages":[{"role":"assistant","content":[${thinking}{"text":"\\u00e9","type":"text"}]}]} `;
    await proxy.post(buildBody("glm:glm-5.3[1m]", `{"type":"thinking","signature":"${"E".repeat(200)}"}, `));
    expect(proxy.fakes.glm.requests[0].body.toString()).toBe(buildBody("glm-5.3", ""));
  });

  test("relays Claude's response unchanged, including repeated headers", async () => {
    const proxy = await startProxy(["claude"]);
    const headers = { "set-cookie": ["a=1", "b=2"], connection: "x-hop", "x-hop": "1", "x-request-id": "theirs" };
    stubResponse(proxy.fakes.claude, 401, '{"error": "Prompt exceeds max length"}', headers);
    const response = await proxy.post(buildRequestBody("claude-opus-5[1m]"), { headers: { "x-request-id": "mine" } });
    expect([response.status, response.text]).toEqual([401, '{"error": "Prompt exceeds max length"}']);
    expect(response.headers).toMatchObject({ "set-cookie": ["a=1", "b=2"], "x-request-id": "mine" });
    expect(response.headers["x-hop"]).toBeUndefined();
  });
});

test("invariant: stateless. A request is forwarded unchanged after 20 upstream errors", async () => {
  const proxy = await startProxy(["glm"]);
  stubResponse(proxy.fakes.glm, 529, {});
  for (let count = 0; count < 20; count++) expect((await proxy.post(buildRequestBody("glm-5.3"))).status).toBe(529);
  proxy.fakes.glm.intercept = undefined;
  expect((await proxy.post(buildRequestBody("glm-5.3"))).status).toBe(200);
  expect(new Set(proxy.getForwardedRequests().map(({ headers, body }) => JSON.stringify(headers) + body)).size).toBe(1);
  expect(proxy.getForwardedRequests()).toHaveLength(21);
});

describe("invariant: credential isolation", () => {
  test("sends the client's secrets only to Claude, each API key only to its backend, and logs neither", async () => {
    const proxy = await startProxy(CORE_PROVIDER_IDS);
    const headers = { "x-api-key": "client-key", cookie: "client-cookie", "x-company": "client-custom" };
    const secrets = [LOGIN_TOKEN, ...Object.values(headers), "client-account"];
    const keys = proxy.list.filter(({ providerId }) => providerId !== "claude").map(({ key }) => key);
    for (const { providerId: provider, model, key, requests } of proxy.list) {
      const body = buildRequestBody(`${provider}:${model}`, { metadata: { user_id: "client-account" } });
      expect((await proxy.post(body, { headers, path: "/v1/messages?key=in-query" })).status).toBe(200);
      const forwardedText = JSON.stringify(requests[0].headers) + requests[0].body;
      expect([...secrets, ...keys].filter((secret) => forwardedText.includes(secret))).toEqual(
        provider === "claude" ? secrets : [key],
      );
    }
    await waitUntil(() => proxy.log.length === CORE_PROVIDER_IDS.length);
    for (const secret of [...secrets, ...keys, "hello", "in-query"])
      expect(JSON.stringify(proxy.log)).not.toContain(secret);
  });

  test.each([401, 400])("redacts the API key in a provider's %i response", async (status) => {
    const proxy = await startProxy(["glm"]);
    stubResponse(proxy.fakes.glm, status, { error: { message: `Bad key ${proxy.fakes.glm.key}` } });
    expect((await proxy.post(buildRequestBody("glm-5.3"))).json.error.message).toMatch(
      status === 401 ? /Bad key \[redacted\]$/ : /^Bad key \[redacted\] \(error from GLM\)$/,
    );
  });

  test("does not forward a backend's API key to Claude when the client sends it as a credential", async () => {
    const proxy = await startProxy(["claude", "glm"]);
    const { claude, glm } = proxy.fakes;
    await proxy.post(buildRequestBody("claude-opus-5"), {
      headers: { authorization: `Bearer ${glm.key}`, "x-api-key": glm.key },
    });
    expect(JSON.stringify(claude.requests[0].headers)).not.toContain(glm.key);
  });

  test("forwards a backend's API key to Claude if both use the same gateway", async () => {
    const { claude } = (await startFakes(["claude"])).fakes;
    const gatewayEnv = { PROXY_BACKEND_CLAUDE_URL: claude.origin, PROXY_BACKEND_GLM_URL: claude.origin };
    const proxy = await startProxy([], { ...gatewayEnv, GLM_API_KEY: "dummy-gateway-key" });
    await proxy.post(buildRequestBody("claude-opus-5"), { headers: { "x-api-key": "dummy-gateway-key" } });
    expect(claude.requests[0].headers["x-api-key"]).toBe("dummy-gateway-key");
  });
});

test("invariant: claude-haiku-* routes to Claude regardless of DEFAULT_BACKEND, unless a selector names another backend", async () => {
  const proxy = await startProxy(["claude", "glm"], { DEFAULT_BACKEND: "glm" });
  await proxy.post(buildRequestBody("claude-haiku-4-5[1m]"));
  expect(proxy.fakes.claude.requests[0].json.model).toBe("claude-haiku-4-5");
  expect(proxy.fakes.glm.requests).toEqual([]);
  await proxy.post(buildRequestBody("glm:claude-haiku-4-5"));
  expect(proxy.fakes.glm.requests[0].json.model).toBe("claude-haiku-4-5");
  expect(proxy.fakes.claude.requests).toHaveLength(1);
});

describe("invariant: Anthropic Messages only", () => {
  test("the media tunnel forwards request and response bytes without translation", async () => {
    const proxy = await startProxy(["qwen"]);
    stubResponse(proxy.fakes.qwen, 401, '{"model":"x"}');
    const body = '{"model":"qwen:wan2.7-image[1m]","model":"twice","metadata":{"user_id":"u"}}';
    const response = await proxy.post(body, { path: qwen.mediaPath, headers: { "x-dashscope-sse": "enable" } });
    expect([response.status, response.text]).toEqual([401, '{"model":"x"}']);
    const [request] = proxy.getForwardedRequests();
    expect([request.url, request.body.toString()]).toEqual([qwen.mediaPath, body]);
    expect(request.headers).toMatchObject({ authorization: "Bearer dummy-qwen-key", "x-dashscope-sse": "enable" });
  });

  test("the media tunnel rejects a GET, and a POST if its backend is not configured", async () => {
    const proxy = await startProxy(["claude"]);
    expect((await proxy.get(qwen.mediaPath)).status).toBe(405);
    expect((await proxy.post("{}", { path: qwen.mediaPath })).json.error.message).toContain("DASHSCOPE_API_KEY");
    expect(proxy.getForwardedRequests()).toEqual([]);
  });
});

describe.each(["claude", "glm"])("invariant: a client disconnect aborts the upstream request to %s", (provider) => {
  test.each([
    ["before the response headers", undefined],
    ["before the first content block", serializeSse({ type: "message_start" })],
    ["after the first content block", serializeSse({ type: "message_start" }, { type: "content_block_start" })],
  ])("%s", async (_, events) => {
    const proxy = await startProxy([provider]);
    const upstreamPromise = interceptNextResponse(proxy.fakes[provider]);
    const { call, head } = startRequest(proxy.url, { body: buildRequestBody(proxy.fakes[provider].model) });
    const response = await upstreamPromise;
    if (events) {
      response.writeHead(200, SSE_HEADERS).write(events);
      await once(await head, "data");
    }
    call.destroy();
    await once(response, "close");
    expect(await waitUntil(() => proxy.log[0])).toMatchObject({ outcome: "client left", backend: provider });
    expect(proxy.getForwardedRequests()).toHaveLength(1);
  });
});

describe("invariant: loopback by default", () => {
  test("`serve` binds only 127.0.0.1", async () => {
    const { env, port } = await createSandbox([]);
    expect((await serveBundle(env)).output.stdout).toBe(`cc-proxy listening on http://127.0.0.1:${port}\n`);
    // On macOS, a connection to 127.0.0.2 hangs and is not refused, so it needs a timeout.
    const socket = connect({ port, host: "127.0.0.2", signal: AbortSignal.timeout(1000) });
    await expect(once(socket, "connect")).rejects.toThrow();
  });

  test.each(["0.0.0.0", "::", "127.0.0.1.example"])("`serve` exits 1 with PROXY_HOST=%s and no token", async (host) => {
    const { env } = await createSandbox([], { PROXY_HOST: host });
    expect(await runCli(["serve"], env)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("PROXY_AUTH_TOKEN"),
    });
  });
});

describe("invariant: one bad request never terminates the process", () => {
  test("the bundle keeps serving after malformed requests and malformed upstream responses", async () => {
    const { env, url, port, fakes } = await createSandbox(["glm"]);
    const { child, output } = await serveBundle(env);
    const requestHead = `POST ${new URL(url).pathname}/v1/messages HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n`;
    for (const bytes of [
      "\x00\xff",
      `${requestHead}transfer-encoding: chunked\r\n\r\nzz\r\n`,
      `${requestHead}x: ${"y".repeat(20_000)}\r\n\r\n`,
    ]) {
      expect(await sendRawRequest(url, bytes)).toMatch(/^HTTP\/1.1 4/);
    }
    const uploadSocket = connect(port, "127.0.0.1");
    uploadSocket.write(`${requestHead}content-length: 999\r\n\r\n{"model":`, () => uploadSocket.resetAndDestroy());

    for (const bytes of [
      "junk",
      "HTTP/1.1 099 Odd\r\n\r\n",
      "HTTP/1.1 101 Up\r\nconnection: upgrade\r\nupgrade: x\r\n\r\n",
    ]) {
      fakes.glm.intercept = (_, response) => Boolean(response.socket.end(bytes));
      expect((await startRequest(url, { body: buildRequestBody("glm-5.3") }).head).statusCode).toBeGreaterThanOrEqual(
        500,
      );
    }
    fakes.glm.intercept = undefined;
    expect((await startRequest(url, { body: buildRequestBody("glm-5.3") }).head).statusCode).toBe(200);
    expect(child.exitCode, output.stderr).toBe(null);
  });

  test("a defect returns 500, and its message is in neither the response nor the log", async () => {
    const throwingSanitizer = Layer.succeed(Sanitizer, {
      editRequest: () => {
        throw new Error("secret prompt");
      },
    });
    const proxy = await startProxy(["glm"], {}, throwingSanitizer);
    const response = await proxy.post(buildRequestBody("glm-5.3"));
    expect([response.status, response.json.error.type]).toEqual([500, "api_error"]);
    expect(response.text + JSON.stringify(await waitUntil(() => proxy.log[0]))).not.toContain("secret");
    expect((await proxy.get("/_ping")).status).toBe(200);
  });
});

describe("invariant: a prompt is sent only to the backend that the user selected", () => {
  test.each([
    ["lmstudio:openai/gpt-oss-20b", "LMSTUDIO_BASE_URL"],
    ["glm-5.3", "GLM_API_KEY"],
    ["lm-studio:x", "PROXY_BACKEND_LM_STUDIO_URL"],
    ["olama:meta/llama", "PROXY_BACKEND_OLAMA_URL"],
  ])("returns 403 for %s and names %s", async (model, variable) => {
    const proxy = await startProxy(["claude", "openrouter"]);
    const response = await proxy.post(buildRequestBody(model));
    expect([response.status, response.headers["x-should-retry"]]).toEqual([403, "false"]);
    expect(response.json).toEqual({
      type: "error",
      error: { type: "permission_error", message: expect.stringMatching(new RegExp(`^cc-proxy: .*${variable}`)) },
      request_id: response.headers["x-request-id"],
    });
    expect(proxy.getForwardedRequests()).toEqual([]);
  });

  test("returns 502 for an unreachable backend and tries no other backend", async () => {
    const proxy = await startProxy(["claude", "qwen"], { GLM_API_KEY: "dummy" });
    const response = await proxy.post(buildRequestBody("glm-5.2"));
    expect([response.status, response.json.error.message]).toEqual([502, expect.stringContaining("ECONNREFUSED")]);
    expect(proxy.getForwardedRequests()).toEqual([]);
  });
});
