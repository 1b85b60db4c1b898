import type { JsonDocument } from "../json/document.ts";
import { forEachInSteps, type Steps } from "../json/steps.ts";
import type { Block, Draft, Message, RequestRule } from "./draft.ts";

let hash: typeof import("node:crypto").hash | undefined;

/** Loads `node:crypto` lazily: the statusline imports the rules through the providers, but never runs one. */
export const computeSha256Hex = (text: string): string => {
  hash ??= process.getBuiltinModule("node:crypto").hash;
  return hash("sha256", text);
};

/**
 * Returns a `Set` key for an untrusted `id`. V8 hashes a very long string by length only, so many such ids would
 * collide.
 */
export const toSetKey = (id: string): string => (id.length > 256 ? computeSha256Hex(id) : id);

// If a tool call has a duplicate id, Claude Code runs the tool and then reports to the model that the call was
// interrupted.

const DEDUPLICATION_SUFFIX_PATTERN = /_again\d+x\d+$/;

/** The tool call ids in a request. Generates unique ids, deterministically for the same request. */
export class ToolCallIdRegistry {
  private readonly usedIds = new Set<string>();
  private readonly messageCount: number;

  constructor(json: JsonDocument, messages: ReadonlyArray<Message>) {
    this.messageCount = messages.length;
    for (const { blocks } of messages) {
      for (const { type, node } of blocks)
        if (type === "tool_use") this.usedIds.add(toSetKey(json.getString(json.get(node, "id")) ?? ""));
    }
  }

  /** Registers and returns `id`, with a suffix if `id` is already in use. */
  reserveId(id: string): string {
    let uniqueId = id;
    for (let count = this.usedIds.size; this.usedIds.has(toSetKey(uniqueId)); count++)
      uniqueId = `${id}_again${this.messageCount}x${count}`;
    this.usedIds.add(toSetKey(uniqueId));
    return uniqueId;
  }
}

export const restoreToolIdsRule: RequestRule = {
  name: "repeated tool id",
  description: "Removes the suffix that the response rule of the same name added, in both the call and its result.",
  rationale: "Kimi stores a sequence number in its tool call ids, and parses it in later requests.",
  apply: (draft) => mapToolIds(draft, (id) => id.replace(DEDUPLICATION_SUFFIX_PATTERN, "")),
};

const TOOL_ID_PATTERN = /^[a-zA-Z0-9_-]+$/;

// The hash prevents a collision between ids such as `a.b` and `a:b`.
const sanitizeToolId = (id: string): string =>
  `${id.slice(0, 40).replace(/[^\w-]/g, "_")}_${computeSha256Hex(id).slice(0, 16)}`;

/** Applies `mapId` to the id of every `tool_use` and `tool_result` block. */
const mapToolIds = (draft: Draft, mapId: (id: string) => string): Steps => {
  const toolBlocks: Block[] = [];
  draft.forEachBlock((block) => {
    if (block.type === "tool_use" || block.type === "tool_result") toolBlocks.push(block);
  });
  return forEachInSteps(toolBlocks, ({ type, node }) => {
    const idNode = draft.json.get(node, type === "tool_use" ? "id" : "tool_use_id");
    const id = draft.json.getString(idNode);
    const mappedId = id === undefined ? id : mapId(id);
    if (idNode !== undefined && mappedId !== id) draft.replace(idNode, mappedId);
  });
};

export const sanitizeToolIdsRule: RequestRule = {
  name: "tool ids",
  description: `Replaces a tool id that does not match \`${TOOL_ID_PATTERN.source}\` with a valid id that ends in its hash, in both the call and its result.`,
  rationale: "Kimi issues ids such as `functions.Bash:0`. Claude rejects them on every later turn.",
  apply: (draft) => mapToolIds(draft, (id) => (TOOL_ID_PATTERN.test(id) ? id : sanitizeToolId(id))),
};
