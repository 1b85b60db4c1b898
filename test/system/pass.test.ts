import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { buildRequestBody, sendRequest } from "../support/client.ts";
import { createUserHome } from "../support/harness.ts";
import { runCli } from "../support/processes.ts";

test("the background proxy reads a key from pass, and reads it again after a rotation", async () => {
  const user = await createUserHome(["glm"], { GLM_API_KEY: "", PROXY_BACKEND_GLM_KEY_COMMAND: "pass show api/glm" });
  const storeEnv = { GNUPGHOME: join(user.home, "gpg"), PASSWORD_STORE_DIR: join(user.home, "store") };
  mkdirSync(storeEnv.GNUPGHOME, { mode: 0o700 });
  const runProgram = (program: string, args: string[], input = "") =>
    execFileSync(program, args, { input, stdio: "pipe", env: { ...storeEnv, HOME: user.home, PATH: "/usr/bin:/bin" } });
  onTestFinished(() => void runProgram("gpgconf", ["--kill", "all"]));
  const storeKey = (key: string) => runProgram("pass", ["insert", "-mf", "api/glm"], `${key}\nlogin: user\n`);
  runProgram("gpg", ["--batch", "--passphrase", "", "--quick-generate-key", "user@example.com", "future-default"]);
  runProgram("pass", ["init", "user@example.com"]);
  const { glm } = user.fakes;
  storeKey(glm.key);

  await runCli(["start"], { ...user.env, ...storeEnv });
  const post = () => sendRequest(user.getBaseUrl(), { body: buildRequestBody("glm-5.3") });
  expect((await post()).status).toBe(200);
  Object.assign(glm, { key: "rotated-dummy-key-0123456789" });
  storeKey(glm.key);
  expect((await post()).status).toBe(200);
  expect(glm.requests).toHaveLength(3);
});
