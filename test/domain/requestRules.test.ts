import { createHash } from "node:crypto";
import { describe, expect, test } from "vitest";
import { buildOutboundHeaders } from "../../src/domain/headers.ts";
import { scanJson } from "../../src/domain/json/scanner.ts";
import { runSteps } from "../../src/domain/json/steps.ts";
import { BUILT_IN_PROVIDERS } from "../../src/domain/providers/builtIn/index.ts";
import { getRequestRules } from "../../src/domain/providers/provider.ts";
import { filterRulesByModel, PLACEHOLDER_BLOCK } from "../../src/domain/request/draft.ts";
import { editRequest } from "../../src/domain/request/edit.ts";
import { replaceImagesRule } from "../../src/domain/request/media.ts";
import { isTextOnlyAtProvider, kimiModelRule } from "../../src/domain/request/modelRules.ts";
import { buildRequestWithMessages, generateHistory } from "../support/histories.ts";
import { serializeIrregularly } from "../support/jsonProperties.ts";
import { forEachSeed } from "../support/random.ts";

const findProvider = (id) => BUILT_IN_PROVIDERS.find((provider) => provider.id === id);
/** Returns the request rules for `target`, which is a backend id or `backend:model`. */
const getRules = (target) => {
  const [id, model] = target.split(":");
  const imageRules = isTextOnlyAtProvider(findProvider(id), model) ? [replaceImagesRule] : [];
  return filterRulesByModel([...imageRules, kimiModelRule, ...getRequestRules(findProvider(id))], model);
};
const editChunks = (id, chunks) =>
  Buffer.concat(runSteps(editRequest(scanJson(chunks), getRules(id))).buffers).toString();
const editText = (id, text) => editChunks(id, [Buffer.from(text)]);
const editBody = (id, body) => JSON.parse(editText(id, JSON.stringify(body)));
const editMessages = (id, ...messages) => editBody(id, { messages }).messages;
const editAssistantBlocks = (id, ...content) => editMessages(id, buildAssistantMessage(...content))[0].content;

const buildUserMessage = (...content) => ({ role: "user", content });
const buildAssistantMessage = (...content) => ({ role: "assistant", content });
const systemMessage = { role: "system", content: "note" };
const textBlock = { type: "text", text: "hi" };
const buildThinkingBlock = (signature) => ({ type: "thinking", thinking: "hm", signature });
const shortSignatureThinking = buildThinkingBlock("f".repeat(128));
const longSignatureThinking = buildThinkingBlock("E".repeat(129));
const redactedThinking = { type: "redacted_thinking", data: "EmwK" };
const openRouterRedactedThinking = { type: "redacted_thinking", data: "openrouter.reasoning:e30=" };
const buildToolUse = (id) => ({ type: "tool_use", id, name: "Bash", input: {} });
const buildToolResult = (id, content = "ok") => ({ type: "tool_result", tool_use_id: id, content });

describe("thinking blocks from other providers", () => {
  const unsignedThinking = buildThinkingBlock(undefined);
  test.each([
    ["claude", [longSignatureThinking, redactedThinking]],
    ["glm", [unsignedThinking, shortSignatureThinking]],
    ["deepseek", [unsignedThinking, shortSignatureThinking]],
    ["qwen", [unsignedThinking, shortSignatureThinking]],
    ["kimi", [unsignedThinking, shortSignatureThinking, longSignatureThinking]],
    ["minimax", [unsignedThinking, shortSignatureThinking, longSignatureThinking]],
    ["lmstudio", [unsignedThinking, shortSignatureThinking, longSignatureThinking]],
    [
      "openrouter",
      [unsignedThinking, shortSignatureThinking, longSignatureThinking, redactedThinking, openRouterRedactedThinking],
    ],
  ])("%s receives only the thinking blocks that it could have produced", (id, expectedBlocks) => {
    expect(
      editAssistantBlocks(
        id,
        unsignedThinking,
        shortSignatureThinking,
        longSignatureThinking,
        redactedThinking,
        openRouterRedactedThinking,
        textBlock,
      ),
    ).toEqual([...expectedBlocks, textBlock]);
  });

  test("signature length is measured in characters, not in escaped bytes", () => {
    const body = JSON.stringify({
      messages: [buildAssistantMessage(buildThinkingBlock("/".repeat(128)), textBlock)],
    }).replaceAll("/", "\\/");
    expect(JSON.parse(editText("claude", body)).messages).toEqual([buildAssistantMessage(textBlock)]);
  });
});

