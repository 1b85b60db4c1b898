import { setTimeout as sleep } from "node:timers/promises";
import { computeQuantile } from "../../src/domain/models/speed.ts";
import { Random } from "../../test/support/random.ts";
import { type BodyOptions, generateCjkText, generateQuotedText, generateRequestBody } from "./bodies.ts";
import {
  computeMedian,
  formatMaxRatio,
  formatMegabytes,
  formatMinRatio,
  formatNumber,
  formatTarget,
  printHeading,
  printRow,
} from "./report.ts";
import {
  type BenchServer,
  benchBackend,
  PROXY_NAMES,
  type ProxyName,
  startBenchProxy,
  timeRequest,
  withProxies,
} from "./servers.ts";

type Servers = Record<ProxyName, BenchServer>;
type Case = readonly [label: string, shape: BodyOptions, path?: string];

const STREAMED_PATH = "/v1/messages?events=0";
const MB = 1_000_000;
const CLAUDE_MODEL = "claude-opus-5";
const WARM_UP_ROUNDS = 3000;
/** The targets for `parse ÷ cc-proxy`. */
const MIN_RATIO_BY_SIZE = new Map([
  [50_000, 0.75],
  [250_000, 2],
  [MB, 3.3],
  [4 * MB, 4],
]);

/** Each round times the backend and each proxy in shuffled order, so that drift affects them equally. */
const measureInterleaved = async (servers: Servers, path: string, body: Buffer, rounds: number) => {
  const series = [benchBackend, ...PROXY_NAMES.map((name) => servers[name])].map((server) => ({
    server,
    times: [] as number[],
  }));
  const random = new Random(rounds);
  const before = await Promise.all(series.map(({ server }) => server.getMetrics()));
  for (let round = 0; round < rounds; round++) {
    const pending = [...series];
    while (pending.length > 0) {
      const [target] = pending.splice(random.nextInt(pending.length), 1);
      target.times.push(await timeRequest(target.server.port, path, body));
    }
  }
  const after = await Promise.all(series.map(({ server }) => server.getMetrics()));
  const direct = computeMedian(series[0].times);
  const [, pipe, parse, proxy] = series.map(({ times }, index) => ({
    added: computeMedian(times) - direct,
    p99: (computeQuantile(times, 0.99) ?? 0) - direct,
    cpu: (after[index].cpuMs - before[index].cpuMs) / rounds,
    peak: after[index].peakBytes,
  }));
  return { pipe, parse, proxy };
};

const measureBody = async (servers: Servers, options: BodyOptions, path = STREAMED_PATH) => {
  const body = generateRequestBody(options);
  const rounds = Math.max(20, Math.min(2000, Math.round((300 * MB) / body.length)));
  await measureInterleaved(servers, path, body, rounds / 4);
  return measureInterleaved(servers, path, body, rounds);
};

const printComparison = (
  title: string,
  cases: ReadonlyArray<Case>,
  getTarget?: (options: BodyOptions) => number | undefined,
) =>
  withProxies(async (servers) => {
    const columns = ["pipe", "parse", "cc-proxy", "parse ÷ cc-proxy", "p99: parse / cc-proxy", "CPU: parse / cc-proxy"];
    printHeading(`${title} (added ms)`, "Request", ...columns);
    await measureInterleaved(
      servers,
      STREAMED_PATH,
      generateRequestBody({ model: cases[0][1].model, bytes: 50_000 }),
      WARM_UP_ROUNDS,
    );
    for (const [label, options, path] of cases) {
      const { pipe, parse, proxy } = await measureBody(servers, options, path);
      const formatPair = (key: "p99" | "cpu") => `${formatNumber(parse[key])} / ${formatNumber(proxy[key])}`;
      const added = [pipe, parse, proxy].map((contender) => formatNumber(contender.added));
      const [ratio, target] = [parse.added / proxy.added, getTarget?.(options)];
      printRow(
        label,
        ...added,
        target ? formatMinRatio(ratio, target) : `${formatNumber(ratio)}×`,
        formatPair("p99"),
        formatPair("cpu"),
      );
    }
    const [pipe, parse, proxy] = await Promise.all(
      PROXY_NAMES.map(async (name) => (await servers[name].getMetrics()).peakBytes),
    );
    printRow("Peak memory", ...[pipe, parse, proxy].map(formatMegabytes), "", "", "");
  });

