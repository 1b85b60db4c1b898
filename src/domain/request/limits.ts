// These limits bound the time that one step of a request rule blocks the event loop for all streams. Each limit is
// well above the count in a session of one million tokens.

import { Failure } from "../failure.ts";
import type { NodeIndex } from "../json/document.ts";
import { type JsonDocument, ROOT } from "../json/document.ts";

export const MAX_ROOT_KEYS = 1000;
export const MAX_MESSAGES_AND_BLOCKS = 120_000;
// Rewriting a tool id costs several times as much as reading a block.
export const MAX_TOOL_BLOCKS = 60_000;
export const MAX_TOOL_VALUES = 250_000;
// Each rule does a linear search of the keys of each message and block.
const MAX_PART_KEYS = 100;

const validatePartCount = (json: JsonDocument, messages: NodeIndex | undefined): Failure | undefined => {
  const pendingArrays = [messages];
  let partCount = 0;
  let toolBlockCount = 0;
  while (pendingArrays.length > 0) {
    const array = pendingArrays.pop();
    partCount += json.countChildren(array);
    if (partCount > MAX_MESSAGES_AND_BLOCKS)
      return new Failure(`has more than ${MAX_MESSAGES_AND_BLOCKS} messages and blocks`);
    for (const part of json.getItems(array)) {
      if (json.isObject(part) && json.countChildren(part) > MAX_PART_KEYS)
        return new Failure(`has a message or block with more than ${MAX_PART_KEYS} keys`);
      const type = json.get(part, "type");
      if (
        (json.equalsString(type, "tool_use") || json.equalsString(type, "tool_result")) &&
        ++toolBlockCount > MAX_TOOL_BLOCKS
      )
        return new Failure(`has more than ${MAX_TOOL_BLOCKS} tool calls and results`);
      const content = json.get(part, "content");
      if (json.isArray(content)) pendingArrays.push(content);
    }
  }
  return undefined;
};

/** Returns a description of the limit that the request exceeds, or `undefined` if it exceeds none. */
export const validateComplexity = (json: JsonDocument): Failure | undefined => {
  if (json.countChildren(ROOT) > MAX_ROOT_KEYS) return new Failure(`has more than ${MAX_ROOT_KEYS} top-level keys`);
  if (json.countNodes(json.get(ROOT, "tools")) > MAX_TOOL_VALUES)
    return new Failure(`has more than ${MAX_TOOL_VALUES} keys and values in its tools`);
  const messages = json.get(ROOT, "messages");
  // A typical request has too few nodes to exceed the limits, so skip the count.
  return json.countNodes(messages) > MAX_MESSAGES_AND_BLOCKS ? validatePartCount(json, messages) : undefined;
};
