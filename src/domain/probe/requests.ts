// The probe's requests. They are shaped like Claude Code's, and contain none of the user's data.

import { type ContentBlock, filterBlocks, type StreamedMessage } from "./stream.ts";

export interface Message {
  readonly role: "user" | "assistant";
  readonly content: ReadonlyArray<ContentBlock>;
}

export interface ProbeSession {
  /** The model id to send to the proxy. */
  readonly model: string;
  readonly sessionId: string;
}

export const TOOL_NAME = "Read";
export const CODE_WORD = "marzipan";
export const IMAGE_COLOR = "yellow";
/** A 64 × 64 PNG in `IMAGE_COLOR`. Some providers reject a smaller image. */
const IMAGE_BASE64 =
  "iVBORw0KGgoAAAANSUhEUgAAAEAAAABACAIAAAAlC+aJAAAATElEQVR42u3PMQkAAAwDsPo33UnoPQjEQNLmtQgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgILAcyl+HSEp61MQAAAABJRU5ErkJggg==";

const MAX_OUTPUT_TOKENS = 4096;
/** Makes the system prompt longer than 4,096 tokens, the largest minimum that Claude's prompt cache has. */
const FILLER_LINE_COUNT = 280;
const CACHE_MARKER = { cache_control: { type: "ephemeral" } };
const INSTRUCTIONS = "You are a coding agent. Use the tools to read files. Answer briefly.";

const TOOLS = [
  {
    name: TOOL_NAME,
    description: "Reads a text file or an image.",
    input_schema: {
      $schema: "https://json-schema.org/draft/2020-12/schema",
      type: "object",
      properties: { file_path: { type: "string", description: "The path of the file." } },
      required: ["file_path"],
      additionalProperties: false,
    },
  },
];

const buildText = (text: string): ContentBlock => ({ type: "text", text });
const buildPrompt = (text: string): Message => ({ role: "user", content: [buildText(text)] });
const buildToolCall = (id: string, path: string): ContentBlock => ({
  type: "tool_use",
  id,
  name: TOOL_NAME,
  input: { file_path: path },
});
const buildToolResult = (id: unknown, content: unknown): ContentBlock => ({
  type: "tool_result",
  tool_use_id: id,
  content,
});

export const FIRST_MESSAGES = [buildPrompt(`Call ${TOOL_NAME} on a.txt, and tell me the code word in that file.`)];
/** Models with adaptive thinking skip it for a trivial prompt. */
export const THINKING_PROMPT = "Think it through, without tools: what is the sum of the prime factors of 3599?";

/** Appends `response`, and a user message with a result for each of its tool calls, followed by `prompt`. */
export const appendTurn = (messages: ReadonlyArray<Message>, response: StreamedMessage, prompt?: string): Message[] => [
  ...messages,
  // Like Claude Code, omits empty text blocks.
  { role: "assistant", content: response.content.filter(({ type, text }) => type !== "text" || String(text).trim()) },
  {
    role: "user",
    content: [
      ...filterBlocks(response, "tool_use").map(({ id }) => buildToolResult(id, `The code word is ${CODE_WORD}.`)),
      ...(prompt ? [buildText(prompt)] : []),
    ],
  },
];

export const IMAGE_MESSAGES: ReadonlyArray<Message> = [
  buildPrompt("Read a.png, and name its color in one English word. If you cannot see it, say so."),
  { role: "assistant", content: [buildToolCall("toolu_01image", "a.png")] },
  {
    role: "user",
    content: [
      buildToolResult("toolu_01image", [
        { type: "image", source: { type: "base64", media_type: "image/png", data: IMAGE_BASE64 } },
      ]),
    ],
  },
];

/** A model switch within a tool loop: Qwen's unsigned thinking, Kimi's tool id, and Claude's call without thinking. */
export const FOREIGN_MESSAGES: ReadonlyArray<Message> = [
  buildPrompt("Read b.txt and c.txt, and add their numbers."),
  {
    role: "assistant",
    content: [
      { type: "thinking", thinking: "I will read b.txt first.", signature: "" },
      buildToolCall("functions.Read:0", "b.txt"),
    ],
  },
  { role: "user", content: [buildToolResult("functions.Read:0", "17")] },
  { role: "assistant", content: [buildText("Now c.txt."), buildToolCall("toolu_01history", "c.txt")] },
  { role: "user", content: [buildToolResult("toolu_01history", "25")] },
];

/** Starts with `sessionId`, so that an earlier probe's cache entry cannot cause a hit. */
export const buildCacheableSystemPrompt = (sessionId: string): string =>
  [
    `Session ${sessionId}. ${INSTRUCTIONS}`,
    ...Array.from(
      { length: FILLER_LINE_COUNT },
      (_, index) => `Note ${index}: keep each change small, and run the tests of module ${index} after it.`,
    ),
  ].join("\n");

const markLast = <Item>(items: ReadonlyArray<Item>, markItem: (item: Item) => Item): Item[] =>
  items.map((item, index) => (index === items.length - 1 ? markItem(item) : item));

export const buildCountBody = ({ model }: ProbeSession) => ({ model, tools: TOOLS, messages: FIRST_MESSAGES });

export const buildMessagesBody = (
  { model, sessionId }: ProbeSession,
  messages: ReadonlyArray<Message>,
  systemPrompt = INSTRUCTIONS,
) => ({
  model,
  max_tokens: MAX_OUTPUT_TOKENS,
  stream: true,
  // Claude's models before 4.6 have no adaptive thinking.
  thinking: /claude-\w+-4[.-][015]/.test(model) ? { type: "enabled", budget_tokens: 1024 } : { type: "adaptive" },
  metadata: { user_id: JSON.stringify({ session_id: sessionId }) },
  system: [{ ...buildText(systemPrompt), ...CACHE_MARKER }],
  tools: TOOLS,
  messages: markLast(messages, ({ role, content }) => ({
    role,
    content: markLast(content, (block) => ({ ...block, ...CACHE_MARKER })),
  })),
});

const BYTES_PER_TOKEN = 4;
const TYPICAL_OUTPUT_TOKENS = 300;

/** Estimates the tokens of one session in which no request hits the prompt cache. */
export const estimateSessionUsage = (session: ProbeSession) => {
  const loopBody = buildMessagesBody(session, FIRST_MESSAGES, buildCacheableSystemPrompt(session.sessionId));
  const otherBodies = [IMAGE_MESSAGES, FOREIGN_MESSAGES].map((messages) => buildMessagesBody(session, messages));
  const bodies = [loopBody, loopBody, loopBody, ...otherBodies];
  return {
    input_tokens: Math.ceil(JSON.stringify(bodies).length / BYTES_PER_TOKEN),
    output_tokens: bodies.length * TYPICAL_OUTPUT_TOKENS,
  };
};
