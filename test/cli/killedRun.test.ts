// Checks the test harness itself.
import { expect, onTestFinished, test } from "vitest";
import { createUserHome, serveBundle } from "../support/harness.ts";
import { runCli, spawnProcess, waitUntil } from "../support/processes.ts";

test.each(["background", "foreground"])("a %s proxy exits after the test runner is killed", async (mode) => {
  const user = await createUserHome([]);
  const runner = spawnProcess(process.execPath, ["-e", "setInterval(() => {}, 1000)"], user.env).child;
  onTestFinished(() => void runner.kill("SIGKILL"));
  expect(user.env.TEST_RUNNER_PID).toBe(String(process.ppid));
  const env = { ...user.env, TEST_RUNNER_PID: String(runner.pid) };
  await (mode === "background" ? runCli(["start"], env) : serveBundle(env));
  expect(await user.fetchStatus()).toBeDefined();

  runner.kill("SIGKILL");
  await waitUntil(async () => (await user.fetchStatus()) === undefined);
});
