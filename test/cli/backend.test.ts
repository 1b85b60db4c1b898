import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { createUserHome, putFile, readJson, startFakes } from "../support/harness.ts";
import { runCli } from "../support/processes.ts";
import { createHomeAfterSetup, editSettings, fetchResponseText } from "../support/user.ts";

const readEnvFile = ({ paths }) => readFileSync(paths.envFile, "utf8");
const listOptionIds = ({ paths }) => readJson(paths.settingsFile).modelPicker?.options.map(({ model }) => model) ?? [];

test("backend add stores a key from stdin and adds /model options, and list shows no key", async () => {
  const user = await createHomeAfterSetup(["claude"]);
  const { glm } = (await startFakes(["glm"])).fakes;
  const addBackend = (key) =>
    runCli(["backend", "add", "GLM", "--url", glm.baseUrl, "--key-stdin", "--billing", "plan"], user.env, `${key}\r\n`);
  const envFileBefore = readEnvFile(user);
  expect(await addBackend("dummy-wrong")).toMatchObject({ code: 1, stdout: expect.stringContaining("key rejected") });
  expect(readEnvFile(user)).toBe(envFileBefore);

  expect(await addBackend(glm.key)).toMatchObject({ code: 0 });
  expect(await fetchResponseText(user, "glm-5.3")).toContain("glm");
  expect(listOptionIds(user)).toContain("glm-5.4[1m]");
  expect(readEnvFile(user)).toContain("PROXY_BILLING=glm:plan");
  const { stdout } = await user.cli("backend", "list", "--json");
  expect(JSON.parse(stdout).backends).toMatchObject([{ name: "glm", url: glm.baseUrl, keyVariable: "GLM_API_KEY" }]);
  expect(stdout + (await user.cli("backend", "list")).stdout).not.toContain(glm.key);
});

test("replacing the default model's key is no route change, and leaves no copy of the old key", async () => {
  const user = await createHomeAfterSetup(["claude", "glm"], { GLM_API_KEY: "dummy-old-key" });
  putFile(user.paths.envFile, `${readEnvFile(user)}\n# Before cc-proxy setup: GLM_API_KEY=dummy-old-key-2\n`);
  editSettings(user, (settings) => Object.assign(settings, { model: "glm-5.3" }));
  const { key } = user.fakes.glm;
  expect(await runCli(["backend", "add", "glm", "--key-stdin"], user.env, key)).toMatchObject({ code: 0, stderr: "" });
  expect(readEnvFile(user)).not.toContain("dummy-old-key");

  putFile(`${user.home}/key`, key);
  expect(await user.cli("backend", "add", "glm", "--key-command", "cat ~/key")).toMatchObject({ code: 0, stderr: "" });
  expect(readEnvFile(user)).not.toContain(key);
  expect(await fetchResponseText(user, "glm-5.3")).toContain("glm");
  expect(readJson(user.paths.settingsFile).model).toBe("glm-5.3");
});

test("backend add checks and applies the current output of an unchanged key command", async () => {
  const user = await createHomeAfterSetup(["claude", "glm"]);
  const { glm } = user.fakes;
  const storeAndAdd = (key) => {
    putFile(`${user.home}/key`, key);
    return user.cli("backend", "add", "glm", "--key-command", "cat ~/key");
  };
  await storeAndAdd(glm.key);
  expect(await fetchResponseText(user, "glm-5.3")).toContain("glm");
  expect(await storeAndAdd("dummy-wrong-key")).toMatchObject({ code: 1 });
  expect(await fetchResponseText(user, "glm-5.3")).toContain("answer from glm");

  Object.assign(glm, { key: "dummy-rotated-key" });
  expect(await storeAndAdd(glm.key)).toMatchObject({ code: 0, stderr: "" });
  glm.requests.length = 0;
  await fetchResponseText(user, "glm-5.3");
  expect(glm.requests.map(({ status }) => status)).toEqual([200]);
});

test.each([
  ["deepsek --yes", 'The closest match is "deepseek"'],
  ["kimi --yes", "requires an API key."],
  ["glm --url http://127.0.0.1:1 --yes", "requires an API key for its new URL"],
  ["kimi --plan nothing --key-command true", "matches 0 plans"],
  ["glm --key-command false", "Nothing was changed"],
  ["claude --yes", "Invalid backend name"],
  ["glm", "stdin is not a terminal"],
])("backend add %s fails with %j, and changes nothing", async (commandLine, expectedError) => {
  const user = await createUserHome(["glm"]);
  const envFileBefore = readEnvFile(user);
  const result = await user.cli("backend", "add", ...commandLine.split(" "));
  expect(result).toMatchObject({ code: 1, stderr: expect.stringContaining(expectedError) });
  expect(readEnvFile(user)).toBe(envFileBefore);
});

test("backend remove drops the key, options, roles and list entries, and requires --replace to move a route", async () => {
  const user = await createHomeAfterSetup(["claude", "glm", "deepseek", "qwen"], { PROXY_BILLING: "glm:plan" });
  const roles = "--build glm --agents glm,deepseek --when-spent glm,deepseek --when-unavailable glm --yes";
  expect(await user.cli("roles", ...roles.split(" "))).toMatchObject({ code: 0 });
  const refusal = await user.cli("backend", "remove", "glm", "--yes");
  expect(refusal).toMatchObject({ code: 1, stderr: expect.stringMatching(/default model.*from: GLM.*to: +Claude/s) });

  expect(await user.cli("backend", "remove", "glm", "--yes", "--replace")).toMatchObject({ code: 0 });
  expect(readEnvFile(user)).not.toMatch(/glm/i);
  expect(readEnvFile(user)).toContain("PROXY_WHEN_SPENT=deepseek");
  const settingsText = readFileSync(user.paths.settingsFile, "utf8");
  expect(settingsText).not.toContain("on GLM");
  const { roles: assigned } = JSON.parse((await user.cli("roles", "--json")).stdout);
  expect(new Set(Object.values(assigned).flatMap((models) => models.map(({ backend }) => backend)))).toEqual(
    new Set(["claude", "deepseek"]),
  );
  expect((await user.cli("setup", "--yes")).stdout).toContain("up to date");
});

test("backend remove does not connect a profile that setup has not configured", async () => {
  const user = await createUserHome(["glm"]);
  expect(await user.cli("backend", "remove", "glm", "-y")).toMatchObject({ code: 0 });
  expect([readEnvFile(user).includes("GLM"), await user.fetchStatus()]).toEqual([false, undefined]);
});

test("without a Claude account, setup selects no default model from a backend that rejects its key", async () => {
  const user = await createUserHome(["glm", "deepseek"], { GLM_API_KEY: "dummy-wrong-key" });
  const { stderr } = await user.cli("setup", "--yes", "--without-claude");
  expect(stderr).toContain("GLM rejects its API key");
  expect(readJson(user.paths.settingsFile).model).toMatch(/^deepseek-/);
});
