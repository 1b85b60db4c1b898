import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../scripts/lib/root.ts";
import { PROBE_CASES } from "../../scripts/probe/runner.ts";
import { BUILT_IN_PROVIDERS } from "../../src/domain/providers/builtIn/index.ts";
import { getRequestRules } from "../../src/domain/providers/provider.ts";
import { stripAccountEmailRule } from "../../src/domain/request/privacy.ts";
import { moveLoadedToolsRule } from "../../src/domain/request/tools.ts";
import {
  correctInputTokensRule,
  RESPONSE_RULES,
  redactApiKeyRule,
  rejectZeroCountRule,
} from "../../src/domain/response/message.ts";
import { nameProviderRule } from "../../src/domain/response/providerName.ts";
import { CORE_PROVIDER_IDS, SELECTOR_PROVIDER_IDS } from "../support/fakes/index.ts";
import { createSandbox } from "../support/harness.ts";
import { spawnProcess } from "../support/processes.ts";

async function runProbe(env, ...args) {
  const nodeArgs = [join(ROOT, "scripts/probe/main.ts"), "--json", ...args];
  const { code, stdout } = await spawnProcess(process.execPath, nodeArgs, env, { cwd: ROOT }).finished;
  const { results } = JSON.parse(stdout);
  return { code, results, failures: results.filter(({ result }) => !["OK", "SKIP", "INFO"].includes(result)) };
}

test("every rule has a probe case, and every case that expects an upstream error has a marker", () => {
  // These rules protect secrets or reduce cost. They prevent no upstream error, so there is nothing to probe.
  const unprobedRuleNames = [
    redactApiKeyRule,
    stripAccountEmailRule,

    moveLoadedToolsRule,
    correctInputTokensRule,
    // Only a gateway's stub is known to return 0, and the probe covers the built-in providers.
    rejectZeroCountRule,
    // It only appends the provider's name, so it makes no claim about a provider.
    nameProviderRule,
  ].map(({ name }) => name);
  const rules = [...BUILT_IN_PROVIDERS.flatMap(getRequestRules), ...RESPONSE_RULES].filter(
    ({ name }) => !unprobedRuleNames.includes(name),
  );
  expect(PROBE_CASES.map(({ supports }) => supports)).toEqual(expect.arrayContaining(rules.map(({ name }) => name)));
  expect(PROBE_CASES.filter(({ status, marker }) => status !== 200 && !marker)).toEqual([]);
});

test("the probe exits 0 against the strict fakes", async () => {
  const { env, list } = await createSandbox([...CORE_PROVIDER_IDS, ...SELECTOR_PROVIDER_IDS], {
    ANTHROPIC_API_KEY: "dummy",
  });
  for (const { behaviour } of list) behaviour.contextLimitBytes = 500_000;
  const { code, results, failures } = await runProbe(env, "--costly");
  expect([code, failures]).toEqual([0, []]);
  expect(results.filter(({ result }) => result === "OK")).toHaveLength(
    PROBE_CASES.filter(
      // An endpoint on another origin is skipped, because a fake is not at the plan's own URL.
      ({ manualReason, plan, get }) =>
        !manualReason && !get?.origin && (!plan || BUILT_IN_PROVIDERS.some(({ plans }) => plans[0] === plan)),
    ).length,
  );
});

test("every plan has probe cases, and those of Kimi's subscription pass against its fake", async () => {
  const plans = BUILT_IN_PROVIDERS.flatMap(({ plans }) => plans);
  expect(plans.filter((plan) => !PROBE_CASES.some((probeCase) => probeCase.plan === plan))).toEqual([]);
  const { code, results } = await runProbe((await createSandbox(["kimi-code"])).env, "kimi");
  expect([code, results.find(({ claim }) => claim === "serves k3.1-pro").result]).toEqual([0, "OK"]);
});

test("the probe exits 1 when a provider's behaviour changes, and queries only the specified backend", async () => {
  const { env, fakes } = await createSandbox(["deepseek", "glm"]);
  fakes.deepseek.intercept = ({ json, url }, response) => {
    if (url === "/models") return Boolean(response.end('{"data":[{"id":"deepseek-flash"},{"id":"deepseek-v5"}]}'));
    return (json?.metadata || json?.model === "deepseek-v4-pro") && Boolean(response.end('{"model":"other"}'));
  };
  const { code, failures, results } = await runProbe(env, "deepseek");
  expect([code, ...failures.map(({ result, claim }) => `${result} ${claim}`)]).toEqual([
    1,
    "DRIFT serves deepseek-v4-pro",
    "FAIL rejects JSON as user_id",
    "STALE no longer lists deepseek-v4-pro",
  ]);
  expect(results.at(-1)).toMatchObject({ result: "INFO", claim: expect.stringContaining("deepseek-v5") });
  expect(fakes.glm.requests).toEqual([]);
});

test("the probe exits 2 for an unreachable provider, and 3 if no case ran", async () => {
  const { env } = await createSandbox([]);
  expect((await runProbe({ ...env, MINIMAX_API_KEY: "dummy" })).code).toBe(2);
  expect((await runProbe(env)).code).toBe(3);
});
