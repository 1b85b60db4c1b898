import { type ChunkedBuffer, sumByteLengths } from "./chunks.ts";
import type { JsonDocument, NodeIndex } from "./document.ts";
import { forEachInSteps, runSteps, STEP_SIZE, type Steps } from "./steps.ts";

export interface Span {
  readonly start: number;
  readonly end: number;
}

/** A sequence of new text and of source spans, which are copied with the splices inside them applied. */
export type SpliceParts = ReadonlyArray<string | Span>;

/** Replaces a span with `text`. `text` must not include a span that contains this splice. */
export interface Splice extends Span {
  readonly text: string | SpliceParts;
}

export const getNodeSpan = (json: JsonDocument, node: NodeIndex): Span => ({
  start: json.getStart(node),
  end: json.getEnd(node),
});

export const buildReplacement = (json: JsonDocument, node: NodeIndex, value: unknown): Splice => ({
  start: json.getStart(node),
  end: json.getEnd(node),
  text: JSON.stringify(value),
});

/** Builds the splices that delete the removed `items` from an array or object, each with one adjacent comma. */
export const buildRemovals = (items: ReadonlyArray<Span & { readonly isRemoved: boolean }>): Splice[] => {
  const splices: Splice[] = [];
  let lastKept: Span | undefined;
  let runStart: number | undefined;
  for (const item of items) {
    if (item.isRemoved) {
      runStart ??= item.start;
      continue;
    }
    if (runStart !== undefined) splices.push({ start: runStart, end: item.start, text: "" });
    runStart = undefined;
    lastKept = item;
  }
  const lastItem = items.at(-1);
  if (runStart !== undefined && lastItem)
    splices.push({ start: lastKept?.end ?? runStart, end: lastItem.end, text: "" });
  return splices;
};

const rankInsertion = ({ start, end }: Span): number => Number(start === end);

// Sorts by start offset. At equal offsets, insertions come first, and then the outer splice.
const compareSplices = (a: Span, b: Span): number =>
  a.start - b.start || rankInsertion(b) - rankInsertion(a) || b.end - a.end;

const findLowerBound = (sorted: ReadonlyArray<Span>, offset: number): number => {
  let low = 0;
  for (let high = sorted.length; low < high;) {
    const middle = (low + high) >> 1;
    if ((sorted[middle]?.start ?? offset) < offset) low = middle + 1;
    else high = middle;
  }
  return low;
};

// Above this count, one concatenation costs less than one write per buffer.
const MAX_OUTPUT_BUFFERS = 10_000;

interface SpliceWriter {
  readonly bytes: ChunkedBuffer;
  readonly sorted: ReadonlyArray<Splice>;
  readonly buffers: Buffer[];
  /** Rules insert the same few strings at many offsets. */
  readonly bufferCache: Map<string, Buffer>;
  partCount: number;
}

const writeText = ({ buffers, bufferCache }: SpliceWriter, text: string): void => {
  const buffer = bufferCache.get(text) ?? Buffer.from(text);
  if (bufferCache.size < 64) bufferCache.set(text, buffer);
  buffers.push(buffer);
};

function* writeSpan(writer: SpliceWriter, span: Span): Steps {
  const { bytes, sorted, buffers } = writer;
  let cursor = span.start;
  for (let index = findLowerBound(sorted, cursor); ; index++) {
    const splice = sorted[index];
    if (splice === undefined || splice.start > span.end) break;
    if (splice.start < cursor || splice.end > span.end) continue;
    bytes.slice(cursor, splice.start, buffers);
    for (const part of typeof splice.text === "string" ? [splice.text] : splice.text) {
      if (++writer.partCount % STEP_SIZE === 0) yield;
      if (typeof part !== "string") yield* writeSpan(writer, part);
      else if (part !== "") writeText(writer, part);
    }
    cursor = splice.end;
  }
  bytes.slice(cursor, span.end, buffers);
}

/** Returns `bytes` with `splices` applied, as views of the source and new text. Ignores a splice nested in another. */
export function* applySplicesInSteps(
  bytes: ChunkedBuffer,
  splices: ReadonlyArray<Splice>,
): Steps<ReadonlyArray<Buffer>> {
  if (splices.length === 0) return bytes.buffers;
  const buffers: Buffer[] = [];
  const writer = { bytes, sorted: splices.toSorted(compareSplices), buffers, bufferCache: new Map(), partCount: 0 };
  yield* writeSpan(writer, { start: 0, end: bytes.length });
  if (buffers.length <= MAX_OUTPUT_BUFFERS) return buffers;
  const output = Buffer.allocUnsafe(sumByteLengths(buffers));
  let offset = 0;
  yield* forEachInSteps(buffers, (buffer) => {
    output.set(buffer, offset);
    offset += buffer.length;
  });
  return [output];
}

export const applySplices = (bytes: ChunkedBuffer, splices: ReadonlyArray<Splice>): ReadonlyArray<Buffer> =>
  runSteps(applySplicesInSteps(bytes, splices));
