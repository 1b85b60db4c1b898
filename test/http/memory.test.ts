import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep, setImmediate as waitForImmediate } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { freeChunksIfSent } from "../../src/services/bodyMemory.ts";
import { buildRequestBody, SSE_HEADERS } from "../support/client.ts";
import { startProxy } from "../support/harness.ts";

test("frees a request buffer only after it is sent, and never one that shares its memory", async () => {
  const [exclusiveBuffer, sharedBuffer] = [Buffer.alloc(65_536), Buffer.alloc(65_536).subarray(1)];
  freeChunksIfSent([exclusiveBuffer, sharedBuffer], { socket: { writableLength: 1 } } as any);
  await waitForImmediate();
  expect(exclusiveBuffer.length).toBe(65_536);
  freeChunksIfSent([exclusiveBuffer, sharedBuffer], { socket: { writableLength: 0 } } as any);
  await waitForImmediate();
  expect([exclusiveBuffer.length, sharedBuffer.length]).toEqual([0, 65_535]);
});

test("uploads the complete body if the backend responds before reading it", async () => {
  let receivedBody: Buffer | undefined;
  const server = createServer(async (request, response) => {
    response.writeHead(200, SSE_HEADERS).flushHeaders();
    await sleep(200);
    receivedBody = await buffer(request);
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  const proxy = await startProxy([], { PROXY_BACKEND_CLAUDE_URL: `127.0.0.1:${(server.address() as any).port}` });
  const body = Buffer.from(
    JSON.stringify(buildRequestBody("claude-opus-5", { system: randomBytes(15e6).toString("hex") })),
  );
  await proxy.post(body);
  expect(receivedBody?.equals(body)).toBe(true);
});
