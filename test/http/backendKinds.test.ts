import { expect, test } from "vitest";
import { buildRequestBody } from "../support/client.ts";
import { createUserHome, startFakes, startProxy } from "../support/harness.ts";

const PDF = { type: "document", source: { type: "base64", media_type: "application/pdf", data: "JVBERi0=" } };

test.each([
  ["a backend of kind `gateway`", "box", "gateway", "odd-model", true],
  ["a private-network server with a Claude model", "box", undefined, "claude-opus-5", true],
  ["a private-network server with an unknown model", "box", undefined, "odd-model", false],
  ["a backend of kind `local`", "box", "local", "claude-opus-5", false],
  ["a vllm backend with a Claude model id", "vllm", undefined, "claude-opus-5", false],
])("%s gets a hashed account id, and a PDF only if it is a gateway", async (_, name, kind, model, isPdfForwarded) => {
  const server = (await startFakes(["claude"])).fakes.claude;
  const prefix = `PROXY_BACKEND_${name.toUpperCase()}`;
  const { post } = await startProxy([], {
    [`${prefix}_URL`]: server.baseUrl,
    [`${prefix}_KEY`]: "k",
    [`${prefix}_KIND`]: kind,
  });
  await post(
    buildRequestBody(`${name}:${model}`, { messages: [{ role: "user", content: [PDF] }], metadata: { user_id: "me" } }),
  );
  const { json, headers } = server.requests.at(-1);
  expect([json.messages[0].content[0].type === "document", json.metadata.user_id.length]).toEqual([isPdfForwarded, 64]);
  expect(headers.authorization).toBe("Bearer k");
});

test("a second plan of one provider has a separate quota status, model list, quota error and log entry", async () => {
  const secondGlm = (await startFakes(["glm"])).fakes.glm;
  const secondPlanEnv = { PROXY_BACKEND_GLM_2_URL: secondGlm.baseUrl, PROXY_BACKEND_GLM_2_KEY: secondGlm.key };
  const { cli } = await createUserHome(["glm"], { ...secondPlanEnv, PROXY_BILLING: "glm_2:plan" });
  expect(JSON.parse((await cli("status", "--json")).stdout).quotas).toMatchObject([
    { backend: "glm", kind: "window" },
    { backend: "glm_2", kind: "window" },
  ]);
  expect((await cli("models")).stdout).toMatch(/glm_2:glm-5\.3 +glm_2 +1M +prepaid plan/);

  const { post, log } = await startProxy(["glm"], secondPlanEnv);
  secondGlm.behaviour.quotaExhausted = true;
  expect(await post(buildRequestBody("glm_2:glm-5.3"))).toMatchObject({
    status: 402,
    text: expect.stringContaining("GLM (glm_2)"),
  });
  expect((await post(buildRequestBody("glm-5.3"))).status).toBe(200);
  await expect.poll(() => log.map(({ backend }) => backend)).toEqual(["glm_2", "glm"]);
});

test("`doctor` fails a backend whose Messages path returns 404", async () => {
  const { cli, fakes, writeEnvFile } = await createUserHome(["glm"]);
  writeEnvFile({ PROXY_BACKEND_GLM_URL: `${fakes.glm.origin}/api/wrong` });
  expect((await cli("doctor")).stdout).toMatch(/FAIL +glm .*\/api\/wrong\/v1\/messages returned HTTP 404/);
});
