import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { setTimeout as sleep, setImmediate as waitForImmediate } from "node:timers/promises";
import { gunzipSync } from "node:zlib";
import * as Effect from "effect/Effect";
import { expect, onTestFinished, test } from "vitest";
import { startMeasuredProcess } from "../../scripts/lib/measuredProcess.ts";
import { sumByteLengths } from "../../src/domain/json/chunks.ts";
import { gzipRequest } from "../../src/layers/upstream/compression.ts";
import { buildRequestBody, sendRequest, startRequest } from "../support/client.ts";
import { createSandbox, interceptNextResponse, startProxy } from "../support/harness.ts";
import { getBundlePath } from "../support/processes.ts";
import { withKnownSecret } from "../support/sandbox.ts";

const buildBody = (byteCount: number) =>
  Buffer.from(
    JSON.stringify(buildRequestBody("claude-opus-5", { system: randomBytes(byteCount * 0.75).toString("base64") })),
  );

test("aborted uploads of 24 MB do not accumulate in memory, and their compression stops", async () => {
  const { env, url } = await createSandbox(["claude"], { PROXY_COMPRESS: "claude" });
  const { child, getMetrics } = await startMeasuredProcess([getBundlePath("cc-proxy"), "serve"], withKnownSecret(env));
  onTestFinished(() => void child.kill("SIGKILL"));
  const body = buildBody(24e6);
  for (let uploadCount = 0; uploadCount < 16; uploadCount++) {
    const { call } = startRequest(url, { body });
    await once(call, "finish");
    await sleep(60);
    call.destroy();
  }
  await sleep(300);
  const { cpuMs, peakBytes } = await getMetrics();
  await sleep(300);
  expect(peakBytes).toBeLessThan(350e6);
  expect((await getMetrics()).cpuMs - cpuMs).toBeLessThan(100);
}, 60_000);

test("sends a body uncompressed while the memory budget has no room for its copy", async () => {
  const { post, fakes, url } = await startProxy(["claude"], {
    PROXY_COMPRESS: "claude",
    PROXY_MAX_HELD_BYTES: "7000000",
  });
  const body = buildBody(2e6);
  const nextResponse = interceptNextResponse(fakes.claude);
  const firstRequest = sendRequest(url, { body });
  const firstResponse = await nextResponse;
  expect((await post(body)).status).toBe(200);
  firstResponse.end();
  await firstRequest;
  await post(body);
  expect(fakes.claude.requests.map(({ headers }) => headers["content-encoding"])).toEqual(["gzip", undefined, "gzip"]);
  expect(fakes.claude.requests.every((request) => request.body.equals(body) && request.headers["content-length"])).toBe(
    true,
  );
});

test.each([[[5]], [[2 ** 20]], [[1, 0, 2 ** 20, 2 ** 21 + 7, 300]]])(
  "gzipRequest compresses chunks of %j bytes, and frees the result when its scope closes",
  async (lengths) => {
    const body = lengths.map((length) => randomBytes(length));
    const request = { origin: new URL("http://127.0.0.1"), method: "POST", path: "/", headers: [], body };
    const { output, decodedBody } = await gzipRequest(request).pipe(
      Effect.map(({ body: output }) => ({ output, decodedBody: gunzipSync(Buffer.concat(output)) })),
      Effect.scoped,
      Effect.runPromise,
    );
    await waitForImmediate();
    expect([decodedBody.equals(Buffer.concat(body)), sumByteLengths(output)]).toEqual([true, 0]);
  },
);
