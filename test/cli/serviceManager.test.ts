import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { buildRequestBody, sendRequest } from "../support/client.ts";
import { createUserHome, putFile, startFakes } from "../support/harness.ts";
import { getBundlePath, startListening, waitUntil } from "../support/processes.ts";
import { buildBackendEnv } from "../support/sandbox.ts";

/** Creates a user whose GLM key is only in the environment of the service. */
async function createServiceUser() {
  const user = await createUserHome(["claude"]);
  const { list } = await startFakes(["glm"]);
  const startService = async () => {
    const service = await startListening([getBundlePath("cc-proxy"), "serve"], {
      ...user.env,
      ...buildBackendEnv(list),
    });
    onTestFinished(() => void service.child.kill("SIGKILL"));
    return service;
  };
  return { ...user, startService };
}

test("serve replaces the user's background proxy, and a later start leaves it running", async () => {
  const { cli, fetchStatus, startService } = await createServiceUser();
  await cli("start");
  const { child } = await startService();
  expect((await cli("start")).stdout).toContain("already running");
  expect(await fetchStatus()).toMatchObject({ pid: child.pid, providers: expect.arrayContaining(["glm"]) });
});

test("status and logs show the requests of a proxy that serve started", async () => {
  const { cli, getBaseUrl, startService } = await createServiceUser();
  const { output } = await startService();
  await sendRequest(getBaseUrl(), { body: buildRequestBody("glm-5.3") });
  await waitUntil(() => output.stdout.includes("glm-5.3"));
  await waitUntil(async () => (await cli("logs")).stdout.includes("glm-5.3"));
  expect((await cli("status")).stdout).toMatch(/recent requests:\n.*glm-5.3/);
});

test("route describes the proxy that serve started, with the directory's allowlist", async () => {
  const { cli, home, startService } = await createServiceUser();
  expect((await cli("route", "glm-5.3")).stderr).toContain("not configured");
  await startService();
  expect(await cli("route", "glm-5.3")).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/backend: +glm \(http/),
  });
  putFile(join(home, ".cc-proxy-only"), "claude");
  expect(await cli("route", "glm-5.3")).toMatchObject({ code: 1, stderr: expect.stringMatching(/^cc-proxy: Blocked/) });
});
