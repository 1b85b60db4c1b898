import { brotliCompressSync, constants, gzipSync, zstdCompressSync } from "node:zlib";
import { expect, test } from "vitest";
import { buildRoutingTable } from "../../src/domain/providers/backends.ts";
import { EventReader } from "../../src/domain/response/events.ts";
import { resolveRoute } from "../../src/domain/routing/route.ts";
import { parseHistoryLine, serializeHistoryLines } from "../../src/domain/usage/history.ts";
import { computeCallCost } from "../../src/domain/usage/prices.ts";
import { TOKEN_FIELDS, UsageAccumulator } from "../../src/domain/usage/tokens.ts";
import { buildRequestBody, SSE_HEADERS, serializeSse } from "../support/client.ts";
import { CORE_PROVIDER_IDS } from "../support/fakes/types.ts";
import { startProxy, stubResponse } from "../support/harness.ts";
import { waitUntil } from "../support/processes.ts";

const [INPUT, OUTPUT, CACHE_READ, CACHE_WRITE] = TOKEN_FIELDS;
const IGNORED_USAGE_EVENTS = [
  {
    type: "content_block_delta",
    delta: { type: "text_delta", text: '\n\ndata: {"type":"message_delta","usage":{"output_tokens":999}}\n\n' },
  },
  {
    type: "content_block_start",
    content_block: { type: "tool_use", id: "a", input: { usage: { [OUTPUT]: 999 } } },
    usage: { [OUTPUT]: 999 },
  },
];
const buildStream = (startUsage, deltaUsage) =>
  serializeSse(
    { type: "message_start", message: { usage: startUsage } },
    ...IGNORED_USAGE_EVENTS,
    ...(deltaUsage ? [{ type: "message_delta", usage: deltaUsage }] : []),
    ...IGNORED_USAGE_EVENTS,
  );

// Each case has a name, the usage in `message_start`, the usage in `message_delta`, and the expected totals.
const USAGE_CASES = [
  [
    "claude",
    { [INPUT]: 5, [CACHE_READ]: 70, [CACHE_WRITE]: 9, [OUTPUT]: 1 },
    { [INPUT]: null, [CACHE_READ]: null, [OUTPUT]: 12 },
    { [INPUT]: 5, [CACHE_READ]: 70, [CACHE_WRITE]: 9, [OUTPUT]: 12 },
  ],
  [
    "glm",
    { [INPUT]: 0, [OUTPUT]: 0 },
    { [INPUT]: 5, [OUTPUT]: 12, [CACHE_READ]: 70 },
    { [INPUT]: 5, [OUTPUT]: 12, [CACHE_READ]: 70 },
  ],
  [
    "deepseek",
    { [INPUT]: 5, [CACHE_READ]: 70 },
    { [INPUT]: 5, [CACHE_READ]: 70, [OUTPUT]: 12 },
    { [INPUT]: 5, [CACHE_READ]: 70, [OUTPUT]: 12 },
  ],
  [
    "qwen",
    { [INPUT]: 84 },
    { [INPUT]: 5, [CACHE_READ]: 70, [CACHE_WRITE]: 9, [OUTPUT]: 12 },
    { [INPUT]: 5, [CACHE_READ]: 70, [CACHE_WRITE]: 9, [OUTPUT]: 12 },
  ],
  [
    "kimi",
    { [INPUT]: 5, [CACHE_READ]: 70, [CACHE_WRITE]: 9, cache_creation: { ephemeral_5m_input_tokens: 9 } },
    { [OUTPUT]: 12 },
    { [INPUT]: 5, [CACHE_READ]: 70, [CACHE_WRITE]: 9, [OUTPUT]: 12 },
  ],
  ["minimax", { [INPUT]: 5, [OUTPUT]: 0 }, undefined, { [INPUT]: 5, [OUTPUT]: 0 }],
  ["openrouter", { [INPUT]: 5 }, { [INPUT]: null, [CACHE_READ]: null, [OUTPUT]: 12 }, { [INPUT]: 5, [OUTPUT]: 12 }],
  ["ollama", { [INPUT]: 25, [OUTPUT]: 0 }, { [INPUT]: 77, [OUTPUT]: 4 }, { [INPUT]: 77, [OUTPUT]: 4 }],
  [
    "llama.cpp",
    { [CACHE_READ]: 0, [INPUT]: 113, [OUTPUT]: 0 },
    { [OUTPUT]: 4 },
    { [CACHE_READ]: 0, [INPUT]: 113, [OUTPUT]: 4 },
  ],
  [
    "zero counts in message_delta",
    { [INPUT]: 5, [CACHE_READ]: 70 },
    { [INPUT]: 0, [CACHE_READ]: 0, [OUTPUT]: 12 },
    { [INPUT]: 5, [CACHE_READ]: 70, [OUTPUT]: 12 },
  ],
  [
    "a full cache hit",
    { [INPUT]: 70 },
    { [INPUT]: -1, [CACHE_READ]: 70, [OUTPUT]: 12 },
    { [INPUT]: 0, [CACHE_READ]: 70, [OUTPUT]: 12 },
  ],
  [
    "a cache hit with zero input tokens",
    { [INPUT]: 75 },
    { [INPUT]: 0, [CACHE_READ]: 70, [OUTPUT]: 12 },
    { [INPUT]: 5, [CACHE_READ]: 70, [OUTPUT]: 12 },
  ],
  [
    "vllm",
    { [INPUT]: 75 },
    { [INPUT]: 5, [CACHE_READ]: 70, [OUTPUT]: 12 },
    { [INPUT]: 5, [CACHE_READ]: 70, [OUTPUT]: 12 },
  ],
];

