// Assembles a streamed Messages response, as a client does.

import { Failure } from "../failure.ts";
import { asNumber, asString, getField, parseJson } from "../json/accessors.ts";
import { EventReader, encodeLatin1, getEventData } from "../response/events.ts";
import { parseUpstreamError } from "../response/upstreamError.ts";
import { quoteText, truncateText } from "../text.ts";
import { type ResponseUsage, UsageAccumulator } from "../usage/tokens.ts";

export type ContentBlock = Record<string, unknown>;

export interface StreamedMessage {
  readonly content: ReadonlyArray<ContentBlock>;
  readonly stopReason: string | undefined;
  readonly usage: ResponseUsage | undefined;
}

const DELTA_FIELDS = ["text", "thinking", "signature", "partial_json"];

/** Returns the data of each event in `streamText`, and the usage that the events report. */
const readEvents = (streamText: string) => {
  const accumulator = new UsageAccumulator();
  const eventData: string[] = [];
  new EventReader({
    shouldVisit: () => true,
    visitEvent: (event) => {
      eventData.push(encodeLatin1(getEventData(event)).toString());
      return accumulator.visitEvent(event);
    },
    visitFragment: (text) => text,
  }).push(Buffer.from(streamText));
  return { eventData, usage: accumulator.usage };
};

/** A tool call whose input is not valid JSON gets the `input` `undefined`. */
const finishBlock = ({ partial_json: inputText, ...block }: ContentBlock): ContentBlock =>
  inputText ? { ...block, input: parseJson(String(inputText)) } : block;

export const parseStreamedMessage = (streamText: string): StreamedMessage | Failure => {
  const { eventData, usage } = readEvents(streamText);
  if (eventData.length === 0) return new Failure(`The response is not an event stream: ${quoteText(streamText)}`);
  const blocks = new Map<number | undefined, ContentBlock>();
  let stopReason: string | undefined;
  for (const data of eventData) {
    const event = parseJson(data);
    const type = getField(event, "type");
    const index = asNumber(getField(event, "index"));
    const block = blocks.get(index);
    if (type === "error")
      return new Failure(`The stream ended with an error: ${truncateText(parseUpstreamError(data).message)}`);
    if (type === "message_stop") return { content: [...blocks.values()].map(finishBlock), stopReason, usage };
    if (type === "message_delta") stopReason = asString(getField(event, "delta", "stop_reason")) ?? stopReason;
    if (type === "content_block_start") blocks.set(index, Object.assign({}, getField(event, "content_block")));
    if (type !== "content_block_delta" || !block) continue;
    for (const field of DELTA_FIELDS) {
      const delta = asString(getField(event, "delta", field));
      if (delta) block[field] = (asString(block[field]) ?? "") + delta;
    }
  }
  return new Failure("The stream ended before `message_stop`.");
};

export const filterBlocks = ({ content }: StreamedMessage, ...types: string[]): ContentBlock[] =>
  content.filter(({ type }) => types.includes(String(type)));

export const getResponseText = (message: StreamedMessage): string =>
  filterBlocks(message, "text")
    .map(({ text }) => asString(text) ?? "")
    .join(" ");