test.each(["glm", "lmstudio", "claude"])("on %s, a max_tokens of 64000 is forwarded unchanged", (id) => {
  expect(editBody(id, { max_tokens: 64_000, thinking: { type: "adaptive" }, messages: [] }).max_tokens).toBe(64_000);
});

test.each(["glm", "lmstudio"])(
  "on %s, the initial tools remain a prefix of the tool list when deferred tools are loaded",
  (id) => {
    const buildTool = (name) => ({ name, ...(/^[a-z]|Placeholder/.test(name) && { defer_loading: true }) });
    const getUpstreamTools = (...names) => editBody(id, { tools: names.map(buildTool), messages: [] }).tools;
    const initialTools = getUpstreamTools("A", "DeferredToolPlaceholder", "W");
    for (const names of [
      ["a", "b", "A", "DeferredToolPlaceholder", "W"],
      ["A", "a", "DeferredToolPlaceholder", "W", "b"],
      ["A", "DeferredToolPlaceholder", "W", "a", "b"],
    ])
      expect(getUpstreamTools(...names)).toEqual([...initialTools, ...getUpstreamTools("a", "b")]);
    expect(initialTools.map(({ name }) => name)).toEqual(["A", "DeferredToolPlaceholder", "W"]);
  },
);

describe.each(["deepseek", "kimi"])("the required thinking block on %s", (id) => {
  const emptyThinking = { type: "thinking", thinking: "", signature: "" };
  test("is prepended to a tool call message that has no thinking block", () => {
    expect(editAssistantBlocks(id, redactedThinking, textBlock, buildToolUse("a"))).toEqual([
      emptyThinking,
      textBlock,
      buildToolUse("a"),
    ]);
    expect(editAssistantBlocks(id, shortSignatureThinking, buildToolUse("a"))).toEqual([
      shortSignatureThinking,
      buildToolUse("a"),
    ]);
    expect(editAssistantBlocks(id, textBlock)).toEqual([textBlock]);
  });
  test("is not added when thinking is disabled", () => {
    const body = { thinking: { type: "disabled" }, messages: [buildAssistantMessage(buildToolUse("a"))] };
    expect(editBody(id, body)).toEqual(body);
  });
});

test.each(["claude", "deepseek"])(
  "removes another provider's server tool calls and their later results for %s",
  (id) => {
    const buildServerToolUse = (callId) => ({ type: "server_tool_use", id: callId, name: "web_search", input: {} });
    const nativeBlocks = [
      buildServerToolUse("srvtoolu_1"),
      { type: "web_search_tool_result", tool_use_id: "srvtoolu_1" },
    ];
    const precedingMessage = buildUserMessage(buildToolResult("call_1"));
    expect(
      editMessages(
        id,
        precedingMessage,
        buildAssistantMessage(
          buildServerToolUse("call_1"),
          buildToolResult("call_1"),
          buildServerToolUse(),
          ...nativeBlocks,
        ),
        buildUserMessage(buildToolResult("call_1"), textBlock),
      ),
    ).toEqual([precedingMessage, buildAssistantMessage(...nativeBlocks), buildUserMessage(textBlock)]);
  },
);

