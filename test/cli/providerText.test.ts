import { expect, test } from "vitest";
import { createUserHome, stubResponse } from "../support/harness.ts";
import { getBundlePath, runNode } from "../support/processes.ts";

const ESCAPE_SEQUENCES = "\x1b[2J\x9b2J\u202e";

test("the statusline and status escape a provider's currency", async () => {
  const { cli, env, fakes } = await createUserHome(["deepseek"]);
  stubResponse(fakes.deepseek, 200, { balance_infos: [{ currency: ESCAPE_SEQUENCES, total_balance: "8.00" }] });
  await cli("refresh-gauges");
  const { stdout: jsonText } = await cli("status", "--json");
  expect(JSON.parse(jsonText).quotas[0].currency).toBe(ESCAPE_SEQUENCES);
  for (const text of [
    (await runNode([getBundlePath("statusline")], env)).stdout,
    (await cli("status")).stdout,
    jsonText,
  ])
    expect(text).toContain("\\u001b[2J\\u009b2J\\u202e");
});

test("models and setup print no control character from a provider's model list", async () => {
  const { cli, fakes } = await createUserHome(["lmstudio"]);
  stubResponse(fakes.lmstudio, 200, { data: [{ id: `a${ESCAPE_SEQUENCES}b`, name: ESCAPE_SEQUENCES }] });
  for (const args of [["models"], ["models", "--json"], ["setup", "--dry-run", "--yes"], ["doctor"]]) {
    const { stdout, stderr } = await cli(...args);
    expect(stdout, args.join(" ")).toContain("lmstudio");
    for (const character of "\x1b\x9b\u202e") expect(stdout + stderr, args.join(" ")).not.toContain(character);
  }
});
