import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { glm as glmProvider } from "../../src/domain/providers/builtIn/glm.ts";
import { buildBackendEnv } from "../../src/domain/setup/envImport.ts";
import { expandRunEnvAliases, findSecretVariables, resolveRunEnv } from "../../src/domain/setup/runEnv.ts";
import { tryReadFile } from "../../src/host/fs.ts";
import { runKeyCommand } from "../../src/host/keyCommand.ts";
import { resolvePaths } from "../../src/host/paths.ts";
import { buildRequestBody, sendGet, sendRequest } from "../support/client.ts";
import { createTempHome, createUserHome, putFile, serveBundle, stubResponse } from "../support/harness.ts";
import { getBundlePath, runNode, waitUntil } from "../support/processes.ts";

const VARIABLE = "PROXY_BACKEND_GLM_KEY_COMMAND";

/** Creates a home in which GLM's key command runs `~/print-key`, and appends a character to `~/runs`. */
async function createKeyCommandHome() {
  const user = await createUserHome(["glm", "deepseek"]);
  user.writeEnvFile({ GLM_API_KEY: "", [VARIABLE]: "printf x >> runs; sh print-key" });
  const writeScript = (script: string) => putFile(join(user.home, "print-key"), script);
  writeScript(`printf '%s\\r\\nlogin: user\\n' ${user.fakes.glm.key}`);
  return {
    ...user,
    writeScript,
    getRunCount: () => tryReadFile(join(user.home, "runs"))?.length ?? 0,
    post: (model = "glm-5.3") => sendRequest(user.getBaseUrl(), { body: buildRequestBody(model) }),
  };
}

test("concurrent requests and later commands share one run, and background refreshes cause none", async () => {
  const user = await createKeyCommandHome();
  const cacheFile = join(user.paths.stateDir, "glm_quota_cache.json");
  await user.cli("refresh-gauges");
  await user.cli("start");
  await user.cli("refresh-gauges");
  expect((await sendGet(user.getBaseUrl(), "/_route?model=glm-5.3")).json.backend).toBe("glm");
  expect([user.getRunCount(), existsSync(cacheFile)]).toEqual([0, false]);

  const responses = await Promise.all(Array.from({ length: 8 }, () => user.post()));
  expect(responses.map(({ status }) => status)).toEqual(Array(8).fill(200));
  await user.cli("refresh-gauges");
  expect(readFileSync(cacheFile, "utf8")).toContain("37");
  expect((await runNode([getBundlePath("statusline")], user.env)).stdout).toMatch(/glm 5h:.*37%/);
  expect((await user.cli("doctor")).stdout).toMatch(/glm.*API key valid/);
  expect(user.getRunCount()).toBe(1);
});

test("without a proxy, status runs the command itself", async () => {
  const user = await createKeyCommandHome();
  expect((await user.cli("status")).stdout).toContain("37%");
  expect(user.getRunCount()).toBe(1);
});

test("a 401 reruns the command and resends the request, at a bounded rate, and the new key is redacted", async () => {
  const user = await createKeyCommandHome();
  const { glm } = user.fakes;
  user.writeScript(`[ "$(cat runs)" = x ] && echo revoked-key-0123456789 || echo ${glm.key}`);
  await user.cli("start");
  expect((await user.post()).status).toBe(200);
  expect([user.getRunCount(), glm.requests.length]).toEqual([2, 2]);
  stubResponse(glm, 401, { error: { message: `Invalid API key ${glm.key}` } });
  for (let count = 0; count < 3; count++) {
    const { text } = await user.post();
    expect(text).toContain(VARIABLE);
    expect(text).not.toContain(glm.key);
  }
  expect(user.getRunCount()).toBe(2);
});

test("a pending or failed command affects only its backend, hides its output and recovers", async () => {
  const user = await createKeyCommandHome();
  user.writeScript("until [ -e release ]; do sleep 0.05; done; echo leaked; echo leaked >&2; exit 3");
  await user.cli("start");
  const pendingResponse = user.post();
  await waitUntil(user.getRunCount);
  expect((await user.post("deepseek-v4-pro")).status).toBe(200);
  putFile(join(user.home, "release"), "");
  const { status, text } = await pendingResponse;
  expect([status, text]).toEqual([403, expect.stringContaining(`${VARIABLE} exited with code 3`)]);
  expect(text).not.toContain("leaked");
  expect(user.fakes.glm.requests).toEqual([]);
  user.writeScript(`echo ${user.fakes.glm.key}`);
  await waitUntil(async () => (await user.post()).status === 200);
  expect(user.getRunCount()).toBe(2);
});

test("serve and run ignore a key command in the environment", async () => {
  const user = await createUserHome(["glm"], { GLM_API_KEY: "op://vault/glm/key" });
  const shellEnv = { [VARIABLE]: `echo ${user.fakes.glm.key}` };
  await serveBundle({ ...user.env, ...shellEnv });
  const { status, text } = await sendRequest(user.getBaseUrl(), { body: buildRequestBody("glm-5.3") });
  expect([status, text]).toEqual([403, expect.stringContaining(`a command that prints the key in ${VARIABLE}`)]);
  expect([resolveRunEnv(shellEnv, {}, false), findSecretVariables(shellEnv, {})]).toEqual([undefined, [VARIABLE]]);
});

test("a key from the shell or from imported settings never replaces a key command", () => {
  const envFileValues = { [VARIABLE]: "pass show glm" };
  expect(expandRunEnvAliases({ GLM_API_KEY: "$(other)" }, envFileValues)[VARIABLE]).toBeUndefined();
  expect(buildBackendEnv(glmProvider, "http://127.0.0.1:9/api", "dummy", envFileValues)).toEqual({
    PROXY_BACKEND_GLM_2_KEY: "dummy",
    PROXY_BACKEND_GLM_2_URL: "http://127.0.0.1:9/api",
  });
});

test.each([
  ["true", "printed no key"],
  ["echo two words", "with a space"],
  ["no-such-program", "program not found"],
  ["sleep 20 | cat", "timed out after 1 s"],
])("runKeyCommand reports the failure of `%s`", async (command, expected) => {
  const env = { HOME: createTempHome() };
  expect(await runKeyCommand(command, env, resolvePaths(env), { timeoutMs: 1000 })).toMatchObject({
    message: expect.stringContaining(expected),
  });
});

test("a key command inherits session variables, but no credential and nothing that a project supplies", async () => {
  const [home, project] = [createTempHome(), createTempHome()];
  putFile(join(project, ".claude/settings.json"), { env: { GNUPGHOME: project } });
  const env = {
    HOME: home,
    PATH: `${project}/node_modules/.bin:.:/opt/tools`,
    CLAUDE_PROJECT_DIR: project,
    GNUPGHOME: project,
    OP_SESSION_a: "session",
    ANTHROPIC_API_KEY: "dummy",
  };
  const command = 'echo "$GNUPGHOME,$OP_SESSION_a,$ANTHROPIC_API_KEY,$PATH"';
  expect(await runKeyCommand(command, env, resolvePaths(env))).toMatch(/^,session,,\/opt\/tools:/);
});