test("rewrites tool ids to be valid for Claude, keeping them paired and distinct", () => {
  const ids = ["a.b", "a:b", "", "functions.Bash:0", "ok_-1"];
  const [calls, results] = editMessages(
    "claude",
    buildAssistantMessage(...ids.map(buildToolUse)),
    buildUserMessage(...ids.map((id) => buildToolResult(id))),
  );
  const mappedIds = calls.content.map(({ id }) => id);
  for (const id of mappedIds) expect(id).toMatch(/^[a-zA-Z0-9_-]+$/);
  expect(new Set(mappedIds).size).toBe(ids.length);
  expect(mappedIds.at(-1)).toBe("ok_-1");
  expect(results.content.map((block) => block.tool_use_id)).toEqual(mappedIds);
  expect(editAssistantBlocks("kimi", shortSignatureThinking, buildToolUse("functions.Bash:0"))[1].id).toBe(
    "functions.Bash:0",
  );
});

test("removes an empty text block and keeps a whitespace-only one", () => {
  const whitespaceBlock = { type: "text", text: " " };
  expect(editAssistantBlocks("claude", { type: "text", text: "" }, whitespaceBlock)).toEqual([whitespaceBlock]);
});

const buildTextBlock = (text) => ({ type: "text", text });

describe("role alternation for a local server", () => {
  const note = buildTextBlock("\n\nnote");
  test("merges a system message into the adjacent user message, or converts it to one", () => {
    expect(
      editMessages("lmstudio", { role: "user", content: "hi" }, systemMessage, buildUserMessage(textBlock)),
    ).toEqual([buildUserMessage(textBlock, note, buildTextBlock("\n\nhi"))]);
    expect(editMessages("lmstudio", buildAssistantMessage(textBlock), systemMessage)[1]).toEqual({
      role: "user",
      content: "note",
    });
    expect(editMessages("lmstudio", buildAssistantMessage(textBlock), { ...systemMessage, content: [] })).toEqual([
      buildAssistantMessage(textBlock),
    ]);
    expect(editMessages("glm", buildUserMessage(textBlock), systemMessage)[1]).toEqual(systemMessage);
  });
  test("moves text that follows a tool result into the result, with its cache_control", () => {
    const cache_control = { type: "ephemeral" };
    const toolAdditionMessage = { role: "system", content: [{ type: "tool_addition", tool: { name: "T" } }] };
    const content = [buildTextBlock("ok"), buildTextBlock("\n\nhi"), note, buildTextBlock("\n\nTool available: T")];
    expect(
      editMessages(
        "lmstudio",
        buildUserMessage(buildToolResult("a"), buildToolResult("b"), { ...textBlock, cache_control }),
        systemMessage,
        toolAdditionMessage,
      ),
    ).toEqual([buildUserMessage(buildToolResult("a"), { ...buildToolResult("b", content), cache_control })]);
  });
  test("redacts the account's email address in merged text", () => {
    const content = "a\n# userEmail\nThe user's email address is me@example.com.";
    for (const firstBlock of [textBlock, buildToolResult("a")])
      expect(
        JSON.stringify(editMessages("lmstudio", buildUserMessage(firstBlock), { ...systemMessage, content })),
      ).not.toContain("example");
  });
  test("leaves no system message or consecutive user messages in any generated history", () => {
    forEachSeed(300, (random) => {
      const roles = editMessages("lmstudio", ...generateHistory(random)).map(({ role }) => role);
      expect(roles.join()).not.toMatch(/system|user,user/);
    });
  });
});

test.each(["kimi", "qwen", "lmstudio"])("replaces a document block with a note or its text for %s", (id) => {
  const pdf = { type: "document", source: { type: "base64", data: "JVBERg==" } };
  const note = buildTextBlock(expect.stringContaining("left out"));
  expect(editMessages(id, buildUserMessage(buildToolResult("a", [pdf])))).toEqual([
    buildUserMessage(buildToolResult("a", [note])),
  ]);
  expect(editMessages(id, buildUserMessage(pdf, { ...pdf, source: { type: "text", data: "hi" } }))).toEqual([
    buildUserMessage(note, textBlock),
  ]);
});

