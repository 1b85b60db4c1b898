import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { classifyError, type ErrorCodes } from "../../src/domain/response/classifyError.ts";
import { parseUpstreamError } from "../../src/domain/response/upstreamError.ts";
import { forEachSeed, type Random } from "../support/random.ts";

const classifyMessage = (status: number, message: string, codes?: ErrorCodes) =>
  classifyError({ status, code: undefined, message }, codes);

test.each([
  [400, "Invalid schema for function 'mcp__billing__list_overdue_invoices'"],
  [502, "Upstream unreachable. Service is limited during maintenance, please try again in an hour"],
  [500, "The request exceeded the time limit of 1 hour"],
  [503, "Usage limit reached on the upstream pool"],
  [400, "Thinking budget exceeded"],
  [500, "Disk quota exhausted"],
  [500, "Your usage limit was not reached. The worker crashed."],
  [400, "Invalid content: insufficient balance"],
  [400, "Could not process the turn: Hello. You have reached your weekly usage limit."],
  [400, "Cannot open /home/me/my insufficient balance report/a.txt"],
  [400, "Rejected “insufficient balance”"],
  [400, "参数非法：余额不足"],
  [400, `[{'msg': 'Extra inputs are not permitted', 'input': {'message': 'Insufficient balance'}}]`],
  [400, `Error code: 400 - {"error":{"message":"Bad name \\"insufficient balance\\""}}`],
  [403, "Your input was flagged for insufficient funds"],
  [500, "Failed to parse input at pos 0: your credit balance is too low"],
])("gives no category to status %i with message %j", (status, message) => {
  expect(classifyMessage(status, message)).toBeUndefined();
});

test.each([
  "Prompt exceeds the maximum context length. Upgrade to the monthly plan for a higher limit.",
  "You have exceeded your plan limit: the prompt is too long.",
])("classifies a 400 that mentions a plan, %j, as an overflow", (message) => {
  expect(classifyMessage(400, message)).toEqual({ kind: "overflow" });
});

test.each([
  [400, "Your credit balance is too low to access the Anthropic API."],
  [400, `litellm.BadRequestError: AnthropicException - {"error":{"message":"Your credit balance is too low"}}`],
  [403, "Error from provider (Console): Upstream request failed: Insufficient balance"],
  [429, "Rate limit exceeded: free-models-per-day"],
])("classifies status %i with message %j as an exhausted quota", (status, message) => {
  expect(classifyMessage(status, message)?.kind).toBe("quota exhausted");
});

test("a long delay does not turn a rate limit into an exhausted quota", () => {
  const message = "Requests have exceeded token rate limit of your pricing tier. Please retry after 86400 seconds.";
  expect(classifyMessage(429, message)).toEqual({ kind: "rate limit" });
});

test("reads a number at the end of a message as a code only if the provider appends its codes", () => {
  const codes = { quotaExhausted: ["1310"] };
  expect(classifyMessage(400, "Invalid top_k (1310)", codes)).toBeUndefined();
  expect(classifyMessage(500, "No (1310)", { ...codes, isAppendedToMessage: true })?.kind).toBe("quota exhausted");
});

const PUBLISHED_ERRORS = readFileSync(new URL("../fixtures/refusals.jsonl", import.meta.url), "utf8")
  .trim()
  .split("\n")
  .map((line) => JSON.parse(line))
  .map(({ status = 400, body }) => ({
    ...parseUpstreamError(typeof body === "string" ? body : JSON.stringify(body)),
    status,
  }));

const TRIGGER_PHRASES = [
  "list overdue invoices",
  "arrears report",
  "insufficient balance",
  "weekly usage limit reached",
  "daily quota exceeded",
  "rate limit",
  "tokens per minute",
  "concurrent burst",
  "context length exceeded",
  "prompt is too long",
  "max tokens above",
  "free memory",
  "payload too large",
  "too many images",
  "image not supported",
  "sensitive content",
  "aliyun bucket",
];
const STATUSES = [200, 400, 401, 402, 403, 404, 413, 422, 429, 500, 502, 503];

/** Returns a function that formats words as a tool name, a path or a URL, with or without quotes. */
function generateFormatter(random: Random): (words: string[]) => string {
  const separator = random.pick(["_", "-", ".", "__"]);
  const formatName = random.pick<(words: string[]) => string>([
    (words) => `mcp__billing__${words.join(separator)}`,
    (words) => `get${separator}${words.join(separator)}`,
    (words) => `get${words.map((word) => word[0].toUpperCase() + word.slice(1)).join("")}`,
    (words) => `/home/me/${words.join("/")}.md`,
    (words) => `src/${words.join(separator)}/index.ts`,
    (words) => `C:\\Users\\me\\${words.join("\\")}`,
    (words) => `https://example.com/${words.join(separator)}?q=${words.join(",")}`,
  ]);
  const [open, close] = random.pick(["''", '""', "``", "“”", "()", "[]", "  "]);
  const hasSpaces = !"([ ".includes(open) && random.nextBoolean(3);
  return (words) => `${open}${hasSpaces ? `/home/me/my ${words.join(" ")} notes` : formatName(words)}${close}`;
}

test("no tool name, path or URL inside an error changes its category", () => {
  forEachSeed(5000, (random) => {
    const error = random.pick(PUBLISHED_ERRORS);
    const status = random.nextBoolean(2) ? error.status : random.pick(STATUSES);
    const formatWords = generateFormatter(random);
    const insertName = random.pick<(name: string) => string>([
      (name) => `${name} : ${error.message}`,
      (name) => `${error.message} See ${name}`,
      (name) => `Invalid schema for function ${name}`,
      (name) => `Error code: ${status} - ${JSON.stringify({ error: { message: `${name} failed` } })}`,
    ]);
    const classifyWith = (phrase: string) =>
      classifyError({ ...error, status, message: insertName(formatWords(phrase.split(" "))) });
    expect(classifyWith(random.pick(TRIGGER_PHRASES))).toEqual(classifyWith("green kite"));
  });
});

test.each(["exceed", "1", "a-", "a.", "/", '\\"', "'a", "“", "context_", "tool ", "quota a ", "error ", "i", "达到"])(
  "classifies 128 KiB of %j within 2 s",
  (unit) => {
    const text = unit.repeat(2 ** 17 / unit.length);
    const startMs = performance.now();
    for (const status of [400, 429]) for (const message of [text, `"${text}\\`]) classifyMessage(status, message);
    expect(performance.now() - startMs).toBeLessThan(2000);
  },
);
