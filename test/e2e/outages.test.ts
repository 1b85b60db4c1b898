import { join } from "node:path";
import { expect, test } from "vitest";
import { createUserHome, putFile, stubResponse } from "../support/harness.ts";
import { ensureProjectDirectory, runClaude } from "./claude.ts";

const LOCAL_MODEL = "lmstudio:openai/gpt-oss-20b";
const failWithStatus =
  (status, type = "api_error") =>
  (fake) =>
    stubResponse(fake, status, { type: "error", error: { type, message: "The backend failed." } });

async function createUser(roles = "--when-unavailable deepseek") {
  const user = await createUserHome(["claude", "glm", "deepseek", "lmstudio"], { PROXY_UPSTREAM_TIMEOUT_MS: "2000" });
  await user.cli("setup", "--yes");
  expect(await user.cli("roles", ...roles.split(" "))).toMatchObject({ code: 0 });
  for (const fake of user.list) fake.behaviour.toolCall = undefined;
  /** Runs one prompt, and returns the output and the number of requests that each backend received. */
  const runPrompt = async (model, ...args) => {
    for (const fake of user.list) fake.requests.length = 0;
    const env = { ...user.env, CLAUDE_CODE_MAX_RETRIES: "3", ...(args.includes("--bare") && BARE_ENV) };
    const { stdout } = await runClaude(["-p", "Go on.", "--model", model, ...args], env);
    const counts = user.list.map(({ providerId, requests }) => [
      providerId,
      requests.filter(({ json }) => json?.messages).length,
    ]);
    return { stdout, ...Object.fromEntries(counts) };
  };
  return { ...user, runPrompt };
}
const BARE_ENV = { ANTHROPIC_API_KEY: "sk-ant-api03-dummy" };

test("--when-unavailable falls back after a 5xx, a reset, a timeout or a refused connection, and not after a 429", async () => {
  const { fakes, runPrompt, cli } = await createUser();
  expect((await cli("doctor")).stdout).toMatch(/fallback 1 .*deepseek/);
  failWithStatus(429, "rate_limit_error")(fakes.glm);
  expect(await runPrompt("glm-5.4")).toMatchObject({ glm: 4, deepseek: 0 });
  const outages = [
    [failWithStatus(503), 1],
    [failWithStatus(529, "overloaded_error"), 3],
    [(fake) => Object.assign(fake, { intercept: (_, response) => Boolean(response.socket.resetAndDestroy()) }), 2],
    [(fake) => Object.assign(fake, { intercept: () => true }), 1],
    [(fake) => fake.close(), 0],
  ];
  for (const [startOutage, maxRequestCount] of outages) {
    await startOutage(fakes.glm);
    const result = await runPrompt("glm-5.4");
    expect(result).toMatchObject({ stdout: "answer from deepseek\n", claude: 0 });
    expect(result.glm).toBeLessThanOrEqual(maxRequestCount);
  }
});

test("--when-spent alone moves nothing in an outage", async () => {
  const { fakes, runPrompt } = await createUser("--when-spent deepseek");
  failWithStatus(503)(fakes.glm);
  expect(await runPrompt("glm-5.4")).toMatchObject({ glm: 4, deepseek: 0, claude: 0 });
});

test("if the allowlist excludes the fallback model, the client retries and shows the outage", async () => {
  const { fakes, runPrompt, env } = await createUser();
  putFile(join(ensureProjectDirectory(env), ".cc-proxy-only"), "glm");
  failWithStatus(503)(fakes.glm);
  const stdout = expect.stringContaining("The backend failed.");
  expect(await runPrompt("glm-5.4")).toMatchObject({ stdout, glm: 4, deepseek: 0, claude: 0 });
});

test("a session on a local model falls back to no remote model, but the user can select one", async () => {
  const { fakes, runPrompt } = await createUser("--when-unavailable claude,deepseek");
  const noRemoteRequests = { claude: 0, deepseek: 0 };
  failWithStatus(500)(fakes.lmstudio);
  expect(await runPrompt(LOCAL_MODEL)).toMatchObject({ ...noRemoteRequests, lmstudio: 4 });
  failWithStatus(401, "authentication_error")(fakes.lmstudio);
  const rejection = { ...noRemoteRequests, stdout: expect.stringContaining("does not fall back to Claude") };
  expect(await runPrompt(LOCAL_MODEL, "--bare")).toMatchObject(rejection);
  expect(await runPrompt(LOCAL_MODEL)).toMatchObject(rejection);
  expect(await runPrompt("opus", "--continue")).toMatchObject({ stdout: "answer from claude\n" });
  await fakes.lmstudio.close();
  expect(await runPrompt(LOCAL_MODEL, "--continue")).toMatchObject(noRemoteRequests);
});

test("the client uses only the first three fallback models, which is the limit of the role", async () => {
  const user = await createUser("--when-unavailable deepseek");
  const models = ["glm-5.3", "glm-5.3-flash", "glm-5.2", "deepseek-flash"];
  expect((await user.cli("roles", "--when-unavailable", models.join())).stderr).toContain("at most 3");
  failWithStatus(503)(user.fakes.glm);
  expect(await user.runPrompt("glm-5.4", "--fallback-model", models.join())).toMatchObject({ deepseek: 0 });
});