test("moves an image after the tool results for a local server, and adds a note for the model", () => {
  const image = { type: "image", source: { data: "AA==" } };
  const [movedImageNote, attachedImageNote] = ["follows", "cannot see it"].map((substring) =>
    buildTextBlock(expect.stringContaining(substring)),
  );
  expect(editMessages("lmstudio", buildUserMessage(buildToolResult("a", [image]), buildToolResult("b")))).toEqual([
    buildUserMessage(buildToolResult("a", [movedImageNote]), buildToolResult("b"), image, attachedImageNote),
  ]);
  expect(editMessages("lmstudio", buildUserMessage(image))).toEqual([buildUserMessage(image, attachedImageNote)]);
});

test("on OpenRouter, keeps Anthropic-only fields and beta values only for Anthropic's models", () => {
  const body = { context_management: {}, tools: [{ name: "T", defer_loading: true }] };
  const betas = "context-management-2025-06-27,effort-2025-11-24, advanced-tool-use-2025-11-20";
  const getBetaHeader = (model) =>
    buildOutboundHeaders(
      ["Anthropic-Beta", betas],
      { provider: findProvider("openrouter") } as any,
      () => false,
      model,
    )[1];
  expect([editBody("openrouter:z-ai/glm-5.4", body), getBetaHeader("z-ai/glm-5.4")]).toEqual([
    { tools: [{ name: "T" }] },
    "effort-2025-11-24",
  ]);
  expect([editBody("openrouter:anthropic/claude-opus-5", body), getBetaHeader("anthropic/claude-opus-5")]).toEqual([
    body,
    betas,
  ]);
});

test("removes disabled thinking and a forced tool_choice for a model that requires thinking", () => {
  const body = { thinking: { type: "disabled" }, tool_choice: { type: "tool", name: "web_search" } };
  for (const id of ["glm:glm-5.3-flash", "glm:GLM-6", "kimi:kimi-k2.7-code", "kimi:k3", "openrouter:z-ai/glm-5.4"])
    expect(editBody(id, body)).toEqual({ tool_choice: { type: "auto" } });
  for (const id of ["glm:glm-4.7", "kimi:kimi-k2.5", "deepseek:deepseek-v4-pro"])
    expect(editBody(id, body)).toEqual(body);
  expect(
    editBody("kimi:k3", { ...body, messages: [buildAssistantMessage(buildToolUse("a"))] }).messages[0].content[0].type,
  ).toBe("thinking");
});

test.each([
  [
    "lmstudio",
    { items: true, properties: { a: false }, additionalProperties: true },
    { items: {}, properties: { a: {} }, additionalProperties: true },
  ],
  ["openrouter:google/gemini", { type: ["array"] }, { type: ["array"], items: { type: "string" } }],
  ["openrouter:qwen/qwen", { type: "array" }, { type: "array" }],
])("for %s, rewrites the tool schema %j to %j", (id, schema, expected) => {
  const buildBody = (propertySchema) => ({ tools: [{ input_schema: { properties: { a: propertySchema } } }] });
  expect(editBody(id, buildBody(schema))).toEqual(buildBody(expected));
});

test.each(["lmstudio", "kimi"])("converts a tool_reference block to text for %s", (id) => {
  const [message] = editMessages(
    id,
    buildUserMessage(buildToolResult("a", [textBlock, { type: "tool_reference", tool_name: 'Gr"ep' }])),
  );
  expect(message.content[0].content).toEqual([textBlock, { type: "text", text: 'Tool available: Gr"ep' }]);
});

test.each(["glm", "deepseek", "lmstudio"])("removes only the pattern keywords from a tool schema for %s", (id) => {
  const buildSchema = (pattern) => ({
    pattern,
    properties: {
      pattern: { type: "string", pattern },
      default: { anyOf: [{ pattern }, { pattern: pattern && "^a$" }] },
    },
    default: { pattern: "\\p{L}" },
  });
  expect(editBody(id, { tools: [{ input_schema: buildSchema("\\p{Cc}") }] })).toEqual({
    tools: [{ input_schema: buildSchema() }],
  });
});

