import assert from "node:assert/strict";
import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { LOCAL_PLUGIN_ID } from "../../src/domain/setup/plugin.ts";
import { resolvePaths } from "../../src/host/paths.ts";
import { CLAUDE_PATH, ensureProjectDirectory } from "../../test/e2e/claude.ts";
import { startFake } from "../../test/support/fakes/index.ts";
import { startClientSession } from "../../test/support/openClient.ts";
import { runCli } from "../../test/support/processes.ts";
import { Random } from "../../test/support/random.ts";
import {
  buildBackendEnv,
  buildSandboxEnv,
  findFreePort,
  serializeEnvFile,
  UNREACHABLE_BACKENDS,
} from "../../test/support/sandbox.ts";
import { createScriptHome } from "../lib/tempHome.ts";
import { shuffleExcerpts } from "./heldOutBodies.ts";
import { computeMedian, formatMaxRatio, formatNumber, printHeading, printRow } from "./report.ts";

const WARM_UP_ROUNDS = 5;
const ROUNDS = 61;
/** The target for the time from a prompt to its request, against no hook and no module. */
const MAX_RATIO = 2;

/** Measures how long the real client takes to send a turn's two steps through the proxy, for each variant. */
const timeSteps = async (size: string, firstPrompt: string) => {
  const glm = await startFake("glm");
  // Omits the preloaded loopback guard, which would slow Node's startup. Every URL is still on loopback.
  const env = buildSandboxEnv(createScriptHome(), { ...buildBackendEnv([glm]), NODE_OPTIONS: undefined });
  const { envFile } = resolvePaths(env);
  writeFileSync(
    envFile,
    serializeEnvFile({ ...UNREACHABLE_BACKENDS, PROXY_PORT: String(await findFreePort()), ...buildBackendEnv([glm]) }),
  );
  assert.equal((await runCli(["setup", "--yes"], env)).code, 0);
  const notes = join(ensureProjectDirectory(env), "notes.txt");
  writeFileSync(notes, "the kite is green");
  glm.behaviour.toolCall = { name: "Read", input: { file_path: notes } };

  const moduleOff = { enabledPlugins: { [LOCAL_PLUGIN_ID]: false } };
  const variants = [
    ["None", { ...moduleOff, disableAllHooks: true }],
    ["The hook alone", moduleOff],
    ["The module and the hook, as after setup", {}],
  ] as const;
  const clients = variants.map(([, settings]) =>
    startClientSession(
      env,
      "--model",
      "glm-5.3",
      "--permission-mode",
      "default",
      "--settings",
      JSON.stringify(settings),
    ),
  );

  let arrivals: number[] = [];
  glm.intercept = ({ method }) => {
    if (method === "POST") arrivals.push(performance.now());
    return false;
  };
  const samples = variants.map(() => ({ first: [] as number[], second: [] as number[] }));
  try {
    for (const { sendPrompt } of clients) await sendPrompt(firstPrompt);
    for (let round = -WARM_UP_ROUNDS; round < ROUNDS; round++) {
      // Rotates the order of the variants, because a client is still busy just after its response.
      for (const variantIndex of variants.map((_, offset) => (offset + round + ROUNDS) % variants.length)) {
        arrivals = [];
        glm.requests.length = 0;
        const sentAt = performance.now();
        assert.equal(await clients[variantIndex].sendPrompt("Go on."), "answer from glm");
        assert.equal(arrivals.length, 2);
        if (round < 0) continue;
        samples[variantIndex].first.push(arrivals[0] - sentAt);
        samples[variantIndex].second.push(arrivals[1] - arrivals[0]);
      }
    }
    const results = samples.map(({ first, second }) => [computeMedian(first), computeMedian(second)]);
    printHeading(
      `Time until a step's request arrives, in a session of ${size} (ms)`,
      "Check",
      "From the prompt",
      "Ratio",
      "From the previous step",
      "Ratio",
    );
    for (const [variantIndex, [name]] of variants.entries()) {
      const cells = results[variantIndex].flatMap((ms, step) => {
        const ratio = ms / results[0][step];
        const hasTarget = step === 0 && variantIndex === variants.length - 1;
        return [formatNumber(ms), hasTarget ? formatMaxRatio(ratio, MAX_RATIO) : `${formatNumber(ratio)}×`];
      });
      printRow(name, ...cells);
    }
  } finally {
    for (const { close } of clients) close();
    await runCli(["stop"], env);
    await glm.close();
  }
};

export const benchmarkPreflight = async () => {
  if (!existsSync(CLAUDE_PATH))
    return console.log("\nThe section `prompt` needs the client: run `npm ci` in test/e2e.");
  await timeSteps("short turns", "Hello.");
  await timeSteps("1 MB", shuffleExcerpts(new Random(1)).join("").slice(0, 1e6));
};
