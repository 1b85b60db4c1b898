import * as Effect from "effect/Effect";
import * as Redacted from "effect/Redacted";
import { type RecordResult, runProbeRequest } from "../../src/cli/probe/runner.ts";
import { CLAUDE_KEY_VARIABLE } from "../../src/cli/probe/target.ts";
import { buildCredentialHeaders } from "../../src/domain/headers.ts";
import { findCatalogModel } from "../../src/domain/models/identity.ts";
import type { ProbeOutcome } from "../../src/domain/probe/result.ts";
import { isEndpointAllowed } from "../../src/domain/providers/plans.ts";
import {
  type AnyBackend,
  type Backend,
  getEnablingVariable,
  isAnthropic,
} from "../../src/domain/providers/provider.ts";
import { redactApiKey } from "../../src/domain/response/redaction.ts";
import { parseUpstreamError } from "../../src/domain/response/upstreamError.ts";
import { truncateText } from "../../src/domain/text.ts";
import { buildEndpointRequest } from "../../src/layers/upstream/fetchJson.ts";
import { BackendTable, CurrentConfig } from "../../src/services/ConfigStore.ts";
import { Discovery } from "../../src/services/Discovery.ts";
import { KeyCommands } from "../../src/services/KeyCommands.ts";
import { PROBE_MODELS, type ProbeCase } from "./case.ts";
import { COMPRESSION_CASES } from "./compressionCases.ts";
import { ERROR_CASES } from "./errorCases.ts";
import { ROUTE_CASES } from "./routeCases.ts";
import { RULE_CASES } from "./ruleCases.ts";

export const PROBE_CASES = [...ROUTE_CASES, ...RULE_CASES, ...ERROR_CASES, ...COMPRESSION_CASES];
const SESSION_ID = crypto.randomUUID();

export interface ProbeResult extends ProbeOutcome {
  readonly backend: string;
  readonly supports: string;
  readonly claim: string;
  readonly confirmed?: string;
}

/** The proxy has no key for Claude, so Claude is probed with `claudeKey`. */
const withCredential = (configured: AnyBackend | undefined, claudeKey: string | undefined): Backend | undefined => {
  if (configured?.state !== "ready") return undefined;
  if (!isAnthropic(configured.provider)) return configured;
  return claudeKey
    ? { ...configured, provider: { ...configured.provider, auth: "x-api-key" }, key: Redacted.make(claudeKey) }
    : undefined;
};

const evaluateResponse = (probe: ProbeCase, backend: Backend, status: number, text: string): ProbeOutcome => {
  if (probe.encoding && probe.status !== 200) {
    if (status === 415) return { result: "OK" };
    if (status === 200 && /"stop_reason"/.test(text))
      return { result: "INFO", detail: `it accepts ${probe.encoding}, so PROXY_COMPRESS can name it` };
  }
  if (status !== probe.status || probe.marker?.test(text) === false) {
    const message = truncateText(parseUpstreamError(redactApiKey(text, backend)).message);
    return { result: probe.supports === "route" ? "DRIFT" : "FAIL", detail: `got ${status}: ${message}` };
  }
  return { result: "OK" };
};

const runCase = Effect.fnUntraced(function* (probe: ProbeCase, includeCostly: boolean) {
  const configured = (yield* BackendTable).backends.get(probe.backend);
  const keyed =
    configured?.state === "ready" ? yield* Effect.orDie((yield* KeyCommands).resolveKey(configured)) : configured;
  const backend = withCredential(keyed, Redacted.value((yield* CurrentConfig).env)[CLAUDE_KEY_VARIABLE]);
  const buildSkipResult = (detail: string) => ({ result: "SKIP" as const, detail });
  if (!backend)
    return buildSkipResult(`needs ${(configured && getEnablingVariable(configured.provider)) ?? CLAUDE_KEY_VARIABLE}`);
  if (probe.manualReason) return buildSkipResult(`check manually: ${probe.manualReason}`);
  if (probe.get && !isEndpointAllowed(backend, probe.get))
    return buildSkipResult(`needs the base URL ${backend.plan.baseUrl}`);
  if (probe.wordCount && !includeCostly) return buildSkipResult("needs --costly");

  const messages = [{ role: "user", content: probe.wordCount ? "word ".repeat(probe.wordCount) : "Hi" }];
  const model = PROBE_MODELS[probe.backend] ?? "";
  const request = probe.get
    ? buildEndpointRequest(backend, probe.get)
    : {
        origin: backend.origin,
        path: probe.path ?? `${backend.basePath}/v1/messages`,
        headers: buildCredentialHeaders(probe.wrongKey ? { ...backend, key: Redacted.make("not-a-key") } : backend),
        body: probe.path
          ? probe.body
          : { model: backend.plan.toUpstreamModel?.(model) ?? model, max_tokens: 4, messages, ...probe.body },
        encoding: probe.encoding,
      };
  return yield* runProbeRequest(request, SESSION_ID, (status, text) => evaluateResponse(probe, backend, status, text));
});

/** Compares the provider's model list with the plan's. */
const checkCatalogDrift = Effect.fnUntraced(function* (backend: Backend) {
  const { id: name } = backend.provider;
  const { modelMatcher, models: served } = backend.plan;
  const { entries, errors } = yield* (yield* Discovery).fetchCatalog(backend);
  const buildResult = (result: ProbeResult["result"], claim: string): ProbeResult => ({
    result,
    backend: name,
    supports: "catalog",
    claim,
  });
  if (errors.length > 0)
    return errors.map(({ message }) => buildResult("UNREACHABLE", `returns no model list: ${message}`));

  const listed = entries.filter(({ usable }) => usable !== false).map(({ id }) => id.replace(`${name}:`, ""));
  const isNew = (id: string) => !id.includes("/") && modelMatcher?.test(id.toLowerCase()) && !findCatalogModel(id);
  return [
    ...served.filter((id) => !listed.includes(id)).map((id) => buildResult("STALE", `no longer lists ${id}`)),
    ...listed.filter(isNew).map((id) => buildResult("INFO", `lists ${id}, which is not in our catalog`)),
  ];
});

export const runVendorCases = Effect.fnUntraced(function* (
  isSelected: (backend: string) => boolean,
  includeCostly: boolean,
  recordResult: RecordResult<ProbeResult>,
) {
  const { backends } = yield* BackendTable;
  const isOnPlan = ({ backend, plan }: ProbeCase) => plan === undefined || plan === backends.get(backend)?.plan;
  for (const probe of PROBE_CASES.filter((probe) => isSelected(probe.backend) && isOnPlan(probe))) {
    const { backend, supports, claim, confirmed } = probe;
    yield* recordResult({ backend, supports, claim, confirmed, ...(yield* runCase(probe, includeCostly)) });
  }
  for (const backend of (yield* BackendTable).ready) {
    if (isSelected(backend.provider.id) && backend.plan.listEndpoint)
      yield* Effect.forEach(yield* checkCatalogDrift(backend), recordResult);
  }
});