test("hashes metadata.user_id for every provider except Claude", () => {
  const metadata = { user_id: '{"device_id":"d"}' };
  const hashedUserId = createHash("sha256").update(metadata.user_id).digest("hex");
  for (const { id } of BUILT_IN_PROVIDERS) {
    expect(editBody(id, { metadata }).metadata.user_id).toBe(id === "claude" ? metadata.user_id : hashedUserId);
  }
});

test("removes the billing header block for every provider except Claude", () => {
  const billingBlock = { type: "text", text: "x-anthropic-billing-header: cc_version=1.df5;" };
  for (const { id } of BUILT_IN_PROVIDERS) {
    expect(editBody(id, { system: [billingBlock, textBlock] }).system).toEqual(
      id === "claude" ? [billingBlock, textBlock] : [textBlock],
    );
  }
  expect(editBody("glm", { system: [billingBlock] })).toEqual({});
  const bodyWithPrompt = { system: [{ ...billingBlock, text: `${billingBlock.text}\nBe brief.` }] };
  expect(editBody("glm", bodyWithPrompt)).toEqual(bodyWithPrompt);
});

test("removes a message that the rules emptied, unless role ordering requires a filler block", () => {
  const emptiedMessage = buildAssistantMessage(shortSignatureThinking);
  const fillerMessage = buildAssistantMessage(PLACEHOLDER_BLOCK);
  const userMessage = buildUserMessage(textBlock);
  expect(editMessages("claude", userMessage, emptiedMessage, userMessage, emptiedMessage)).toEqual([
    userMessage,
    userMessage,
  ]);
  expect(editMessages("claude", emptiedMessage, userMessage)).toEqual([fillerMessage, userMessage]);
  expect(editMessages("claude", userMessage, systemMessage, emptiedMessage, userMessage)).toEqual([
    userMessage,
    systemMessage,
    fillerMessage,
    userMessage,
  ]);
  expect(editMessages("claude", userMessage, buildUserMessage({ type: "text", text: "" }))).toEqual([
    userMessage,
    buildUserMessage(PLACEHOLDER_BLOCK),
  ]);
  expect(editMessages("claude", userMessage, buildAssistantMessage())).toEqual([userMessage, buildAssistantMessage()]);
});

const MODEL_SPECIFIC_TARGETS = [
  "kimi:k3",
  "deepseek:deepseek-v4-pro",
  "lmstudio:glm-5.3",
  "openrouter:google/gemini",
  "openrouter:moonshotai/kimi-k3",
];

