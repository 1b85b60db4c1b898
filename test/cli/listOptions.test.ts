import { expect, test } from "vitest";
import { parseConfig } from "../../src/domain/config.ts";
import { buildRequestBody } from "../support/client.ts";
import { createUserHome, startProxy } from "../support/harness.ts";

test.each([
  ["glm,deepseek", "glm:glm-5.4[1m]"],
  ["GLM, DeepSeek", "glm:glm-5.4[1m]"],
  ["GLM-5.3", "glm-5.3[1m]"],
  ["GLM:GLM-5.3", "glm:glm-5.3[1m]"],
  ["deepseek Opus", "claude-opus-5-6"],
  ["Claude", "claude-opus-5-6"],
])("PROXY_WHEN_SPENT=%s fails over from DeepSeek to %s", async (value, expectedModel) => {
  const { fakes, post, get } = await startProxy(["claude", "glm", "deepseek"], { PROXY_WHEN_SPENT: value });
  fakes.deepseek.behaviour.quotaExhausted = true;
  await post(buildRequestBody("deepseek-v4-pro"));
  expect((await get("/_handover?model=deepseek-v4-pro")).json.standIn.model).toBe(expectedModel);
});

test.each(["GLM: Plan", "glm = plan", " Glm :PLAN, "])("PROXY_BILLING=%j sets GLM's billing mode", (value) => {
  const { values, configErrors } = parseConfig({ PROXY_BILLING: value });
  expect([values.billing, configErrors]).toEqual([new Map([["glm", "plan"]]), []]);
});

test("doctor reports each list entry that has no effect, and the proxy still starts", async () => {
  const { cli } = await createUserHome(["claude", "glm"], {
    PROXY_WHEN_SPENT: "GLM,kimi,gml-5.4",
    PROXY_BILLING: "zai:plan",
  });
  expect(await cli("start")).toMatchObject({ code: 0 });
  const { code, stdout } = await cli("doctor");
  expect(code).toBe(1);
  expect([...stdout.matchAll(/cannot fail over to "(.*?)"/g)].map(([, entry]) => entry)).toEqual(["kimi", "gml-5.4"]);
  expect(stdout).toContain('PROXY_BILLING names the unknown backend "zai"');
});
