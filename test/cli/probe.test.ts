import { join } from "node:path";
import { expect, test } from "vitest";
import { BUILT_IN_PROVIDERS } from "../../src/domain/providers/builtIn/index.ts";
import { createCapableBehaviour } from "../support/fakes/capableModel.ts";
import { PromptCache } from "../support/fakes/promptCache.ts";
import { sendEvents } from "../support/fakes/wire.ts";
import { createUserHome, putFile, stubResponse } from "../support/harness.ts";
import { getBundlePath, runCli, spawnProcess } from "../support/processes.ts";
import { type Env, UNREACHABLE_URL } from "../support/sandbox.ts";

async function createProbeHome(providerIds: string[], envFileValues: Env = {}) {
  const user = await createUserHome(providerIds, envFileValues);
  for (const fake of user.list) fake.behaviour = createCapableBehaviour();
  const runProbe = async (...names: string[]) => {
    const output = await runCli(["probe", "--yes", "--json", ...names], user.env);
    const { results, total } = JSON.parse(output.stdout);
    return { ...output, results, total, failures: results.filter(({ result }) => !["OK", "SKIP"].includes(result)) };
  };
  const countPrompts = () => user.list.flatMap(({ requests }) => requests).filter(({ json }) => json?.messages).length;
  return { ...user, runProbe, countPrompts };
}

test("probe passes on the fake of every built-in provider, and prints no key", async () => {
  const providerIds = BUILT_IN_PROVIDERS.map(({ id }) => id);
  const { runProbe, list } = await createProbeHome(providerIds, { ANTHROPIC_API_KEY: "dummy-claude-key" });
  const { code, results, failures, stdout, stderr } = await runProbe(providerIds.join());
  expect(failures).toEqual([]);
  expect(code).toBe(0);
  for (const check of ["tool call", "tool result", "thinking", "prompt cache", "foreign history"]) {
    const passedResults = results.filter((row) => row.check === check && row.result === "OK");
    expect(passedResults.map(({ backend }) => backend)).toEqual(providerIds);
  }
  for (const { key } of list) expect(stdout + stderr).not.toContain(key);
}, 60_000);

test("probe prints an estimate, each result with its latency, and the cost, and skips a text-only model's image", async () => {
  const { cli, fakes } = await createProbeHome(["deepseek"]);
  const { code, stdout, stderr } = await cli("probe", "deepseek-v4-pro", "--yes");
  expect(code).toBe(0);
  expect(stderr).toMatch(/deepseek-v4-pro \(DeepSeek\): [\d,]+ input and 1,500 output tokens; ~\$0\.\d+/);
  expect(stdout).toMatch(/OK +tool call +\d+ ms/);
  expect(stdout).toMatch(/SKIP +image +The model is text-only/);
  expect(stdout).toMatch(/Passed\. Used [\d,]+ input \([\d,]+ cached\) and 48 output tokens; ~\$0\.\d+/);
  expect(fakes.deepseek.requests.some(({ body }) => body.includes("a.png"))).toBe(false);
});

test("probe exits 1 with the cause for each defect of a provider", async () => {
  const { runProbe, fakes } = await createProbeHome(["deepseek"]);
  const fake = fakes.deepseek;
  const expectFailure = async (behaviour: object, check: string, cause: RegExp) => {
    fake.behaviour = { ...createCapableBehaviour(), ...behaviour };
    const { code, failures, stdout } = await runProbe("deepseek");
    expect(failures).toEqual([expect.objectContaining({ check, detail: expect.stringMatching(cause) })]);
    expect(code).toBe(1);
    expect(stdout).not.toContain(fake.key);
  };
  const evictBeforeThirdStep = ({ json }) => {
    if (json?.messages.length === 5) fake.behaviour.promptCache = new PromptCache();
  };
  fake.intercept = evictBeforeThirdStep;
  await expectFailure({}, "prompt cache", /Cache miss: step 2 read (\d+) of \1, step 3 read 0 of/);
  fake.intercept = undefined;
  await expectFailure({ promptCache: undefined }, "prompt cache", /No response reports cache_read_input_tokens/);
  await expectFailure({ toolCall: () => undefined }, "tool call", /called no tool/);
  await expectFailure({ buildAnswer: () => fake.key }, "tool result", /lacks the word from the tool result/);
  stubResponse(fake, 401, { error: { message: `Invalid key ${fake.key}` } });
  await expectFailure({}, "tool call", /DeepSeek rejected the API key/);
  fake.intercept = (_, response) => {
    sendEvents(response, [["error", { type: "error", error: { type: "api_error", message: "Worker crashed" } }]]);
    return true;
  };
  await expectFailure({}, "tool call", /Worker crashed/);
}, 60_000);

test("probe reports INFO if the proxy had to resend the request without its image", async () => {
  const { runProbe, fakes } = await createProbeHome(["kimi"]);
  const findImageResult = async () => (await runProbe("kimi")).results.find(({ check }) => check === "image").result;
  expect(await findImageResult()).toBe("OK");
  fakes.kimi.behaviour.textOnly = true;
  expect(await findImageResult()).toBe("INFO");
});

test("probe exits 2 for an unreachable provider or local server", async () => {
  const { runProbe } = await createProbeHome([], { DEEPSEEK_API_KEY: "dummy", PROXY_BACKEND_BOX_URL: UNREACHABLE_URL });
  const { code, results } = await runProbe("deepseek", "box");
  expect([code, ...results.map(({ result }) => result)]).toEqual([2, "UNREACHABLE", "UNREACHABLE"]);
});

test("probe exits 3 and sends no prompt without --yes, without a key, or outside the allowlist", async () => {
  const { cli, runProbe, countPrompts, home, env } = await createProbeHome(["claude", "deepseek", "glm"]);
  expect(await cli("probe", "deepseek")).toMatchObject({ code: 3, stderr: expect.stringContaining("Add --yes") });
  expect(await runProbe("kimi", "claude")).toMatchObject({
    code: 3,
    results: [
      { detail: expect.stringContaining("_API_KEY") },
      { detail: expect.stringContaining("ANTHROPIC_API_KEY") },
    ],
  });
  const cwd = join(home, "project");
  putFile(join(cwd, ".cc-proxy-only"), "glm\n");
  const runInProject = (name: string) =>
    spawnProcess(process.execPath, [getBundlePath("cc-proxy"), "probe", "--yes", name], env, { cwd }).finished;
  expect(await runInProject("deepseek")).toMatchObject({ code: 3, stdout: expect.stringContaining("Blocked") });
  expect(countPrompts()).toBe(0);
  expect(await runInProject("glm,deepseek")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("Passed. Not probed: deepseek."),
  });
});
