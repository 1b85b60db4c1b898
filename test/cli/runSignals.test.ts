import { once } from "node:events";
import { readdirSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { tryOrUndefined, tryReadFile } from "../../src/host/fs.ts";
import { canSignalProcess } from "../../src/host/spawn.ts";
import { writeClaudeStub } from "../support/claudeStub.ts";
import { createUserHome, putFile } from "../support/harness.ts";
import { getBundlePath, runCli, spawnProcess, waitUntil } from "../support/processes.ts";

const posixTest = test.skipIf(process.platform === "win32");

async function setUpRun() {
  const { env, home, paths } = await createUserHome([]);
  writeClaudeStub(
    home,
    'if (process.argv.includes("wait")) console.log(String(process.pid)), setTimeout(() => {}, 60_000)',
  );
  const runEnv = { ...env, PATH: home, GLM_API_KEY: "dummy" };
  const listRunFiles = () => readdirSync(paths.stateDir).filter((name) => name.startsWith("run-"));
  const startRun = async () => {
    const running = spawnProcess(process.execPath, [getBundlePath("cc-proxy"), "run", "wait"], runEnv);
    const clientPid = await waitUntil(() => Number(running.output.stdout));
    const killClient = () => void tryOrUndefined(() => process.kill(clientPid, "SIGKILL"));
    onTestFinished(killClient);
    return { ...running, clientPid, killClient };
  };
  return { paths, listRunFiles, startRun, completeRun: () => runCli(["run"], runEnv) };
}

posixTest("run forwards SIGHUP to claude, and removes its files", async () => {
  const { startRun, listRunFiles } = await setUpRun();
  const { child } = await startRun();
  child.kill("SIGHUP");
  expect([(await once(child, "exit"))[0], listRunFiles()]).toEqual([129, []]);
});

posixTest("the next run removes the files of a killed run, but only after its claude has exited", async () => {
  const { paths, startRun, completeRun, listRunFiles } = await setUpRun();
  const { child, clientPid, killClient } = await startRun();
  await waitUntil(() =>
    listRunFiles().some((name) => tryReadFile(join(paths.stateDir, name))?.includes(` ${clientPid}\n`)),
  );
  child.kill("SIGKILL");
  await once(child, "exit");
  const runFiles = listRunFiles();
  await completeRun();
  expect(listRunFiles()).toEqual(runFiles);
  killClient();
  await waitUntil(() => !canSignalProcess(clientPid));
  await completeRun();
  expect(listRunFiles()).toEqual([]);
});

test("run removes an old settings file without recorded pids, and keeps a recent one", async () => {
  const { paths, completeRun, listRunFiles } = await setUpRun();
  const [oldName, recentName] = [crypto.randomUUID(), crypto.randomUUID()].map((runId) => `run-${runId}.json`);
  for (const name of [oldName, recentName]) putFile(join(paths.stateDir, name), {});
  utimesSync(join(paths.stateDir, oldName), 1, 1);
  await completeRun();
  expect(listRunFiles()).toEqual([recentName]);
});
