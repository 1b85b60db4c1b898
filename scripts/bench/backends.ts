import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { BUILT_IN_PROVIDERS } from "../../src/domain/providers/builtIn/index.ts";
import { startFake } from "../../test/support/fakes/index.ts";
import { runCli } from "../../test/support/processes.ts";
import { buildBackendEnv, buildSandboxEnv, findFreePort, serializeEnvFile } from "../../test/support/sandbox.ts";
import { createScriptHome } from "../lib/tempHome.ts";
import { computeMedian, formatNumber, measureMs, printHeading, printRow } from "./report.ts";

const ROUNDS = 5;

export const benchmarkBackends = async () => {
  const fakes = await Promise.all(BUILT_IN_PROVIDERS.map(({ id }) => startFake(id)));
  const [added] = fakes.filter(({ providerId }) => providerId === "deepseek");
  printHeading("`backend` on loopback fakes (ms)", "Other backends", "add", "list", "remove");
  for (const isLarge of [false, true]) {
    const otherFakes = fakes.filter((fake) => fake !== added && (isLarge || fake.providerId === "claude"));
    const home = createScriptHome();
    const envFileValues = { PROXY_PORT: String(await findFreePort()), ...buildBackendEnv(otherFakes) };
    writeFileSync(join(home, ".env"), serializeEnvFile(envFileValues));
    const env = buildSandboxEnv(home, envFileValues);
    const runCommand = async (...args: string[]) => {
      const { code, stdout, stderr } = await runCli(args, env, added.key);
      assert.equal(code, 0, stdout + stderr);
    };
    const commands = [
      ["add", "deepseek", "--url", added.baseUrl, "--key-stdin"],
      ["list"],
      ["remove", "deepseek", "-y"],
    ];
    const times = commands.map((): number[] => []);
    try {
      await runCommand("setup", "--yes");
      for (let round = 0; round < ROUNDS; round++)
        for (const [index, args] of commands.entries())
          times[index].push(await measureMs(() => runCommand("backend", ...args)));
    } finally {
      await runCommand("stop");
    }
    printRow(String(otherFakes.length), ...times.map((samples) => formatNumber(computeMedian(samples))));
  }
  await Promise.all(fakes.map((fake) => fake.close()));
};
