import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { getHistoryFileName } from "../../src/domain/usage/history.ts";
import { formatLocalDate, getStartOfDay } from "../../src/domain/usage/period.ts";
import { tryReadFile } from "../../src/host/fs.ts";
import { buildRequestBody, sendRequest } from "../support/client.ts";
import { createUserHome, putFile } from "../support/harness.ts";
import { expectPrivateMode } from "../support/platform.ts";
import { waitUntil } from "../support/processes.ts";

const DAY_MS = 24 * 3600_000;
const getUsageRows = async ({ cli }, ...args) => JSON.parse((await cli("usage", "--json", ...args)).stdout).rows;

test("usage history survives a restart, a truncated line and log rotation, contains no prompt, and is readable while the proxy is down", async () => {
  const user = await createUserHome(["glm", "kimi"], { PROXY_LOG_MAX_BYTES: "10" });
  expect((await user.cli("usage")).stdout).toContain("No usage today");
  const historyFile = join(user.paths.usageDir, getHistoryFileName(Date.now()));
  for (const fake of user.list) fake.behaviour.inputTokens = 1_000_000;
  for (const iteration of [1, 2]) {
    await user.cli("start");
    for (const model of ["glm:glm-5.4", "kimi-k3", "glm-none"])
      await sendRequest(user.getBaseUrl(), { body: buildRequestBody(model, { stream: true }) });
    await sendRequest(user.getBaseUrl(), { body: buildRequestBody("glm-5.4"), path: "/v1/messages/count_tokens" });
    await user.cli("stop");
    await waitUntil(() => tryReadFile(historyFile)?.match(/kimi-k3/g)?.length === iteration);
    appendFileSync(historyFile, '\n[1799000000000,"glm","glm-');
  }
  const tokens = { requests: 2, input_tokens: 2_000_000, output_tokens: 24 };
  expect(await getUsageRows(user)).toEqual([
    { backend: "glm", model: "glm-5.4", ...tokens },
    { backend: "kimi", model: "kimi-k3", ...tokens, cost_usd: 6.00036, cost_is_estimate: true },
  ]);
  expect((await user.cli("usage")).stdout).toMatch(
    /glm-5.4 +2 +2.00M +24 +- +- +- +unknown\n.*~\$6.00\n.*~ marks an estimate.*PROXY_BILLING=glm:plan /s,
  );
  expect(readFileSync(historyFile, "utf8")).not.toContain("hello");
  expectPrivateMode(historyFile);
});

test("`usage --since` extends the period, prints a bar for each day, and rejects invalid values", async () => {
  const user = await createUserHome([]);
  const noon = getStartOfDay(Date.now()) + DAY_MS / 2;
  const entries = [
    [0, 10, 90],
    [2, 100, 900],
    [2, null, null],
    [7, 5, 5],
  ];
  const lines = entries.map(([daysAgo, inputTokens, cacheReadTokens]) =>
    JSON.stringify([noon - daysAgo * DAY_MS, "glm", "m\x1b", "plan", inputTokens, null, cacheReadTokens, null, null]),
  );
  putFile(join(user.paths.usageDir, getHistoryFileName(noon)), `\ufeff${lines.join("\r\n")}`);
  const expectedWeekRow = {
    backend: "glm",
    model: "m\x1b",
    requests: 3,
    input_tokens: 110,
    cache_read_input_tokens: 990,
    requests_without_usage: 1,
  };
  expect(await getUsageRows(user, "--since", "7d")).toEqual([expectedWeekRow]);
  expect(await getUsageRows(user, "--since", formatLocalDate(noon - 7 * DAY_MS))).toMatchObject([{ requests: 4 }]);
  expect((await user.cli("usage", "--since", "7d")).stdout).toMatch(
    /m\\u001b .* 90% .*without usage data: 1.*1.00K +█{20}\n\S+ +0\n\S+ +100 +██\n$/s,
  );
  for (const invalidValue of ["7", "0d", "2027-02-30", "01/02/2027", "2999-01-01"])
    expect((await user.cli("usage", "--since", invalidValue)).stderr).toContain("such as 7d");
});

test("a day's bar sums all of its 15-minute buckets", async () => {
  const user = await createUserHome([]);
  const [start, end] = [getStartOfDay(Date.now(), -1), getStartOfDay(Date.now()) - 1];
  const lines = [
    [start, 1],
    [start + 1, 20],
    [start + DAY_MS / 2, 300],
    [end, 400],
  ].map(([time, inputTokens]) => JSON.stringify([time, "glm", "m", "plan", inputTokens, null, null, null, null]));
  putFile(join(user.paths.usageDir, getHistoryFileName(start + DAY_MS / 2)), lines.join("\n"));
  expect((await user.cli("usage", "--since", "7d")).stdout).toMatch(new RegExp(`${formatLocalDate(start)} +721 +█`));
});

test("requests succeed and are logged when the usage history is not writable", async () => {
  const user = await createUserHome(["glm"]);
  putFile(user.paths.usageDir, "a regular file instead of the directory");
  await user.cli("start");
  expect((await sendRequest(user.getBaseUrl(), { body: buildRequestBody("glm-5.4") })).status).toBe(200);
  await waitUntil(() => tryReadFile(user.paths.defaultLogFile)?.includes('"output_tokens":12'));
});
