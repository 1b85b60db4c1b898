import { type JsonDocument, type NodeIndex, ROOT } from "../json/document.ts";
import {
  buildRemovals,
  buildReplacement,
  getNodeSpan,
  type Span,
  type Splice,
  type SpliceParts,
} from "../json/splice.ts";
import { STEP_SIZE, type Steps } from "../json/steps.ts";

const BLOCK_TYPES = [
  "text",
  "tool_result",
  "tool_use",
  "thinking",
  "redacted_thinking",
  "server_tool_use",
  "image",
] as const;
const MESSAGE_ROLES = ["user", "assistant", "system"] as const;
export const PLACEHOLDER_BLOCK = { type: "text", text: "(omitted)" };

export interface Block extends Span {
  readonly node: NodeIndex;
  readonly type: (typeof BLOCK_TYPES)[number] | undefined;
  isRemoved: boolean;
}

export interface Message extends Span {
  readonly node: NodeIndex;
  readonly role: (typeof MESSAGE_ROLES)[number] | undefined;
  readonly content: NodeIndex | undefined;
  readonly blocks: ReadonlyArray<Block>;
  /** Blocks to append after `blocks`. */
  readonly appendedBlocks: SpliceParts[];
  isRemoved: boolean;
}

/**
 * Selects a subset of a backend's models. `test` receives the routed id in lower case, and `text` is shown in the docs.
 */
export interface ModelFilter {
  readonly text: string;
  readonly test: (id: string) => boolean;
}

/** One transformation of a request. A provider enables it by listing it in `requestRules`. */
export interface RequestRule {
  /** Logged in `edits`. Variants of one rule share the name. */
  readonly name: string;
  readonly description: string;
  readonly rationale: string;
  /** The models that the rule applies to. Defaults to all models. */
  readonly models?: ModelFilter;
  /** Matches the `anthropic-beta` values of the features that the rule removes. */
  readonly betas?: RegExp;
  /**
   * Must edit a message based only on that message and earlier ones, to keep the prompt cache's prefix stable. A rule
   * that hashes or allocates for each block returns `Steps`.
   */
  readonly apply: ((draft: Draft) => Steps) | ((draft: Draft) => void);
}

export const restrictRuleToModels = (models: ModelFilter, rule: RequestRule): RequestRule => ({ ...rule, models });

export const filterRulesByModel = (rules: ReadonlyArray<RequestRule>, model = ""): ReadonlyArray<RequestRule> =>
  rules.filter(({ models }) => models?.test(model.toLowerCase()) ?? true);

export const serializeTextBlock = (text: string): string => JSON.stringify({ type: "text", text });

/** A request being edited. Rules declare the changes, and the draft handles commas and messages that become empty. */
export class Draft {
  readonly json: JsonDocument;
  readonly messages: ReadonlyArray<Message>;
  /** Incremented by every edit, so that a caller can detect whether a rule changed the request. */
  editCount = 0;
  /** Maps each block that was replaced with a text block to that text. */
  readonly replacementTexts = new Map<NodeIndex, string>();
  /** If true, an assistant message that becomes empty is retained, to separate two user messages. */
  mustAlternateRoles = false;
  private readonly splices: Splice[] = [];
  private readonly removedKeys = new Map<NodeIndex, Set<NodeIndex>>();

  constructor(json: JsonDocument, messages: ReadonlyArray<Message>) {
    this.json = json;
    this.messages = messages;
  }

  /** Calls `visit` for each top-level block of each message, except removed blocks. */
  forEachBlock(visit: (block: Block) => void): void {
    for (const message of this.messages) {
      for (const block of message.blocks) if (!block.isRemoved) visit(block);
    }
  }

  /** Like `forEachBlock`, but visits the nested blocks of a `tool_result` instead of the result itself. */
  forEachLeafBlock(visit: (node: NodeIndex) => void): void {
    this.forEachBlock(({ type, node }) => {
      if (type === "tool_result") this.json.getItems(this.json.get(node, "content")).forEach(visit);
      else visit(node);
    });
  }

  remove(part: Block | Message): void {
    part.isRemoved = true;
    this.editCount++;
  }

  removeBlocks(predicate: (block: Block) => boolean): void {
    this.forEachBlock((block) => {
      if (predicate(block)) this.remove(block);
    });
  }

  /** Inserts `blockJson` as the first block. `message` must retain at least one of its original blocks. */
  prependBlock(message: Message, blockJson: string): void {
    const start = message.blocks[0]?.start;
    if (start !== undefined) this.insertParts(start, [`${blockJson},`]);
  }

  appendBlock(message: Message, block: SpliceParts): void {
    message.appendedBlocks.push(block);
    this.editCount++;
  }

  /** Appends `blocks` to the `content` of a message or a tool result. String content is converted to an array. */
  extendContent(
    content: NodeIndex,
    blocks: ReadonlyArray<SpliceParts>,
    isEmpty = this.json.getItems(content).length === 0,
  ): void {
    const { start, end } = getNodeSpan(this.json, content);
    const parts = blocks.flatMap((block) => [",", ...block]);
    if (this.json.isString(content)) {
      this.insertParts(start, ['[{"type":"text","text":']);
      this.insertParts(end, ["}", ...parts, "]"]);
    } else {
      this.insertParts(end - 1, isEmpty ? parts.slice(1) : parts);
    }
  }

  replaceWithText(block: NodeIndex, text: string): void {
    this.replacementTexts.set(block, text);
    this.replace(block, { type: "text", text });
  }

