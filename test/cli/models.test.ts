import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { createUserHome, putFile, readJson, stubResponse } from "../support/harness.ts";

test("models prints an aligned, filtered table without a running proxy, and escapes control characters in ids", async () => {
  const { cli, fakes } = await createUserHome(["deepseek", "lmstudio"], { GLM_API_KEY: "dummy" });
  stubResponse(fakes.lmstudio, 200, { data: [{ id: "pro\x1b[2J\n" }] });
  const { stdout, stderr } = await cli("models", "PRO");
  expect(stdout.split("\n")).toEqual([
    "MODEL                        ROUTE     CONTEXT  TIER     GRADE",
    "deepseek-v4-pro              deepseek  1M       metered  Flagship",
    "lmstudio:pro\\u001b[2J\\u000a  lmstudio  -        local    -",
    "",
  ]);
  expect(stderr).toContain("! glm: fetch failed");
  expect(JSON.parse((await cli("models", "haiku", "--json")).stdout).data).toMatchObject([{ id: "claude-haiku-5-5" }]);
  expect((await cli("models", "no-such")).code).toBe(1);
});

test("models filters by the same search terms as the models page", async () => {
  const { cli } = await createUserHome(["glm", "openrouter"]);
  const searchModels = async (...searchTerms) =>
    JSON.parse((await cli("models", ...searchTerms, "--json")).stdout).data;
  expect((await searchModels("z.ai", "glm5.3")).map(({ id }) => id)).toContain("glm-5.3");
  expect(await searchModels("openrouter", "1M")).toEqual([]);
  expect((await searchModels("openrouter", "262k"))[0]).toMatchObject({ input_price: 0.4, output_price: 1.6 });
});

test("bench without a subcommand prints help and sends no request", async () => {
  const { cli, fakes } = await createUserHome(["glm"]);
  expect((await cli("bench")).stdout).toMatch(/speed.*\n.*grades/);
  expect(fakes.glm.requests).toEqual([]);
});

test("bench speed measures the configured backends and appends to an existing results file", async () => {
  const { cli, paths, fakes, fetchStatus } = await createUserHome(["deepseek"], { PROXY_AUTH_TOKEN: "dummy-token" });
  expect(await cli("bench", "speed")).toMatchObject({ code: 1, stderr: expect.stringContaining("cc-proxy start") });
  expect(existsSync(paths.speedFile)).toBe(false);

  const existingSamples = [100, 300, 200].map((ms) => ({
    ts: "t",
    id: "glm-5",
    route: null,
    ms,
    ok: true,
    status: 200,
    proxy_pid: null,
    proxy_version: null,
  }));
  putFile(paths.speedFile, `${existingSamples.map((sample) => JSON.stringify(sample)).join("\n")}\n{"cut`);
  await cli("start");
  expect((await cli("bench", "speed")).stdout).toMatch(
    /^\[1\/2\] deepseek-v4-pro … \d+ ms\n\[2\/2\] deepseek-flash … \d+ ms\n$/,
  );
  fakes.deepseek.behaviour.quotaExhausted = true;
  expect((await cli("bench", "speed", "glm-5.3", "deepseek-v4-pro")).stderr).toMatch(/Skipped: .*GLM_API_KEY/);

  const newSamples = readFileSync(paths.speedFile, "utf8")
    .trim()
    .split("\n")
    .slice(4)
    .map((line) => JSON.parse(line));
  expect(newSamples).toMatchObject([
    { id: "deepseek-v4-pro", route: "deepseek-v4-pro", ok: true, status: 200, proxy_pid: (await fetchStatus()).pid },
    { ok: true },
    { ok: false, route: null, status: 402 },
  ]);
  expect((await cli("bench", "speed", "--report")).stdout).toMatch(
    /glm-5 +3 +200 ms +300 ms +0\ndeepseek-v4-pro +1 .* 1\n.*\nThese measurements come from more than one proxy process/,
  );
});

