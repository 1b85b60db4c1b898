import { join } from "node:path";
import { expect, test } from "vitest";
import { getHistoryFileName } from "../../src/domain/usage/history.ts";
import { formatLocalDate, getStartOfDay } from "../../src/domain/usage/period.ts";
import { buildRequestBody, sendRequest } from "../support/client.ts";
import { createUserHome, putFile, stubResponse } from "../support/harness.ts";

const HOUR_MS = 3600_000;

/** Creates a user whose history has `entries`, each in the file of its month. */
async function createUserWithHistory(entries: any[][]) {
  const user = await createUserHome([]);
  for (const [fileName, monthEntries] of Map.groupBy(entries, ([time]) => getHistoryFileName(time)))
    putFile(join(user.paths.usageDir, fileName), monthEntries.map((entry) => JSON.stringify(entry)).join("\n"));
  const getRows = async (...args: string[]) => JSON.parse((await user.cli("usage", "--json", ...args)).stdout).rows;
  return { ...user, getRows };
}

const buildEntry = (time: number, tokens: number, dollars: number, ...trailingFields: unknown[]) =>
  [time, "kimi", "kimi-k3", "charged", tokens, 0, null, null, dollars].concat(trailingFields as never[]);

test("`usage` groups by project, session and day, includes lines from 1.2, and charts cost", async () => {
  const [today, yesterday, earlierDay] = [0, -1, -2].map((offset) => getStartOfDay(Date.now(), offset));
  const { cli, getRows } = await createUserWithHistory([
    buildEntry(earlierDay, 7, 1),
    buildEntry(earlierDay, 7, 1, "ana"),
    buildEntry(yesterday, 5, 0.2, null, "s1", null, null),
    buildEntry(yesterday, 5, 7, null, "s1", "/work/api\x1b", null),
    buildEntry(today, 9000, 0.12, null, "s2", "/work/web", "a1"),
  ]);
  expect(await getRows("--since", "7d", "--by", "project")).toMatchObject([
    { project: "/work/api\x1b", cost_usd: 7 },
    { project: null, requests: 3, cost_usd: 2.2 },
    { project: "/work/web", cost_usd: 0.12 },
  ]);
  expect(await getRows("--since", "7d", "--by", "session")).toMatchObject([
    { session: "s1", project: "/work/api\x1b", cost_usd: 7.2 },
    { session: null, project: null, requests: 2 },
    { session: "s2", project: "/work/web" },
  ]);
  expect(await getRows("--since", "7d", "--by", "day")).toMatchObject(
    [earlierDay, yesterday, today].map((day) => ({ day: formatLocalDate(day) })),
  );
  expect(await getRows("--session", "s1")).toMatchObject([{ backend: "kimi", requests: 2 }]);
  expect((await cli("usage", "--since", "7d", "--by", "project")).stdout).toMatch(
    /PROJECT .*\n\/work\/api\\u001b .*\n\(unknown\) .*Cost by day\n\S+ +\$2.00 +█{6}\n\S+ +\$7.20 +█{20}\n\S+ +\$0.12 +█\n$/s,
  );
});

test("`usage --since` and `--until` accept named days and durations, and reject an empty period", async () => {
  const now = Date.now();
  const [today, yesterday] = [getStartOfDay(now), getStartOfDay(now, -1)];
  const { cli, getRows } = await createUserWithHistory([
    buildEntry(getStartOfDay(now, -70), 1, 0),
    buildEntry(yesterday, 10, 0),
    buildEntry(today - 1, 100, 0),
    buildEntry(today, 1000, 0),
  ]);
  const getTokens = async (...args: string[]) => (await getRows(...args))[0].input_tokens;
  expect(await getTokens("--since", "Yesterday", "--until", "yesterday")).toBe(110);
  expect(await getTokens("--until", formatLocalDate(yesterday))).toBe(111);
  expect(await getTokens("--until", "2d")).toBe(1);
  expect((await cli("usage", "--since", "yesterday", "--until", "yesterday")).stdout).toContain(
    `Usage on ${formatLocalDate(yesterday)}\n`,
  );
  expect((await cli("usage", "--since", "today", "--until", "yesterday")).stderr).toContain("is not before --until");
  expect((await cli("usage", "--until", "soon")).stderr).toContain('Invalid --until value "soon"');

  const recent = await createUserWithHistory([25, 23].map((hours) => buildEntry(now - hours * HOUR_MS, hours, 0)));
  expect(await recent.getRows("--since", "24h")).toMatchObject([{ input_tokens: 23 }]);
});

test("`status` and `usage` warn about a backend that misses the cache on consecutive steps", async () => {
  const user = await createUserHome(["deepseek"]);
  await user.cli("start");
  const sendSteps = async (session: string, readTokens: number) => {
    const usage = { input_tokens: 50_000 - readTokens, cache_read_input_tokens: readTokens, output_tokens: 1 };
    stubResponse(user.fakes.deepseek, 200, { type: "message", role: "assistant", content: [], usage });
    const headers = { "x-claude-code-session-id": session };
    for (let step = 0; step < 7; step++)
      await sendRequest(user.getBaseUrl(), { body: buildRequestBody("deepseek-v4-pro"), headers });
  };
  await sendSteps("11111111-cached", 49_000);
  await sendSteps("22222222-uncached", 0);
  expect((await user.cli("status")).stdout.match(/^cache: .*?,/gm)).toEqual([
    expect.stringContaining("deepseek missed the prompt cache on 6 steps of session 22222222,"),
  ]);
  await user.cli("stop");
  expect((await user.cli("usage", "--since", "1h")).stdout).toContain("deepseek missed the prompt cache on 6 steps");
  expect(JSON.parse((await user.cli("usage", "--since", "1h", "--json")).stdout).cache_misses).toEqual([
    { backend: "deepseek", steps: 6 },
  ]);
});
