import { type JsonDocument, type NodeIndex, ROOT } from "../json/document.ts";
import { takePrefix, takeSuffix } from "../text.ts";
import type { RequestRule } from "./draft.ts";
import { computeSha256Hex } from "./toolIds.ts";

const MAX_TOOL_NAME_LENGTH = 64;

/**
 * Preserves the end of `name`, which identifies the tool. The hash prevents collisions between two MCP servers' tools.
 */
export const shortenToolName = (name: string): string =>
  name.length <= MAX_TOOL_NAME_LENGTH
    ? name
    : `${takePrefix(name, 14)}_${computeSha256Hex(name).slice(0, 8)}_${takeSuffix(name, 40)}`;

const getOverlongName = (json: JsonDocument, node: NodeIndex | undefined): string | undefined => {
  const name =
    json.isString(node) && json.getEnd(node) - json.getStart(node) > MAX_TOOL_NAME_LENGTH
      ? json.getString(node)
      : undefined;
  return name !== undefined && name.length > MAX_TOOL_NAME_LENGTH ? name : undefined;
};

/** Returns the node of the tool name in a `tool_reference`, `tool_addition` or `tool_removal` block. */
export const findReferencedToolName = (json: JsonDocument, block: NodeIndex): NodeIndex | undefined =>
  json.get(block, "tool_name") ?? json.get(json.get(block, "tool"), "name");

/** Maps each shortened tool name to the client's original name. */
export const buildOriginalToolNameMap = (json: JsonDocument): ReadonlyMap<string, string> =>
  new Map(
    json.getItems(json.get(ROOT, "tools")).flatMap((tool) => {
      const name = getOverlongName(json, json.get(tool, "name"));
      return name === undefined ? [] : [[shortenToolName(name), name] as const];
    }),
  );

/** Must run after the rules that replace blocks with text. */
export const shortenToolNamesRule: RequestRule = {
  name: "long tool name",
  description: `Shortens a tool name of more than ${MAX_TOOL_NAME_LENGTH} characters to ${MAX_TOOL_NAME_LENGTH}, including a hash, in definitions, calls and references.`,
  rationale: "Plugins' tools have such names, and many backends reject every turn after the tool is loaded.",
  apply: (draft) => {
    const { json } = draft;
    const shortenNode = (node: NodeIndex | undefined) => {
      const name = getOverlongName(json, node);
      if (node !== undefined && name !== undefined) draft.replace(node, shortenToolName(name));
    };
    for (const tool of json.getItems(draft.getRootField("tools"))) shortenNode(json.get(tool, "name"));
    // If `enableThinkingRule` removed `thinking`, it may also have removed `tool_choice.name`.
    if (draft.getRootField("thinking") === json.get(ROOT, "thinking"))
      shortenNode(json.get(draft.getRootField("tool_choice"), "name"));
    draft.forEachLeafBlock((node) => {
      if (draft.replacementTexts.has(node)) return;
      shortenNode(
        json.equalsString(json.get(node, "type"), "tool_use")
          ? json.get(node, "name")
          : findReferencedToolName(json, node),
      );
    });
  },
};
