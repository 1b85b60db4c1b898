import type { IncomingMessage } from "node:http";
import * as Effect from "effect/Effect";
import { parseJson } from "../domain/json/accessors.ts";
import { ROOT } from "../domain/json/document.ts";
import { Scanner } from "../domain/json/scanner.ts";
import { EventReader, encodeLatin1, getEventData } from "../domain/response/events.ts";
import { isErrorBody, isErrorEvent } from "../domain/response/upstreamError.ts";
import type { ResponseUsage } from "../domain/usage/tokens.ts";
import { UsageAccumulator } from "../domain/usage/tokens.ts";
import { tryOrUndefined } from "../host/fs.ts";
import { createDecoder, isEventStream, parseContentEncoding } from "../services/streams.ts";

// Far above the maximum output size of any model.
const MAX_MESSAGE_BYTES = 8 * 2 ** 20;
export const MAX_ERROR_BYTES = 64 * 1024;
// Model output cannot match, because these quotes and line breaks would be escaped inside a JSON string.
const RELEVANT_EVENT_PATTERN = /"(?:usage|error|status_code)"|^event: ?error/m;

export interface ResponseSummary {
  readonly usage?: ResponseUsage | undefined;
  /** The unredacted error body, or the data of the stream's first error event. */
  readonly errorText?: string | undefined;
}

interface SummaryReader {
  readonly push: (chunk: Buffer) => void;
  readonly end: () => ResponseSummary;
}

const createEventStreamReader = (): SummaryReader => {
  const usageAccumulator = new UsageAccumulator();
  let errorText: string | undefined;
  const events = new EventReader({
    shouldVisit: (text) => RELEVANT_EVENT_PATTERN.test(text),
    visitFragment: (text) => text,
    visitEvent: (event) => {
      const data = getEventData(event);
      if (isErrorEvent(event, parseJson(data))) errorText ??= encodeLatin1(data).toString();
      return usageAccumulator.visitEvent(event);
    },
  });
  return { push: (chunk) => void events.push(chunk), end: () => ({ usage: usageAccumulator.usage, errorText }) };
};

const createMessageReader = (): SummaryReader => {
  const scanner = new Scanner();
  return {
    push: (chunk) => {
      if (scanner.error === undefined && scanner.bytes.length < MAX_MESSAGE_BYTES) scanner.push(chunk);
    },
    end: () => {
      const json = scanner.finish();
      if (json === undefined) return {};
      const usageAccumulator = new UsageAccumulator();
      const usage = json.get(ROOT, "usage");
      if (usage !== undefined) usageAccumulator.recordUsage(parseJson(json.getSourceText(usage)));
      const text = json.getItems(json.get(ROOT, "content")).length === 0 ? json.getSourceText(ROOT) : undefined;
      return { usage: usageAccumulator.usage, errorText: text && isErrorBody(parseJson(text)) ? text : undefined };
    },
  };
};

const createErrorReader = (): SummaryReader => {
  const chunks: Buffer[] = [];
  let byteCount = 0;
  return {
    push: (chunk) => {
      if (byteCount < MAX_ERROR_BYTES) chunks.push(chunk);
      byteCount += chunk.length;
    },
    end: () => ({ errorText: Buffer.concat(chunks).toString() }),
  };
};

/**
 * Observes `response` without delaying or modifying it. Run the returned effect after the response has ended to get its
 * token usage and its error.
 */
export const watchResponse = (response: IncomingMessage): Effect.Effect<ResponseSummary> => {
  const createSuccessReader = isEventStream(response) ? createEventStreamReader : createMessageReader;
  const reader = response.statusCode === 200 ? createSuccessReader() : createErrorReader();
  const encoding = parseContentEncoding(response.headers["content-encoding"]);
  const decoder = encoding === undefined ? undefined : createDecoder(encoding);
  if (encoding !== undefined && decoder === undefined) return Effect.sync(reader.end);

  // An exception in a listener would terminate the process.
  const onData = (chunk: Buffer) => tryOrUndefined(() => reader.push(chunk));
  // Unlike `on`, `prependListener` does not switch `response` to flowing mode before the relay is attached.
  response.prependListener("data", decoder ? (chunk: Buffer) => decoder.write(chunk) : onData);
  decoder?.on("data", onData);
  const awaitDecoderClose = Effect.callback<void>((resume) => {
    if (decoder === undefined || decoder.destroyed) resume(Effect.void);
    else decoder.on("close", () => resume(Effect.void)).end();
  });
  return Effect.map(awaitDecoderClose, reader.end);
};