describe.each([...BUILT_IN_PROVIDERS.map(({ id }) => id), ...MODEL_SPECIFIC_TARGETS])(
  "generated histories for %s",
  (id) => {
    test("edits are deterministic, produce valid JSON, are independent of formatting and chunking, and leave no empty message", () => {
      forEachSeed(200, (random) => {
        const body = buildRequestWithMessages("m", generateHistory(random));
        const reformattedJson = serializeIrregularly(random, body);
        const edited = editChunks(id, random.splitIntoChunks(Buffer.from(reformattedJson)));
        expect(edited).toBe(editText(id, reformattedJson));
        expect(JSON.parse(edited)).toEqual(editBody(id, body));
        for (const message of JSON.parse(edited).messages) expect(message.content).not.toEqual([]);
      });
    });

    test("edits are prefix-stable, byte for byte", () => {
      forEachSeed(200, (random) => {
        const turns = generateHistory(random);
        const messages = turns.map((message) => serializeIrregularly(random, message).trim());
        const editPrefix = (messageCount) => editText(id, `{"messages":[${messages.slice(0, messageCount)}]}`);
        const fullRequest = editPrefix(messages.length);
        // Some backends receive a user turn merged into one message, which is final only once an assistant message
        // follows.
        const isMergingTurns = getRules(id).some(({ name }) => name === "inline system");
        const isInsideTurn = (messageCount) =>
          isMergingTurns && ![turns[messageCount - 1]?.role, turns[messageCount].role].includes("assistant");
        for (let messageCount = 0; messageCount < messages.length; messageCount++)
          if (!isInsideTurn(messageCount))
            expect(fullRequest.startsWith(editPrefix(messageCount).slice(0, -2))).toBe(true);
      });
    });

    // Claude Code moves `cache_control` to the newest message, and serializes text without `cache_control` as a plain
    // string.
    test("edits are prefix-stable when the client switches previous messages between string and block content", () => {
      const asBlocks = (content) => (typeof content === "string" ? [{ type: "text", text: content }] : content);
      const serializeNormalized = (messages) =>
        JSON.stringify(messages, (key, value) =>
          key === "cache_control" ? undefined : key === "content" ? asBlocks(value) : value,
        );
      forEachSeed(200, (random) => {
        const buildNoteMessage = () => ({ role: random.pick(["user", "system"]), content: "a note" });
        const turns = generateHistory(random).flatMap((message) => [
          message,
          ...random.generateList(2, buildNoteMessage),
        ]);
        const randomizeContentForm = ({ role, content }) => ({
          role,
          content:
            typeof content === "string" && random.nextBoolean(2)
              ? [{ type: "text", text: content, cache_control: { type: "ephemeral" } }]
              : content,
        });
        const editAndNormalize = (messages) =>
          serializeNormalized(editBody(id, buildRequestWithMessages("m", messages.map(randomizeContentForm))).messages);
        const previousMessages = editAndNormalize(turns);
        expect(
          editAndNormalize([...turns, buildAssistantMessage(textBlock), buildUserMessage(textBlock)]).slice(
            0,
            previousMessages.length - 1,
          ),
        ).toBe(previousMessages.slice(0, -1));
      });
    });

    test("preserves the bytes of unedited blocks and of the fields around messages", () => {
      forEachSeed(200, (random) => {
        const messages = generateHistory(random).filter(({ content }) => Array.isArray(content));
        const serializedBlocks = [];
        const serializeBlock = (block) => {
          const markedBlock = block?.type ? { ...block, mark: serializedBlocks.length } : block;
          serializedBlocks.push({ block: markedBlock, source: serializeIrregularly(random, markedBlock).trim() });
          return serializedBlocks.at(-1).source;
        };
        const serializedMessages = messages.map(
          ({ role, content }) => `{"role":"${role}","content":[${content.map(serializeBlock)}]}`,
        );
        const [head, tail] = ['\n{ "z":12345678901234567890, "messages" :[', '] ,"a":[1.0,"\\u00e9"]}\r\n'];
        const edited = editText(id, head + serializedMessages + tail);
        expect([edited.startsWith(head), edited.endsWith(tail)]).toEqual([true, true]);
        for (const block of JSON.parse(edited).messages.flatMap(({ content }) => content)) {
          const original = serializedBlocks[block?.mark];
          if (original && JSON.stringify(original.block) === JSON.stringify(block))
            expect(edited).toContain(original.source);
        }
      });
    });

    test("the rules produce valid JSON for any mutated request that parses", () => {
      let editedCount = 0;
      forEachSeed(500, (random) => {
        const json = scanJson([
          random.mutate(Buffer.from(JSON.stringify(buildRequestWithMessages("m", generateHistory(random))))),
        ]);
        if (!json) return;
        expect(scanJson(runSteps(editRequest(json, getRules(id))).buffers)).toBeDefined();
        editedCount++;
      });
      expect(editedCount).toBeGreaterThan(50);
    });
  },
);

test("forwards a Claude-only history to Claude byte for byte", () => {
  forEachSeed(500, (random) => {
    const body = serializeIrregularly(
      random,
      buildRequestWithMessages("claude-opus-5", generateHistory(random, { claudeOnly: true })),
    );
    expect(editText("claude", body)).toBe(body);
  });
});
