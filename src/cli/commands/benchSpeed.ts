import * as Console from "effect/Console";
import * as Argument from "effect/cli/Argument";
import * as Command from "effect/cli/Command";
import * as Effect from "effect/Effect";
import * as Result from "effect/Result";
import { splitList } from "../../domain/config.ts";
import { isFailure } from "../../domain/failure.ts";
import { TOKEN_HEADER } from "../../domain/headers.ts";
import { asString, getField, parseJson } from "../../domain/json/accessors.ts";
import { formatSpeedReport, type SpeedRow } from "../../domain/models/speed.ts";
import { isAnthropic, isCustomProvider, resolveTier, TIER } from "../../domain/providers/provider.ts";
import { parseUpstreamError } from "../../domain/response/upstreamError.ts";
import { type RoutingTable, resolveRoute } from "../../domain/routing/route.ts";
import type { ProxyStatus } from "../../domain/status.ts";
import { escapeControlCharacters, quoteText, truncateText } from "../../domain/text.ts";
import { fetchText } from "../../layers/upstream/fetchJson.ts";
import { BackendTable, CurrentConfig } from "../../services/ConfigStore.ts";
import { Daemon } from "../../services/Daemon.ts";
import { isSuccessStatus } from "../../services/Upstream.ts";
import { UserFiles } from "../../services/UserFiles.ts";
import { makeBooleanFlag } from "../flags.ts";
import { CommandError, getProxyEndpoint, getUserPaths, withBackends } from "../runtime.ts";
import { fetchPickerModels } from "../setup/pickerModels.ts";

const RESPONSE_TIMEOUT_MS = 120_000;

const getSkipReason = (table: RoutingTable, id: string): string | undefined => {
  const routeResult = resolveRoute(table, id);
  if (isFailure(routeResult)) return routeResult.message;
  return isAnthropic(routeResult.backend.provider)
    ? `Model ${quoteText(id)} routes to Claude, which requires Claude Code's login.`
    : undefined;
};

/**
 * Returns whether `id` routes to a reseller or a gateway. Their prices are unbounded, so such a model is benchmarked
 * only on request.
 */
const isResold = (table: RoutingTable, id: string): boolean => {
  const routeResult = resolveRoute(table, id);
  if (isFailure(routeResult)) return false;
  const tier = resolveTier(routeResult.backend, routeResult.model ?? id);
  return tier === TIER.reseller || (tier === TIER.metered && isCustomProvider(routeResult.backend.provider));
};

const listDefaultModelIds = Effect.gen(function* () {
  const table = yield* BackendTable;
  const pickerIds = (yield* fetchPickerModels).models.map(({ id }) => id);
  const resoldIds = pickerIds.filter((id) => isResold(table, id));
  if (resoldIds.length > 0)
    yield* Console.error(
      `Skipped: ${resoldIds.map(quoteText).join(", ")}. To benchmark a reseller or gateway model, pass its id as an argument.`,
    );
  return pickerIds.filter((id) => !resoldIds.includes(id));
});

const measureModelLatency = Effect.fnUntraced(function* (id: string, proxyStatus: ProxyStatus) {
  const { url, token } = yield* getProxyEndpoint;
  const startedAt = Date.now();
  const result = yield* Effect.result(
    fetchText({
      origin: new URL(new URL(url).origin),
      path: `${new URL(url).pathname.replace(/\/$/, "")}/v1/messages`,
      headers: token === undefined ? [] : [TOKEN_HEADER, token],
      body: { model: id, max_tokens: 4, messages: [{ role: "user", content: "Hi" }] },
      timeoutMs: RESPONSE_TIMEOUT_MS,
    }),
  );
  const response = Result.getOrUndefined(result);
  const errorMessage = Result.isFailure(result) ? result.failure.message : undefined;
  const row: SpeedRow = {
    ts: new Date(startedAt).toISOString(),
    id,
    route: asString(getField(parseJson(response?.text ?? ""), "model")) ?? null,
    ms: Math.round(response?.headMs ?? Date.now() - startedAt),
    ok: isSuccessStatus(response?.status ?? 0),
    status: response?.status ?? null,
    err: errorMessage,
    proxy_pid: proxyStatus.pid ?? null,
    proxy_version: proxyStatus.version ?? null,
  };
  return {
    row,
    outcome: row.ok
      ? `${row.ms} ms`
      : `failed: ${errorMessage ?? truncateText(parseUpstreamError(response?.text ?? "").message)}`,
  };
});

const runBenchmark = Effect.fnUntraced(function* (requestedIds: ReadonlyArray<string>) {
  const table = yield* BackendTable;
  const files = yield* UserFiles;
  const { speedFile } = yield* getUserPaths;
  for (const reason of requestedIds.flatMap((id) => getSkipReason(table, id) ?? []))
    yield* Console.error(`Skipped: ${reason}`);
  const candidateIds = requestedIds.length > 0 ? requestedIds : yield* listDefaultModelIds;
  const ids = candidateIds.filter((id) => getSkipReason(table, id) === undefined);
  if (ids.length === 0) {
    return yield* new CommandError({
      reason: "No models to benchmark.",
      hint: "Pass the id of a model on a configured backend.",
    });
  }
  const portStatus = yield* (yield* Daemon).probePort(yield* CurrentConfig);
  if (portStatus.kind !== "verified") {
    return yield* new CommandError({ reason: "The proxy is not running.", hint: "Run `cc-proxy start`." });
  }
  yield* files.checkWritable(speedFile);
  for (const [index, id] of ids.entries()) {
    process.stdout.write(`[${index + 1}/${ids.length}] ${escapeControlCharacters(id)} … `);
    const { row, outcome } = yield* measureModelLatency(id, portStatus.status);
    yield* Console.log(escapeControlCharacters(outcome));
    const previousText = (yield* files.readFile(speedFile))?.trimEnd();
    yield* files.writeFile(speedFile, `${previousText ? `${previousText}\n` : ""}${JSON.stringify(row)}\n`);
  }
});

const printLatencyReport = Effect.gen(function* () {
  const speedFileText = yield* (yield* UserFiles).readFile((yield* getUserPaths).speedFile);
  yield* Console.log(
    formatSpeedReport(speedFileText ?? "") ?? "No latency measurements yet. Run `cc-proxy bench speed`.",
  );
});

export const benchSpeedCommand = Command.make(
  "speed",
  {
    ids: Argument.String("model").pipe(
      Argument.withDescription(
        "Model ids to benchmark. Default: the models in /model, except reseller and gateway models.",
      ),
      Argument.variadic(),
    ),
    isReportOnly: makeBooleanFlag("report", "Summarize previous measurements without sending requests."),
  },
  ({ ids, isReportOnly }) =>
    isReportOnly ? printLatencyReport : runBenchmark(ids.flatMap(splitList)).pipe(withBackends),
).pipe(
  Command.withDescription("Measure the latency of one minimal request per model through the proxy. Uses a few tokens."),
  Command.withExamples([
    { command: "cc-proxy bench speed glm-5.4 deepseek-v4-pro" },
    { command: "cc-proxy bench speed --report", description: "Summarize previous measurements" },
  ]),
);
