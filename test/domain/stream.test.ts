import { expect, test } from "vitest";
import { MAX_EVENT_BYTES } from "../../src/domain/response/events.ts";
import { parseSseEvents, serializeSse } from "../support/client.ts";
import { forEachSeed, Random } from "../support/random.ts";
import { checkStream, createStreamReader, generateStream, relayChunks } from "../support/streamProperties.ts";

const messageStartEvent = serializeSse({ type: "message_start", message: { model: "sent" } });

test("rewrites only the model id and an empty context overflow response, for any chunking and line ending", () => {
  forEachSeed(1000, (random) => {
    const { text, overflows } = generateStream(new Random(random.nextInt(1e9)), "sent");
    const output = relayChunks(random.splitIntoChunks(Buffer.from(text)), "asked").bytes.toString();
    const expectedText = text.replace('"sent"', '"asked"');
    if (!overflows) return expect(output).toBe(expectedText);
    const expectedPrefix = expectedText.slice(0, expectedText.indexOf("event: message_delta"));
    expect(output.slice(0, expectedPrefix.length)).toBe(expectedPrefix);
    expect(output.slice(expectedPrefix.length)).toMatch(/^event: error\ndata: .*"prompt is too long .*\n\n$/);
  });
});

test("produces the same output for a mutated stream in any chunking", () => {
  forEachSeed(2000, (random) => checkStream(random, random.mutate(Buffer.from(generateStream(random, "sent").text))));
});

test("emits an event when its last byte arrives, and a comment immediately", () => {
  const reader = createStreamReader();
  const pushText = (text) => reader.push(Buffer.from(text)).toString();
  expect(pushText(": keep") + pushText("-alive\n")).toBe(": keep-alive\n");
  expect(pushText(messageStartEvent.slice(0, -1))).toBe("");
  expect(pushText("\nevent: pi")).toBe(messageStartEvent);
  expect(pushText("ng\r\ndata: {}\r\n\r")).toBe("event: ping\r\ndata: {}\r\n\r");
});

test("passes an oversized event through unbuffered, and parses the next event", () => {
  const reader = createStreamReader("asked");
  const oversizedEvent = Buffer.from(`data: ${"x".repeat(MAX_EVENT_BYTES)}`);
  expect(reader.push(oversizedEvent).equals(oversizedEvent)).toBe(true);
  expect(reader.push(Buffer.from(`x\n\n${messageStartEvent}`)).toString()).toBe(
    `x\n\n${messageStartEvent.replace("sent", "asked")}`,
  );
});

test("rewrites a provider's context overflow error event, and adds the provider's name to other error events", () => {
  const buildErrorStream = (message) => messageStartEvent + serializeSse({ type: "error", error: { message } });
  const rewrittenStream = relayChunks([Buffer.from(buildErrorStream("Prompt exceeds max length"))]).bytes.toString();
  expect(parseSseEvents(rewrittenStream)[1].error.message).toBe("prompt is too long (Prompt exceeds max length)");
  expect(relayChunks([Buffer.from(buildErrorStream("busy"))]).bytes.toString()).toBe(
    buildErrorStream("busy (error from GLM)"),
  );
});
