import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { SSE_HEADERS, serializeSse } from "../support/client.ts";
import { exhaustClaudeQuota } from "../support/fakes/providers/claude.ts";
import { stubResponse } from "../support/harness.ts";
import { waitUntil } from "../support/processes.ts";
import { createUserWithFailover, selectSecondOption } from "./failoverUser.ts";

const fetchProxyPid = (url: string): Promise<number | undefined> =>
  fetch(`${url}/_status`).then(
    async (response) => ((await response.json()) as any).pid,
    () => undefined,
  );

test("a rejection that the previous process relays during `cc-proxy restart` starts a failover", async () => {
  const { fakes, runPrompt, cli, url } = await createUserWithFailover();
  const previousPid = await fetchProxyPid(url);
  let sendRejection: () => void;
  fakes.glm.intercept = ({ json }, response) => {
    if (!json?.messages) return false;
    fakes.glm.intercept = undefined;
    fakes.glm.behaviour.quotaExhausted = true;
    const error = { code: "1113", message: "Insufficient balance or no resource package. Please recharge." };
    sendRejection = () =>
      response.writeHead(429, { "content-type": "application/json" }).end(JSON.stringify({ error }));
    return true;
  };
  const run = runPrompt("--model=glm-5.3");
  await waitUntil(() => sendRejection !== undefined, 30_000);
  const restart = cli("restart");
  await waitUntil(async () => (await fetchProxyPid(url)) !== previousPid, 30_000);
  sendRejection();
  expect(await run).toMatchObject({ code: 0, result: "answer from deepseek" });
  await restart;
});

test("the dialog accepts its own offer after the proxy is killed", async () => {
  const { fakes, openSession, url } = await createUserWithFailover("");
  const terminal = await openSession();
  exhaustClaudeQuota(fakes.claude);
  await terminal.submitText("First.");
  await terminal.waitForScreen(/Fail over to which model/);
  process.kill(await fetchProxyPid(url), "SIGKILL");
  await selectSecondOption(terminal);
  await terminal.waitForScreen(/When should/);
  await sleep(500);
  await terminal.submitText("");
  await terminal.waitForScreen(/answer from deepseek/);
});

test.each([
  ["an incomplete text block", []],
  ["a complete text block", [{ type: "content_block_stop", index: 0 }]],
])("a quota error after %s starts a failover", async (_, laterEvents) => {
  const { fakes, runPrompt } = await createUserWithFailover();
  fakes.glm.intercept = ({ json }, response) => {
    if (!json?.messages) return false;
    fakes.glm.intercept = undefined;
    fakes.glm.behaviour.quotaExhausted = true;
    const usage = { input_tokens: 1, output_tokens: 1 };
    const events = [
      {
        type: "message_start",
        message: { id: "msg_1", type: "message", role: "assistant", model: json.model, content: [], usage },
      },
      { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
      { type: "content_block_delta", index: 0, delta: { type: "text_delta", text: "Partial text" } },
      ...laterEvents,
      { type: "error", error: { type: "api_error", message: "Insufficient balance" } },
    ];
    response.writeHead(200, SSE_HEADERS).end(events.map((event) => serializeSse(event)).join(""));
    return true;
  };
  const { code, result, stdout } = await runPrompt("--model=glm-5.3");
  expect([code, result, stdout.includes("API Error")]).toEqual([0, "answer from deepseek", false]);
});

test('"Wait for the reset" waits at a provider\'s limit until Esc or the reset', async () => {
  const { fakes, openSession, getStatuses } = await createUserWithFailover("");
  const terminal = await openSession("--model=glm-5.3");
  const selectWaitOption = async (prompt: string, resetSeconds: number) => {
    const error = { code: "1308", message: "Usage limit reached for 5 hour." };
    stubResponse(fakes.glm, 429, { error }, { "retry-after": String(resetSeconds) });
    await terminal.submitText(prompt);
    await terminal.waitForScreen(/\d\. Wait for the reset/);
    await sleep(500);
    terminal.pressKey(/(\d)\. Wait for the reset/.exec(terminal.readScreen())[1]);
    await terminal.waitForScreen(/Waiting for GLM until \d\d:\d\d\. Press Esc/);
  };
  await selectWaitOption("First.", 3600);
  terminal.pressKey("Escape");
  await waitUntil(() => !terminal.readScreen().includes("Waiting for GLM"));
  await sleep(500);
  terminal.pressKey("C-u");
  await selectWaitOption("Second.", 6);
  fakes.glm.intercept = undefined;
  await terminal.waitForScreen(/answer from glm/);
  expect([terminal.readScreen().includes("Waiting for GLM"), getStatuses()[2]]).toEqual([false, []]);
});
