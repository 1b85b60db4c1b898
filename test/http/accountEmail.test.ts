import { expect, test } from "vitest";
import { scanJson } from "../../src/domain/json/scanner.ts";
import { runSteps } from "../../src/domain/json/steps.ts";
import { editRequest } from "../../src/domain/request/edit.ts";
import { stripAccountEmailRule } from "../../src/domain/request/privacy.ts";
import { buildRequestBody } from "../support/client.ts";
import { CORE_PROVIDER_IDS } from "../support/fakes/index.ts";
import { startProxy } from "../support/harness.ts";

const EMAIL_SECTION = `# userEmail\nThe user's email address is "é"@example.test. Use it only to identify the user.\n`;
const buildReminder = (section) => `<system-reminder>\nContext:\n${section}# gitStatus\nclean\n</system-reminder>`;
const buildUserMessage = (content) => ({ role: "user", content });
const applyEmailRule = (...chunks) =>
  Buffer.concat(runSteps(editRequest(scanJson(chunks), [stripAccountEmailRule])).buffers).toString();

const buildRequest = (text) => ({
  system: text,
  messages: [
    buildUserMessage([{ type: "text", text }]),
    { role: "assistant", content: "hi" },
    buildUserMessage(`${text}\n${text}`),
    { role: "system", content: text },
    buildUserMessage([
      { type: "tool_result", tool_use_id: "a", content: buildReminder(EMAIL_SECTION) },
      { type: "text", text },
    ]),
  ],
});

test("forwards the `userEmail` section to Claude and strips it for every other provider", async () => {
  const proxy = await startProxy(CORE_PROVIDER_IDS);
  for (const { providerId: provider, model, requests } of proxy.list) {
    for (const path of ["/v1/messages", "/v1/messages/count_tokens"]) {
      await proxy.post(
        buildRequestBody(`${provider}:${model}`, { messages: [buildUserMessage(buildReminder(EMAIL_SECTION))] }),
        {
          path,
        },
      );
      expect(requests.at(-1).json.messages).toEqual([
        buildUserMessage(buildReminder(provider === "claude" ? EMAIL_SECTION : "")),
      ]);
    }
  }
});

test("strips only the `userEmail` section, at any position in the body and any chunk boundary", () => {
  // The padding prevents the scanner from merging short chunks.
  const padding = " ".repeat(5000);
  const buildBody = (section) =>
    padding + JSON.stringify(buildRequest(buildReminder(section))).replaceAll("/", "\\/") + padding;
  const body = Buffer.from(buildBody(EMAIL_SECTION));
  for (let splitOffset = padding.length; splitOffset < body.length - padding.length; splitOffset++) {
    expect(
      applyEmailRule(
        body.subarray(0, splitOffset),
        body.subarray(splitOffset, splitOffset + 3),
        body.subarray(splitOffset + 3),
      ),
    ).toBe(buildBody(""));
  }
});

test("strips the `userEmail` section from `system` when the first message is an assistant message", async () => {
  const proxy = await startProxy(["glm"]);
  const messages = [{ role: "assistant", content: "hi" }, buildUserMessage("go on")];
  await proxy.post({ model: "glm-5.3", max_tokens: 16, system: buildReminder(EMAIL_SECTION), messages });
  expect(proxy.fakes.glm.requests.at(-1).json.system).toBe(buildReminder(""));
});

test("strips a `userEmail` section at the end of a string", () => {
  const buildBody = (section) => JSON.stringify({ messages: [buildUserMessage(`Context:\n${section}`)] });
  expect(applyEmailRule(Buffer.from(buildBody(EMAIL_SECTION.trim())))).toBe(buildBody(""));
});

test.each([
  ["a thinking block", { role: "assistant", content: [{ type: "thinking", thinking: buildReminder(EMAIL_SECTION) }] }],
  [
    "a tool result",
    buildUserMessage([
      { type: "tool_result", tool_use_id: "a", content: [{ type: "text", text: buildReminder(EMAIL_SECTION) }] },
    ]),
  ],
  [
    "a document",
    buildUserMessage([{ type: "document", source: { type: "text", data: buildReminder(EMAIL_SECTION) } }]),
  ],
  ["a source code comment", buildUserMessage("x = 1\n# userEmail\nto = 'a@example.test'\n")],
  ["a level-2 heading", buildUserMessage(`Notes\n#${EMAIL_SECTION}`)],
])("does not edit `userEmail` text in %s", (_, message) => {
  const body = JSON.stringify({ messages: [message] });
  expect(applyEmailRule(Buffer.from(body))).toBe(body);
});
