import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { getHistoryFileName } from "../../src/domain/usage/history.ts";
import { USAGE_GROUPINGS } from "../../src/domain/usage/totals.ts";
import { resolvePaths } from "../../src/host/paths.ts";
import { getBundlePath, runNode } from "../../test/support/processes.ts";
import { Random } from "../../test/support/random.ts";
import { buildSandboxEnv } from "../../test/support/sandbox.ts";
import { createScriptHome } from "../lib/tempHome.ts";
import { formatMegabytes, formatNumber, formatTarget, measureMs, printHeading, printRow } from "./report.ts";

const REQUEST_COUNT = 500_000;
const SESSION_COUNT = 10_000;
const PROJECT_COUNT = 500;
const YEAR_MS = 365 * 24 * 3600_000;
const PRINT_PEAK_SCRIPT =
  'process.on("exit", () => console.error(/VmHWM:\\s*(\\d+)/.exec(fs.readFileSync("/proc/self/status", "utf8"))[1]))';

export const benchmarkUsage = async () => {
  const env = buildSandboxEnv(createScriptHome());
  const { usageDir } = resolvePaths(env);
  const random = new Random(1);
  const months = new Map<string, string[]>();
  const projects = Array.from({ length: PROJECT_COUNT }, (_, index) => `/home/user/src/company/service-${index}`);
  let session = { id: "", project: "" };
  for (let index = 0; index < REQUEST_COUNT; index++) {
    if (index % (REQUEST_COUNT / SESSION_COUNT) === 0)
      session = { id: randomUUID(), project: projects[random.nextInt(PROJECT_COUNT)] ?? "" };
    const time = Math.round(Date.now() - YEAR_MS * (1 - index / REQUEST_COUNT));
    const tokens = [3000, 2000, 200_000, 5000].map((maxTokens) => random.nextInt(maxTokens));
    const call = [time, "openrouter", `vendor/model-${random.nextInt(12)}`, "estimated", ...tokens, 0.012345];
    const agent = random.nextInt(4) === 0 ? `a${session.id.slice(-12)}` : null;
    months
      .getOrInsert(getHistoryFileName(time), [])
      .push(JSON.stringify([...call, `member-${random.nextInt(20)}`, session.id, session.project, agent]));
  }
  mkdirSync(usageDir, { recursive: true });
  for (const [name, lines] of months) writeFileSync(join(usageDir, name), lines.join("\n"));

  printHeading(
    `\`cc-proxy usage\` over a year: ${REQUEST_COUNT} requests, ${SESSION_COUNT} sessions, ${PROJECT_COUNT} projects`,
    "Arguments",
    "ms",
    "Peak memory",
  );
  const measureUsage = async (label: string, args: string[], requestCount: number) => {
    let peak = 0;
    const ms = await measureMs(async () => {
      const { stdout, stderr } = await runNode(
        ["-e", `${PRINT_PEAK_SCRIPT}; import(process.argv[1])`, getBundlePath("cc-proxy"), "usage", ...args],
        env,
      );
      assert.match(stdout, new RegExp(`Total: ${requestCount} requests`));
      peak = Number(stderr) * 1024;
    });
    printRow(
      label,
      `${formatNumber(ms)} ${formatTarget("≤ 2000", ms <= 2000)}`,
      `${formatMegabytes(peak)} ${formatTarget("≤ 200", peak <= 200 * 2 ** 20)}`,
    );
  };
  for (const grouping of USAGE_GROUPINGS)
    await measureUsage(`--by ${grouping}`, ["--since", "400d", "--by", grouping], REQUEST_COUNT);
  await measureUsage("--session, as in /cost", ["--session", session.id], REQUEST_COUNT / SESSION_COUNT);
};
