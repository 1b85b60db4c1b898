// How the real client, through the proxy, recovers from limits on a request and from errors inside a stream.
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { SSE_HEADERS, serializeSse } from "../support/client.ts";
import { countImages, limitBodyBytes, limitImageCount } from "../support/fakes/reports.ts";
import { sendJson } from "../support/fakes/wire.ts";
import { createUserHome, putFile, startProxy } from "../support/harness.ts";
import { startLlamaCpp } from "../support/localServers.ts";
import { runPrompt as runClientPrompt, startClientAndProxy } from "./claude.ts";

const PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const CACHE_FULL_MESSAGE = "Context size has been exceeded.";
const RESPONSE_START_EVENTS = [
  {
    type: "message_start",
    message: { id: "msg_1", role: "assistant", model: "m", content: [], usage: { input_tokens: 9, output_tokens: 0 } },
  },
  { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
  { type: "content_block_delta", index: 0, delta: { type: "text_delta", text: "first try" } },
  { type: "content_block_stop", index: 0 },
];
const serializeFailedStream = (message: string) =>
  serializeSse(...RESPONSE_START_EVENTS, { type: "error", error: { type: "api_error", message } });

async function startSession() {
  const { fakes, runPrompt, project } = await startClientAndProxy(["qwen"]);
  const fake = fakes.qwen;
  // The fake's default model is text-only, and so receives no image.
  const model = "qwen:qwen3.7-plus";
  return {
    fake,
    project,
    runPrompt: async (...args: string[]) => (await runPrompt(model, ...args)).result,
    hasCompacted: () => fake.requests.some(({ body }) => body.includes("detailed summary")),
  };
}

/** Starts a session in which the model has read six images. */
async function startSessionWithImages() {
  const session = await startSession();
  const paths = Array.from({ length: 6 }, (_, index) => join(session.project, `${index}.png`));
  for (const path of paths) putFile(path, Buffer.concat([Buffer.from(PIXEL, "base64"), Buffer.alloc(30_000)]));
  session.fake.behaviour.toolCall = () =>
    paths.length > 0 ? { name: "Read", input: { file_path: paths.pop() } } : undefined;
  await session.runPrompt();
  expect(countImages(session.fake.requests.at(-1).json)).toBe(6);
  return session;
}

test.each([
  ["bytes", (bodyBytes: number) => limitBodyBytes(bodyBytes - 10_000)],
  ["images", () => limitImageCount(4)],
])("after a limit on %s, the client omits some images and keeps the history", async (_, buildLimit) => {
  const { fake, runPrompt, hasCompacted } = await startSessionWithImages();
  fake.behaviour.report = buildLimit(fake.requests.at(-1).body.length);
  expect([await runPrompt("--continue"), hasCompacted()]).toEqual(["answer from qwen", false]);
  expect(countImages(fake.requests.at(-1).json)).toBeGreaterThan(0);
});

test("after a limit on bytes, the client compacts a history that has no images", async () => {
  const { fake, project, runPrompt, hasCompacted } = await startSession();
  putFile(join(project, "notes.txt"), "a line of notes that fills the body\n".repeat(1000));
  await runPrompt();
  fake.behaviour.toolCall = () => undefined;
  await runPrompt("--continue");
  const validateBytes = limitBodyBytes(fake.requests.at(-1).body.length);
  fake.behaviour.report = (...args) => (hasCompacted() ? undefined : validateBytes(...args));
  expect([await runPrompt("--continue"), hasCompacted()]).toEqual(["answer from qwen", true]);
});

test("llama.cpp's error for parallel requests stays a 500, and the same request then succeeds alone", async () => {
  const server = await startLlamaCpp(1024, { endless: { output: "endless" } });
  onTestFinished(server.stop);
  const proxy = await startProxy(["claude"], { PROXY_BACKEND_BOX_URL: server.url });
  const postPrompt = (content: string) =>
    proxy.post({ model: "box:endless", max_tokens: 800, messages: [{ role: "user", content }] });
  const failures = (await Promise.all(["a", "b", "c"].map(postPrompt))).filter(({ status }) => status !== 200);
  expect(failures.length).toBeGreaterThan(0);
  for (const failure of failures)
    expect(failure).toMatchObject({
      status: 500,
      json: { error: { message: `${CACHE_FULL_MESSAGE} (error from box)` } },
    });
  expect((await postPrompt("a")).json.stop_reason).toBe("max_tokens");
});

test("the client retries after a full KV cache and does not compact", async () => {
  const { fake, runPrompt, hasCompacted } = await startSession();
  await runPrompt();
  let failureCount = 0;
  fake.behaviour.report = () => (failureCount++ < 2 ? { status: 500, message: CACHE_FULL_MESSAGE } : undefined);
  expect([await runPrompt("--continue"), hasCompacted()]).toEqual(["answer from qwen", false]);
});

test("the client shows a content filter's error after content, and sends one request", async () => {
  const { fake, runPrompt } = await startSession();
  fake.intercept = (_, response) => {
    response.writeHead(200, SSE_HEADERS).end(serializeFailedStream("output new_sensitive (1027)"));
    return true;
  };
  expect([await runPrompt(), fake.requests.length]).toEqual([expect.stringContaining("new_sensitive (1027)"), 1]);
}, 30_000);

test("the client compacts after an overflow that follows content", async () => {
  const { fake, runPrompt, hasCompacted } = await startSession();
  await runPrompt();
  fake.intercept = (_, response) => {
    fake.intercept = undefined;
    response.writeHead(200, SSE_HEADERS).end(serializeFailedStream("Prompt exceeds max length"));
    return true;
  };
  expect([await runPrompt("--continue"), hasCompacted()]).toEqual(["answer from qwen", true]);
});

test("a quota error after content fails over within two requests", async () => {
  const { cli, env, fakes } = await createUserHome(["glm", "qwen", "claude"], { PROXY_WHEN_SPENT: "glm-5.3" });
  await cli("setup", "--yes");
  fakes.glm.behaviour.toolCall = () => undefined;
  let requestCount = 0;
  fakes.qwen.intercept = ({ method }, response) => {
    if (method !== "POST") return false;
    requestCount++;
    response.writeHead(200, SSE_HEADERS).end(serializeFailedStream("Your weekly quota is exhausted."));
    return true;
  };
  const { result } = await runClientPrompt(env, `qwen:${fakes.qwen.model}`);
  expect(result).toBe("answer from glm");
  expect(requestCount).toBeLessThanOrEqual(2);
}, 40_000);

test("Read's size limit applies when count_tokens returns 0", async () => {
  const { fake, project, runPrompt } = await startSession();
  putFile(join(project, "notes.txt"), `${"word ".repeat(30)}\n`.repeat(1500));
  fake.intercept = ({ url }, response) => {
    if (url.includes("count_tokens")) sendJson(response, { input_tokens: 0 });
    return url.includes("count_tokens");
  };
  expect(await runPrompt()).toBe("answer from qwen");
  expect(fake.requests.some(({ url }) => url.includes("count_tokens"))).toBe(true);
  expect(JSON.stringify(fake.requests.at(-1).json.messages).length).toBeLessThan(150_000);
});
