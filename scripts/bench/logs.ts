import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { loadConfig } from "../../src/host/loadConfig.ts";
import { resolvePaths } from "../../src/host/paths.ts";
import { getBundlePath, runNode } from "../../test/support/processes.ts";
import { buildSandboxEnv } from "../../test/support/sandbox.ts";
import { createScriptHome } from "../lib/tempHome.ts";
import { formatNumber, measureMs, printHeading, printRow } from "./report.ts";

const SMALL_RECORD_COUNT = 100;
const RUN_COUNT = 3;
const ARGUMENT_LISTS = [[], ["--errors"], ["00000000"], ["--json", "-n", "1000"]];

/** Only the oldest record is a failure, so that `--errors` and its id both search the whole log. */
const serializeRecord = (index: number): string =>
  `${JSON.stringify({
    time: new Date(index * 1000).toISOString(),
    id: index.toString(16).padStart(8, "0"),
    session: "3f2b8c1e-7a4d-4e9b-b6c5-0d1e2f3a4b5c",
    project: "/home/user/project",
    method: "POST",
    path: "/v1/messages",
    asked: "glm-5.3",
    backend: "glm",
    status: index === 0 ? 500 : 200,
    durationMs: 1234.5,
    edits: ["billing block"],
    outcome: index === 0 ? "upstream failed" : "completed",
  })}\n`;

const serializeRecords = (startIndex: number, count: number): string =>
  Array.from({ length: count }, (_, offset) => serializeRecord(startIndex + offset)).join("");

export const benchmarkLogs = async () => {
  const env = buildSandboxEnv(createScriptHome());
  const paths = resolvePaths(env);
  const logFile = paths.defaultLogFile;
  const { logMaxBytes } = loadConfig(paths).config;
  mkdirSync(dirname(logFile), { recursive: true });
  printHeading(
    "`cc-proxy logs`, in ms",
    "Records",
    ...ARGUMENT_LISTS.map((args) => `\`${["logs", ...args].join(" ")}\``),
  );
  for (const recordCount of [SMALL_RECORD_COUNT / 2, Math.floor(logMaxBytes / serializeRecord(1).length)]) {
    writeFileSync(`${logFile}.1`, serializeRecords(0, recordCount));
    writeFileSync(logFile, serializeRecords(recordCount, recordCount));
    const cells: string[] = [];
    for (const args of ARGUMENT_LISTS) {
      const runCommand = async () =>
        assert.match((await runNode([getBundlePath("cc-proxy"), "logs", ...args], env)).stdout, /glm-5\.3/);
      const durations: number[] = [];
      for (let run = 0; run < RUN_COUNT; run++) durations.push(await measureMs(runCommand));
      cells.push(formatNumber(Math.min(...durations)));
    }
    printRow(String(2 * recordCount), ...cells);
  }
};