test("bench speed sends a request to a reseller or gateway only for an explicitly named model", async () => {
  const { cli, list, fakes } = await createUserHome(["glm", "openrouter", "novita", "lmstudio"], {
    PROXY_BACKEND_LMSTUDIO_KIND: "gateway",
  });
  const getBilledFakes = () => list.filter(({ requests }) => requests.some(({ json }) => json?.messages));
  await cli("start");
  expect((await cli("bench", "speed")).stderr).toMatch(/^Skipped: (?=.*"deepseek\/)(?=.*novita:)(?=.*lmstudio:)/m);
  expect(getBilledFakes()).toEqual([fakes.glm]);
  await cli("bench", "speed", fakes.openrouter.model);
  expect(getBilledFakes()).toEqual([fakes.glm, fakes.openrouter]);
});

test("bench grades ranks each author's models, and writes no file if a source fails", async () => {
  const { cli, writeEnvFile, paths, fakes } = await createUserHome(["openrouter", "lmstudio"]);
  writeEnvFile({ PROXY_SCORES_URL: `${fakes.lmstudio.origin}/scores` });
  const runBenchGrades = () => cli("bench", "grades");
  expect((await runBenchGrades()).code).toBe(1);
  expect(existsSync(paths.gradesFile)).toBe(false);

  stubResponse(fakes.lmstudio, 200, {
    models: [{ model: "DeepSeek V4 Pro", overallScore: 61.5 }, { model: "GLM-5.3" }],
  });
  const { stdout } = await runBenchGrades();
  expect(stdout).toMatch(/deepseek-v4-pro +Flagship +~61.5 +\$0.4 +\$1.6.*Capability scores: benchlm.ai/s);
  const { models } = readJson(paths.gradesFile);
  const getIdsWithGrade = (grade) => stdout.match(new RegExp(`^\\S+(?= +${grade} )`, "gm")).join(" ");
  expect(getIdsWithGrade("Flagship")).toBe(
    "deepseek/deepseek-v4-pro z-ai/glm-5.4 moonshotai/kimi-k3.1-pro minimax/minimax-m4 google/gemini-3.1-pro-preview claude-opus-5-6 claude-fable-5-2",
  );
  expect(getIdsWithGrade("Strong")).toBe(
    "deepseek/deepseek-v4.1-flash moonshotai/kimi-k3 google/gemini-3.7-flash claude-sonnet-5-6",
  );
  expect(models["claude-opus-5-6"]).toEqual({ vendor: "Anthropic" });
  expect(models["deepseek/deepseek-v4-pro"]).toMatchObject({ score: 61.5, input_price: 0.4 });
});

test("bench grades preserves manually set grades, and does not overwrite a file with invalid JSON", async () => {
  const { cli, writeEnvFile, paths, fakes } = await createUserHome(["lmstudio", "openrouter"]);
  writeEnvFile({ PROXY_SCORES_URL: `${fakes.lmstudio.origin}/scores` });
  stubResponse(fakes.lmstudio, 200, { models: [] });
  const [modelAuthor, unlisted] = ["Anthropic", { grade: "Strong" }];
  const models = {
    "claude-opus-5-6": { grade: "Flagship", vendor: modelAuthor },
    "claude-sonnet-5-6": { grade: "Flagship", vendor: modelAuthor },
    unlisted,
  };
  putFile(paths.gradesFile, { fetched_at: "2027-01-01", models });
  for (const label of ["file written by 1.1", "file written by the previous run"]) {
    expect((await cli("bench", "grades")).stdout, label).toMatch(/claude-sonnet-5-6 +Flagship/);
    const savedGrades = Object.entries<any>(readJson(paths.gradesFile).models).filter(([, entry]) => entry.grade);
    expect(Object.fromEntries(savedGrades), label).toEqual({
      "claude-sonnet-5-6": models["claude-sonnet-5-6"],
      unlisted,
    });
  }

  const invalidJson = '{ "models": { "glm-5": { "grade": "Strong", } } }';
  putFile(paths.gradesFile, invalidJson);
  expect(await cli("bench", "grades")).toMatchObject({ code: 1, stderr: expect.stringContaining("not valid JSON") });
  expect(readFileSync(paths.gradesFile, "utf8")).toBe(invalidJson);
});
