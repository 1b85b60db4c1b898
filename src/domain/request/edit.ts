import { type JsonDocument, type NodeIndex, ROOT } from "../json/document.ts";
import { BOM } from "../json/scanner.ts";
import { applySplicesInSteps } from "../json/splice.ts";
import type { Steps } from "../json/steps.ts";
import { type Draft, type RequestRule, readDraft } from "./draft.ts";
import { ToolCallIdRegistry } from "./toolIds.ts";
import { buildOriginalToolNameMap } from "./toolNames.ts";

/** The data from the request body that the response rules need. */
export interface RequestMetadata {
  readonly callIds: ToolCallIdRegistry;
  readonly originalToolNames: ReadonlyMap<string, string>;
  readonly maxTokens: number | undefined;
  readonly hasMessages: boolean;
  /** Whether a message or a tool result contains an image or a document. */
  readonly hasMedia: boolean;
}

const containsMedia = (json: JsonDocument, content: NodeIndex | undefined, isNested = false): boolean =>
  json.getItems(content).some((block) => {
    const type = json.get(block, "type");
    if (json.equalsString(type, "image") || json.equalsString(type, "document")) return true;
    return !isNested && containsMedia(json, json.get(block, "content"), true);
  });

const extractMetadata = ({ json, messages }: Draft): RequestMetadata => {
  const node = json.get(ROOT, "max_tokens");
  const digits =
    node === undefined || json.getEnd(node) - json.getStart(node) > 9
      ? ""
      : json.bytes.decodeText(json.getStart(node), json.getEnd(node), "latin1");
  return {
    callIds: new ToolCallIdRegistry(json, messages),
    originalToolNames: buildOriginalToolNameMap(json),
    maxTokens: Number(digits) || undefined,
    hasMessages: messages.length > 0,
    hasMedia: messages.some(({ content }) => containsMedia(json, content)),
  };
};

export interface EditedBody {
  readonly buffers: ReadonlyArray<Buffer>;
  /** The names of the rules that changed the request. */
  readonly edits: ReadonlyArray<string>;
  /** Reads the request body, so it must be called before the body is released. */
  readonly getMetadata: () => RequestMetadata;
}

export function* editRequest(json: JsonDocument, rules: ReadonlyArray<RequestRule>): Steps<EditedBody> {
  const draft = yield* readDraft(json);
  const edits: string[] = [];
  for (const rule of rules) {
    const previousEditCount = draft.editCount;
    const steps = rule.apply(draft);
    if (steps) yield* steps;
    yield;
    if (draft.editCount > previousEditCount && !edits.includes(rule.name)) edits.push(rule.name);
  }
  const splices = draft.finish();
  yield;
  if (json.getStart(ROOT) >= BOM.length && json.bytes.matchesAt(0, BOM))
    splices.push({ start: 0, end: BOM.length, text: "" });
  return { buffers: yield* applySplicesInSteps(json.bytes, splices), edits, getMetadata: () => extractMetadata(draft) };
}

export const createModelIdRule = (routedId: string | undefined): RequestRule => ({
  name: "model id",
  description: "Sets `model` to the routed id, without selector or suffix.",
  rationale: "Providers support neither, and reject the id as unknown.",
  apply: (draft) => {
    const model = draft.json.get(ROOT, "model");
    if (model === undefined || routedId === undefined) return;
    if (draft.json.getString(model) !== routedId) draft.replace(model, routedId);
  },
});