export const benchmarkSizes = () =>
  printComparison(
    "By size, on the Claude route",
    [
      ["50 kB, thinking removed", { model: CLAUDE_MODEL, bytes: 50_000 }],
      ["250 kB, thinking removed", { model: CLAUDE_MODEL, bytes: 250_000 }],
      ["1 MB, thinking removed", { model: CLAUDE_MODEL, bytes: MB }],
      ["1 MB, no thinking", { model: CLAUDE_MODEL, bytes: MB, thinking: false }],
      ["4 MB, thinking removed", { model: CLAUDE_MODEL, bytes: 4 * MB }],
    ],
    ({ bytes, thinking }) => (thinking === false ? undefined : MIN_RATIO_BY_SIZE.get(bytes)),
  );

export const benchmarkRoutes = () =>
  printComparison("By route", [
    ...Object.entries({ GLM: "glm-5.3", DeepSeek: "deepseek-v4-pro", Local: "lmstudio:m" }).flatMap(
      ([name, model]): Case[] => [
        [`${name}, 50 kB`, { model, bytes: 50_000 }],
        [`${name}, 1 MB`, { model, bytes: MB }],
        [`${name}, 4 MB`, { model, bytes: 4 * MB }],
      ],
    ),
    ["Claude, 1 MB, not streamed", { model: CLAUDE_MODEL, bytes: MB }, "/v1/messages"],
    ["GLM, 1 MB, not streamed", { model: "glm-5.3", bytes: MB }, "/v1/messages"],
    ["GLM, 1 MB, count_tokens", { model: "glm-5.3", bytes: MB }, "/v1/messages/count_tokens"],
  ]);

export const benchmarkShapes = () => {
  const model = "deepseek-v4-pro";
  const unusualBodies: Array<[string, BodyOptions]> = [
    ["1 MB of quotes and backslashes", { model, bytes: MB, text: generateQuotedText }],
    ["1 MB of CJK text", { model, bytes: MB, text: generateCjkText }],
    ["4 MB of base64 images", { model, bytes: 4 * MB, images: true }],
    ["10,000 tiny blocks", { model, bytes: 0, tinyBlocks: 10_000 }],
    ["300 tool schemas", { model, bytes: 700_000, tools: 300 }],
    ["30 MB of source text", { model, bytes: 30 * MB }],
  ];
  // Without thinking, `parse` need not re-encode, which is its best case.
  const cases = unusualBodies.flatMap(([label, options]): Case[] => [
    [label, options],
    [`${label}, no thinking`, { ...options, thinking: false }],
  ]);
  return printComparison("By shape, on the DeepSeek route, which has the most rules", cases);
};

export const benchmarkGrowth = async () => {
  printHeading("Ten times the input", "Input", "Added ms", "Time", "Peak memory");
  const pairs: Array<[string, (factor: number) => BodyOptions]> = [
    ["3 MB to 30 MB", (factor) => ({ model: CLAUDE_MODEL, bytes: factor * 3 * MB })],
    ["10,000 to 100,000 blocks", (factor) => ({ model: CLAUDE_MODEL, bytes: 0, tinyBlocks: factor * 10_000 })],
  ];
  for (const [label, options] of pairs) {
    const [small, large] = await withProxies(async (servers) => [
      (await measureBody(servers, options(1))).proxy,
      (await measureBody(servers, options(10))).proxy,
    ]);
    const added = `${formatNumber(small.added)} to ${formatNumber(large.added)}`;
    printRow(label, added, formatMaxRatio(large.added / small.added, 15), formatMaxRatio(large.peak / small.peak, 15));
  }
};

export const benchmarkIdleMemory = async () => {
  printHeading("Resident memory after 30,000 requests of 20 kB to 1 MB", "Peak", "Ten seconds later");
  const server = await startBenchProxy("cc-proxy");
  const bodies = [CLAUDE_MODEL, "glm-5.3"].flatMap((model) =>
    [20_000, 50_000, 100_000, 250_000, MB].map((bytes) => generateRequestBody({ model, bytes })),
  );
  let sentCount = 0;
  const runClient = async () => {
    while (sentCount < 30_000)
      await timeRequest(server.port, "/v1/messages?events=20", bodies[sentCount++ % bodies.length]);
  };
  await Promise.all(Array.from({ length: 8 }, runClient));
  await sleep(10_000);
  const { peakBytes, residentBytes } = await server.getMetrics();
  server.child.kill("SIGKILL");
  printRow(
    formatMegabytes(peakBytes),
    `${formatMegabytes(residentBytes)} ${formatTarget("≤ 150", residentBytes <= 150 * 2 ** 20)}`,
  );
};