const pickTokenCounts = (record) =>
  Object.fromEntries(TOKEN_FIELDS.flatMap((name) => (record[name] === undefined ? [] : [[name, record[name]]])));

test.each(USAGE_CASES)(
  "parses usage at every chunk boundary and with every line ending: %s",
  (_, startUsage, deltaUsage, expected) => {
    for (const newline of ["\n", "\r\n", "\r"]) {
      const bytes = Buffer.from(buildStream(startUsage, deltaUsage).replaceAll("\n", newline));
      for (let splitOffset = 0; splitOffset <= bytes.length; splitOffset++) {
        const usageAccumulator = new UsageAccumulator();
        const reader = new EventReader(usageAccumulator);
        for (const chunk of [
          bytes.subarray(0, splitOffset),
          bytes.subarray(splitOffset, splitOffset + 1),
          bytes.subarray(splitOffset + 1),
        ])
          reader.push(chunk);
        expect(usageAccumulator.usage).toEqual(expected);
      }
    }
  },
);

test.each(USAGE_CASES)(
  "logs usage for streamed and buffered responses in every content encoding: %s",
  async (name, startUsage, deltaUsage, expected) => {
    const provider = CORE_PROVIDER_IDS.includes(name) ? name : "lmstudio";
    const proxy = await startProxy([provider]);
    const fake = proxy.fakes[provider];
    const buildMessage = (text) =>
      JSON.stringify({ content: [{ type: "text", text, usage: { [OUTPUT]: 999 } }], usage: expected });
    for (const [body, typeHeaders] of [
      [buildStream(startUsage, deltaUsage), SSE_HEADERS],
      [buildMessage("hi"), {}],
      [buildMessage("x".repeat(2e6)), {}],
    ]) {
      for (const [encoding, encode] of [
        ["identity", Buffer.from],
        ["gzip", gzipSync],
        ["br", (text) => brotliCompressSync(text, { params: { [constants.BROTLI_PARAM_QUALITY]: 1 } })],
        ["zstd", zstdCompressSync],
      ]) {
        stubResponse(fake, 200, encode(body), { ...typeHeaders, "content-encoding": encoding });
        const { bytes } = await proxy.post(buildRequestBody(provider === "lmstudio" ? "lmstudio:m" : fake.model));
        if (provider === "claude") expect(bytes.equals(encode(body))).toBe(true);
        expect(pickTokenCounts(await waitUntil(() => proxy.log.pop()))).toEqual(expected);
      }
    }
  },
);

test("logs no token counts for a stream that is truncated before its usage", async () => {
  const proxy = await startProxy(["glm"]);
  proxy.fakes.glm.intercept = (_, response) => {
    response.writeHead(200, SSE_HEADERS).write(buildStream({ [INPUT]: 0, [OUTPUT]: 0 }), () => response.destroy());
    return true;
  };
  await proxy.post(buildRequestBody("glm-5.4")).catch(() => {});
  const record = await waitUntil(() => proxy.log[0]);
  expect([record.billing, pickTokenCounts(record)]).toEqual(["unknown", {}]);
});

test.each([
  [-1, 100_000, 1],
  [0, 100_000, 1],
  [0, 99_000, 1000],
  [0, 0, 0],
  [7, 99_993, 7],
])(
  "of 100,000 tokens, a final input count of %i with %i cached is relayed as %i",
  async (upstreamInputTokens, cachedTokens, expectedInputTokens) => {
    const proxy = await startProxy(["kimi"]);
    const buildDeltaUsage = (input) => ({ [INPUT]: input, [CACHE_READ]: cachedTokens, [OUTPUT]: 12 });
    stubResponse(
      proxy.fakes.kimi,
      200,
      buildStream({ [INPUT]: 100_000 }, buildDeltaUsage(upstreamInputTokens)),
      SSE_HEADERS,
    );
    const { bytes } = await proxy.post(buildRequestBody(proxy.fakes.kimi.model));
    expect(bytes.toString()).toContain(
      serializeSse({ type: "message_delta", usage: buildDeltaUsage(expectedInputTokens) }),
    );
    const record = await waitUntil(() => proxy.log[0]);
    expect(record[INPUT] + record[CACHE_READ]).toBe(100_000);
  },
);

