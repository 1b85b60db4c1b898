import { hasBlock, isThinkingEnabled, listTopLevelBlocks } from "./history.ts";
import { generateHex } from "./ids.ts";
import type { Behaviour, Block, FakeSpec, MessagesBody } from "./types.ts";

export interface ResponseMessage {
  id: string;
  type: "message";
  role: "assistant";
  model: string;
  content: Block[];
  stop_reason: string;
  stop_sequence: null;
  usage: { input_tokens: number; output_tokens: number; cache_read_input_tokens?: number };
}

export function buildResponse(
  spec: FakeSpec,
  behaviour: Behaviour,
  body: MessagesBody,
  inputTokens: number,
): ResponseMessage {
  const response = buildEmptyResponse(spec, body, inputTokens);
  const { content } = response;
  if (isThinkingEnabled(body)) {
    const signature = spec.generateSignature(response.id, body.stream === true);
    content.push({ type: "thinking", thinking: `thought from ${spec.providerId}`, signature });
    if (spec.redactedThinking) content.push({ type: "redacted_thinking", data: spec.redactedThinking });
  }
  if (behaviour.serverTool) content.push(...(spec.buildServerToolBlocks?.() ?? []));
  if (behaviour.emptyText) content.push({ type: "text", text: "" });

  const call = selectToolCall(behaviour, body);
  if (call) {
    const previousCallCount = listTopLevelBlocks(body).filter(({ block }) => block.type === "tool_use").length;
    content.push(
      { type: "text", text: `tool call from ${spec.providerId}` },
      {
        type: "tool_use",
        id: behaviour.toolId ?? spec.generateToolId(call.name, previousCallCount),
        name: call.name,
        input: call.input,
      },
    );
    response.stop_reason = "tool_use";
  } else {
    content.push({ type: "text", text: behaviour.buildAnswer?.(body) ?? `answer from ${spec.providerId}` });
  }
  response.usage.output_tokens = 12;
  if (behaviour.promptCache) {
    response.usage.cache_read_input_tokens = behaviour.promptCache.recordPrompt(body, inputTokens);
    response.usage.input_tokens -= response.usage.cache_read_input_tokens;
  }
  return response;
}

export const buildOverflowResponse = (spec: FakeSpec, body: MessagesBody, inputTokens: number): ResponseMessage => ({
  ...buildEmptyResponse(spec, body, inputTokens),
  stop_reason: "model_context_window_exceeded",
});

const buildEmptyResponse = (spec: FakeSpec, body: MessagesBody, inputTokens: number): ResponseMessage => ({
  id: spec.generateMessageId?.() ?? `msg_${generateHex(24)}`,
  type: "message",
  role: "assistant",
  model: spec.aliases?.get(body.model) ?? body.model,
  content: [],
  stop_reason: "end_turn",
  stop_sequence: null,
  usage: { input_tokens: inputTokens, output_tokens: 0 },
});

function selectToolCall(behaviour: Behaviour, body: MessagesBody) {
  if (typeof behaviour.toolCall === "function") return behaviour.toolCall(body);
  const tool = body.tools?.[0];
  const last = body.messages.findLast(({ role }) => role !== "system");
  if (!tool || (last && hasBlock(last, "tool_result"))) return undefined;
  return behaviour.toolCall ?? { name: tool.name, input: {} };
}
