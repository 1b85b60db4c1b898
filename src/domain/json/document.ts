import { parseJson } from "./accessors.ts";
import type { ChunkedBuffer } from "./chunks.ts";

/** A value or an object key, represented by the index of its four integers on the tape. */
export type NodeIndex = number;

// A node's integers are its start offset, its exclusive end offset, the node after its last descendant, and its kind.
// An object's children alternate between key and value.
export const END_FIELD = 1;
export const NEXT_FIELD = 2;
export const KIND_FIELD = 3;
export const NODE_SIZE = 4;
export const ROOT: NodeIndex = 0;

export const LITERAL_KIND = 0;
export const ARRAY_KIND = 1;
export const OBJECT_KIND = 2;
export const STRING_KIND = 3;
/** A string known to contain no escape sequence, so its bytes equal its text. Most keys and `type` values are. */
export const PLAIN_STRING_KIND = 4;

export const MAX_ESCAPE_LENGTH = "\\u0000".length;

// biome-ignore lint/suspicious/noControlCharactersInRegex: JSON forbids them in a string
const VALID_ESCAPES_PATTERN = /^(?:[^\\\x00-\x1f]|\\["\\/bfnrt]|\\u[\da-fA-F]{4})*$/;
const MAX_PREVALIDATED_LENGTH = 1024;

const unescapeString = (content: string): string | undefined => {
  if (!content.includes("\\")) return content;
  // An exception costs as much as parsing kilobytes. Validate short strings first, so that a body cannot trigger one
  // every few bytes.
  if (content.length < MAX_PREVALIDATED_LENGTH && !VALID_ESCAPES_PATTERN.test(content)) return undefined;
  return parseJson(`"${content}"`) as string | undefined;
};

const DIGIT_ZERO = 0x30;

/** Returns whether the bytes at `offset` are the `\u00XX` escape of the printable character `code`. */
const isEscapedCharacter = (code: number, bytes: ChunkedBuffer, offset: number): boolean =>
  bytes.getByte(offset + 4) === DIGIT_ZERO + (code >> 4) &&
  bytes.matchesAt(offset, "\\u00") &&
  Number.parseInt(String.fromCharCode(bytes.getByte(offset + 5)), 16) === (code & 0xf);

/**
 * A scanned JSON document, read in place. Accessors accept `undefined` and nodes of the wrong kind, and then return
 * `undefined` or an empty result, so callers need not validate the shape first.
 */
export class JsonDocument {
  readonly bytes: ChunkedBuffer;
  private readonly tape: Int32Array;

  constructor(bytes: ChunkedBuffer, tape: Int32Array) {
    this.bytes = bytes;
    this.tape = tape;
  }

  getStart(node: NodeIndex): number {
    return this.tape[node] ?? 0;
  }

  getEnd(node: NodeIndex): number {
    return this.tape[node + END_FIELD] ?? 0;
  }

  isObject(node: NodeIndex | undefined): node is NodeIndex {
    return this.getKind(node) === OBJECT_KIND;
  }

  isArray(node: NodeIndex | undefined): node is NodeIndex {
    return this.getKind(node) === ARRAY_KIND;
  }

  isString(node: NodeIndex | undefined): node is NodeIndex {
    return this.getKind(node) >= STRING_KIND;
  }

  getItems(array: NodeIndex | undefined): NodeIndex[] {
    const items: NodeIndex[] = [];
    if (!this.isArray(array)) return items;
    for (let item = array + NODE_SIZE; item < this.getNextNode(array); item = this.getNextNode(item)) items.push(item);
    return items;
  }

  getKeys(object: NodeIndex | undefined): NodeIndex[] {
    const keys: NodeIndex[] = [];
    if (!this.isObject(object)) return keys;
    for (let key = object + NODE_SIZE; key < this.getNextNode(object); key = this.getNextNode(this.getValueNode(key)))
      keys.push(key);
    return keys;
  }

  getValueNode(key: NodeIndex): NodeIndex {
    return key + NODE_SIZE;
  }

  /** Returns the value of the key `name` in `object`. As in `JSON.parse`, the last duplicate key takes precedence. */
  get(object: NodeIndex | undefined, name: string): NodeIndex | undefined {
    if (!this.isObject(object)) return undefined;
    let value: NodeIndex | undefined;
    for (let key = object + NODE_SIZE; key < this.getNextNode(object); key = this.getNextNode(this.getValueNode(key))) {
      if (this.equalsString(key, name)) value = this.getValueNode(key);
    }
    return value;
  }

  /** Returns whether `node` is the string `ascii`, which must contain no slash, quote or control character. */
  equalsString(node: NodeIndex | undefined, ascii: string): boolean {
    if (node === undefined) return false;
    const start = this.getStart(node) + 1;
    const length = this.getEnd(node) - 1 - start;
    if (this.getKind(node) === PLAIN_STRING_KIND) return length === ascii.length && this.bytes.matchesAt(start, ascii);
    if (!this.isString(node)) return false;
    // Compare in place: decoding every escaped key for every rule would block the event loop.
    let offset = start;
    for (let index = 0; index < ascii.length; index++) {
      const code = ascii.charCodeAt(index);
      if (this.bytes.getByte(offset) === code) offset++;
      else if (isEscapedCharacter(code, this.bytes, offset)) offset += MAX_ESCAPE_LENGTH;
      else return false;
    }
    return offset === start + length;
  }

  getString(node: NodeIndex | undefined): string | undefined {
    return this.isString(node)
      ? unescapeString(this.bytes.decodeText(this.getStart(node) + 1, this.getEnd(node) - 1))
      : undefined;
  }

  /** Returns the number of keys and values in the subtree of `node`, including `node`. */
  countNodes(node: NodeIndex | undefined): number {
    return node === undefined ? 0 : (this.getNextNode(node) - node) / NODE_SIZE;
  }

  /** Returns the number of items in an array or of keys in an object, and 0 for any other node. */
  countChildren(node: NodeIndex | undefined): number {
    if (!this.isArray(node) && !this.isObject(node)) return 0;
    let childCount = 0;
    for (let child = node + NODE_SIZE; child < this.getNextNode(node); child = this.getNextNode(child)) childCount++;
    return this.isObject(node) ? childCount / 2 : childCount;
  }

  getSourceText(node: NodeIndex): string {
    return this.bytes.decodeText(this.getStart(node), this.getEnd(node));
  }

  private getNextNode(node: NodeIndex): NodeIndex {
    return this.tape[node + NEXT_FIELD] ?? 0;
  }

  private getKind(node: NodeIndex | undefined): number {
    return node === undefined ? LITERAL_KIND : (this.tape[node + KIND_FIELD] ?? LITERAL_KIND);
  }
}