test("counts compaction and advisor tokens once, under the model that used them", async () => {
  const proxy = await startProxy(["claude"]);
  const iterations = [
    { type: "compaction", [INPUT]: 90_000, [OUTPUT]: 2000 },
    { type: "message", [INPUT]: 5, [OUTPUT]: 12 },
    { type: "advisor_message", model: "claude-fable-5-2", [INPUT]: 1000, [OUTPUT]: 100 },
  ];
  const usage = { [INPUT]: 5, [OUTPUT]: 12, iterations };
  for (const [body, typeHeaders] of [
    [buildStream({ [INPUT]: 5, iterations: iterations.slice(0, 1) }, usage), SSE_HEADERS],
    [JSON.stringify({ content: [], usage }), {}],
  ]) {
    stubResponse(proxy.fakes.claude, 200, body, typeHeaders);
    await proxy.post(buildRequestBody("claude-opus-5-6"));
    const lines = serializeHistoryLines(await waitUntil(() => proxy.log.pop())).split("\n");
    expect(lines.map(parseHistoryLine)).toMatchObject([
      { backend: "claude", model: "claude-opus-5-6", [INPUT]: 90_005, [OUTPUT]: 2012 },
      { backend: "claude", model: "claude-fable-5-2", [INPUT]: 1000, [OUTPUT]: 100 },
    ]);
  }
});

const MILLION_TOKEN_USAGE = { [INPUT]: 1e6, [OUTPUT]: 1e6, [CACHE_READ]: 1e6 };
test.each([
  ["deepseek-flash", MILLION_TOKEN_USAGE, "2027-01-04T07:00Z", { billing: "estimated", cost_usd: 1.506 }],
  ["deepseek-flash", MILLION_TOKEN_USAGE, "2027-01-04T05:00Z", { billing: "estimated", cost_usd: 0.753 }],
  ["deepseek-flash", MILLION_TOKEN_USAGE, "2027-01-03T07:00Z", { billing: "estimated", cost_usd: 0.753 }],
  ["kimi-k3.1-pro", { [CACHE_WRITE]: 3e6, oneHourCacheWriteTokens: 1e6 }, 0, { billing: "estimated", cost_usd: 8 }],
  ["z-ai/glm-5.3", { ...MILLION_TOKEN_USAGE, cost: 0.5 }, 0, { billing: "charged", cost_usd: 0.5 }],
  ["kimi-k3.2-flash", MILLION_TOKEN_USAGE, 0, { billing: "estimated", cost_usd: 1.506 }],
  ["kimi-k3.1-pro-highspeed", MILLION_TOKEN_USAGE, 0, { billing: "estimated", cost_usd: 24.2 }],
  // The prompt exceeds 512K tokens, which doubles the price.
  ["MiniMax-M3", MILLION_TOKEN_USAGE, 0, { billing: "estimated", cost_usd: 3.12 }],
  ["z-ai/glm-5.4", MILLION_TOKEN_USAGE, 0, { billing: "estimated", cost_usd: 6.06 }],
  ["kimi-k9", MILLION_TOKEN_USAGE, 0, { billing: "unpriced" }],
  ["glm-5.3", MILLION_TOKEN_USAGE, 0, { billing: "unknown" }],
  ["claude-opus-5", MILLION_TOKEN_USAGE, 0, { billing: "plan" }],
  ["lmstudio:glm-5.3", MILLION_TOKEN_USAGE, 0, { billing: "local" }],
])("%s with %j at %s costs %j", (model, usage, time, expectedCost) => {
  const keys = {
    DEEPSEEK_API_KEY: "k",
    MOONSHOT_API_KEY: "k",
    OPENROUTER_API_KEY: "k",
    GLM_API_KEY: "k",
    MINIMAX_API_KEY: "k",
    LMSTUDIO_BASE_URL: "localhost:1",
  };
  expect(
    computeCallCost(
      resolveRoute(buildRoutingTable(keys, { port: 0, defaultBackend: "claude" }), model),
      usage,
      "login",
      new Date(time),
    ),
  ).toEqual(expectedCost);
});

test.each([
  ["claude-opus-5-6", { ...MILLION_TOKEN_USAGE, [CACHE_WRITE]: 1e6 }, 29.2],
  ["claude-haiku-4-5-20251001", MILLION_TOKEN_USAGE, 6.1],
  ["claude-haiku-5-5", { [INPUT]: 100_000 }, 0.01],
  ["claude-haiku-5-5", { [INPUT]: 100_000, [CACHE_READ]: 100_000 }, 0.055],
])("%s with an API key and the usage %j costs $%d", async (model, usage, cost_usd) => {
  const proxy = await startProxy(["claude"]);
  stubResponse(proxy.fakes.claude, 200, buildStream(usage), SSE_HEADERS);
  await proxy.post(buildRequestBody(model), { headers: { "x-api-key": "sk-ant-dummy" } });
  expect(await waitUntil(() => proxy.log[0])).toMatchObject({ billing: "estimated", cost_usd });
});
