import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { BUILT_IN_PROVIDERS } from "../../src/domain/providers/builtIn/index.ts";
import { createCapableBehaviour } from "../../test/support/fakes/capableModel.ts";
import { startFake } from "../../test/support/fakes/index.ts";
import { runCli } from "../../test/support/processes.ts";
import { buildBackendEnv, buildSandboxEnv, findFreePort, serializeEnvFile } from "../../test/support/sandbox.ts";
import { createScriptHome } from "../lib/tempHome.ts";
import { formatNumber, measureMedians, measureMs, printHeading, printRow } from "./report.ts";

const ROUNDS = 5;

export const benchmarkProbe = async () => {
  const providerIds = BUILT_IN_PROVIDERS.map(({ id }) => id);
  const fakes = await Promise.all(providerIds.map((id) => startFake(id)));
  const home = createScriptHome();
  const envFileValues = { PROXY_PORT: String(await findFreePort()), ...buildBackendEnv(fakes) };
  writeFileSync(join(home, ".env"), serializeEnvFile(envFileValues));
  const env = buildSandboxEnv(home, { ...envFileValues, ANTHROPIC_API_KEY: "dummy-claude-key" });
  const runCommand = async (...args: string[]) => {
    const { code, stdout, stderr } = await runCli(args, env);
    assert.equal(code, 0, stdout + stderr);
  };

  printHeading("`probe --yes` on loopback fakes (ms)", "Backends", "Total", "Per backend");
  try {
    await runCommand("start");
    for (const ids of [["deepseek"], providerIds]) {
      for (const fake of fakes) fake.behaviour = createCapableBehaviour();
      const [totalMs] = await measureMedians(ROUNDS, [() => measureMs(() => runCommand("probe", "--yes", ...ids))]);
      printRow(String(ids.length), formatNumber(totalMs), formatNumber(totalMs / ids.length));
    }
  } finally {
    await runCommand("stop");
    await Promise.all(fakes.map((fake) => fake.close()));
  }
};