  replace(node: NodeIndex, value: unknown): void {
    this.addSplices([buildReplacement(this.json, node, value)]);
  }

  /** Removes `span` from a string. `span` must not split an escape sequence. */
  removeText(span: Span): void {
    this.addSplices([{ ...span, text: "" }]);
  }

  removeItem(array: NodeIndex, targetItem: NodeIndex): void {
    this.addSplices(
      buildRemovals(
        this.json.getItems(array).map((item) => ({ ...getNodeSpan(this.json, item), isRemoved: item === targetItem })),
      ),
    );
  }

  /** Moves the items of `array` that match `shouldMove` to its end. The partition is stable. */
  moveToEnd(array: NodeIndex | undefined, shouldMove: (item: NodeIndex) => boolean): void {
    const allItems = this.json
      .getItems(array)
      .map((item) => ({ ...getNodeSpan(this.json, item), isRemoved: shouldMove(item) }));
    const items = allItems.slice(0, allItems.findLastIndex(({ isRemoved }) => !isRemoved) + 1);
    const movedParts = items.flatMap((item) => (item.isRemoved ? [",", item] : []));
    const lastItem = items.at(-1);
    if (lastItem === undefined || movedParts.length === 0) return;
    this.addSplices(buildRemovals(items));
    this.insertParts(lastItem.end, movedParts);
  }

  removeKey(object: NodeIndex, name: string): void {
    if (this.json.get(object, name) === undefined) return;
    const keyNodes = this.removedKeys.getOrInsertComputed(object, () => new Set());
    for (const key of this.json.getKeys(object)) if (this.json.equalsString(key, name)) keyNodes.add(key);
    this.editCount++;
  }

  /** Appends the key `name` to `object`, which must retain at least one of its original keys. */
  addKey(object: NodeIndex, name: string, value: string | Span): void {
    this.insertParts(this.json.getEnd(object) - 1, [`,${JSON.stringify(name)}:`, value]);
  }

  /** Returns the request's top-level field `name`, or `undefined` if it is absent or a rule removed it. */
  getRootField(name: string): NodeIndex | undefined {
    const isRemoved = [...(this.removedKeys.get(ROOT) ?? [])].some((key) => this.json.equalsString(key, name));
    return isRemoved ? undefined : this.json.get(ROOT, name);
  }

  finish(): Splice[] {
    if (this.editCount === 0) return [];
    const { json } = this;
    for (const [object, keyNodes] of this.removedKeys) {
      const toMember = (key: NodeIndex) => ({
        start: json.getStart(key),
        end: json.getEnd(json.getValueNode(key)),
        isRemoved: keyNodes.has(key),
      });
      this.addSplices(buildRemovals(json.getKeys(object).map(toMember)));
    }
    let previous: Message | undefined;
    for (const message of this.messages) {
      if (!message.isRemoved) this.finishMessage(message, previous);
      if (!message.isRemoved) previous = message;
    }
    this.addSplices(buildRemovals(this.messages));
    return this.splices;
  }

  private finishMessage(message: Message, previous: Message | undefined): void {
    const { blocks, content, appendedBlocks } = message;
    if (content === undefined) return;
    const areAllBlocksRemoved = blocks.every(isBlockRemoved);
    if (blocks.length === 0 || !areAllBlocksRemoved || appendedBlocks.length > 0) {
      if (blocks.some(isBlockRemoved)) this.addSplices(buildRemovals(blocks));
      if (appendedBlocks.length > 0) this.extendContent(content, appendedBlocks, areAllBlocksRemoved);
    } else if (message.role === "assistant" && previous && previous.role !== "system" && !this.mustAlternateRoles) {
      message.isRemoved = true;
    } else {
      // Backends reject empty content, and removing this message would break the alternation of roles.
      this.replace(content, [PLACEHOLDER_BLOCK]);
    }
  }

  private insertParts(offset: number, text: SpliceParts): void {
    this.addSplices([{ start: offset, end: offset, text }]);
  }

  private addSplices(splices: ReadonlyArray<Splice>): void {
    for (const splice of splices) this.splices.push(splice);
    this.editCount++;
  }
}

const isBlockRemoved = (block: Block): boolean => block.isRemoved;

const matchName = <Name extends string>(json: JsonDocument, node: NodeIndex | undefined, names: ReadonlyArray<Name>) =>
  names.find((name) => json.equalsString(node, name));

const readBlock = (json: JsonDocument, node: NodeIndex): Block => ({
  node,
  start: json.getStart(node),
  end: json.getEnd(node),
  type: matchName(json, json.get(node, "type"), BLOCK_TYPES),
  isRemoved: false,
});

export function* readDraft(json: JsonDocument): Steps<Draft> {
  const messages: Message[] = [];
  let partCount = 0;
  for (const node of json.getItems(json.get(ROOT, "messages"))) {
    if (++partCount % STEP_SIZE === 0) yield;
    const content = json.get(node, "content");
    const blocks: Block[] = [];
    for (const block of json.getItems(content)) {
      if (++partCount % STEP_SIZE === 0) yield;
      blocks.push(readBlock(json, block));
    }
    messages.push({
      node,
      start: json.getStart(node),
      end: json.getEnd(node),
      role: matchName(json, json.get(node, "role"), MESSAGE_ROLES),
      content,
      blocks,
      appendedBlocks: [],
      isRemoved: false,
    });
  }
  return new Draft(json, messages);
}
