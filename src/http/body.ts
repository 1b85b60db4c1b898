import type { IncomingMessage } from "node:http";
import * as Effect from "effect/Effect";
import { type JsonDocument, ROOT } from "../domain/json/document.ts";
import { Scanner } from "../domain/json/scanner.ts";
import { validateComplexity } from "../domain/request/limits.ts";
import { quoteText } from "../domain/text.ts";
import { freeChunks, freeChunksIfSent, type MemoryReservation } from "../services/bodyMemory.ts";
import { CurrentConfig } from "../services/ConfigStore.ts";
import { consumeStream, createDecoder, parseContentEncoding } from "../services/streams.ts";
import { ClientDisconnectedError, RequestRejectedError } from "./errors.ts";
import { Listener } from "./listener.ts";
import type { RequestContext } from "./requestContext.ts";

export interface RequestBody {
  readonly chunks: ReadonlyArray<Buffer>;
  /** Present if the body is a JSON object. */
  readonly json: JsonDocument | undefined;
  readonly model?: string;
}

/** `required`: the body must be a JSON object. `optional`: it is parsed if it is one. `opaque`: it is not parsed. */
export type BodyMode = "required" | "optional" | "opaque";

const MAX_MODEL_ID_LENGTH = 2048;
// A decoder's sliding window takes up to 16 MB, and twice that while it grows.
const DECODER_OVERHEAD_BYTES = 32 * 2 ** 20;

const toDisconnectedError = (cause: unknown) => new ClientDisconnectedError({ cause });

/** `predicate` completes the sentence "The request body …". */
const rejectMalformedBody = (predicate: string, hint?: string, cause?: unknown) =>
  new RequestRejectedError({ status: 400, reason: `The request body ${predicate}.`, hint, cause });

const rejectOversizedBody = (maxBodyBytes: number) =>
  new RequestRejectedError({
    status: 413,
    reason: `The request body is larger than ${maxBodyBytes} bytes.`,
    hint: "Send a smaller body, or increase PROXY_MAX_BODY_BYTES.",
  });

const rejectOverBudget = () =>
  new RequestRejectedError({
    status: 503,
    reason: "In-flight requests are using all the buffer memory that PROXY_MAX_HELD_BYTES allows.",
    hint: "Retry in 1 second.",
    headers: ["retry-after", "1"],
  });

/** Reads the request body into `scanner` chunk by chunk, so that an invalid body is rejected as early as possible. */
const readBody = Effect.fnUntraced(function* (
  { request, writer }: RequestContext,
  mode: BodyMode,
  scanner: Scanner,
  reservation: MemoryReservation,
) {
  const { maxBodyBytes } = yield* CurrentConfig;
  const contentLength = Number(request.headers["content-length"] ?? 0);
  const encoding = parseContentEncoding(request.headers["content-encoding"]);
  const overheadBytes = encoding === undefined ? 0 : DECODER_OVERHEAD_BYTES;
  if (contentLength > maxBodyBytes) return yield* rejectOversizedBody(maxBodyBytes);
  if (!reservation.growTo(overheadBytes + contentLength)) return yield* rejectOverBudget();
  const decoder = encoding === undefined ? undefined : createDecoder(encoding);
  if (encoding && !decoder) {
    const predicate = `has the unsupported content-encoding ${quoteText(encoding)}`;
    return yield* rejectMalformedBody(predicate, "Send it uncompressed, or use gzip.");
  }
  writer.sendContinue();

  const { bytes } = scanner;
  let rejection: RequestRejectedError | undefined;
  const onChunk = (chunk: Buffer) => {
    if (mode === "opaque") bytes.append(chunk);
    else scanner.push(chunk);
    if (bytes.length > maxBodyBytes) rejection = rejectOversizedBody(maxBodyBytes);
    else if (!reservation.growTo(overheadBytes + scanner.bufferedBytes)) rejection = rejectOverBudget();
    return rejection === undefined && (mode !== "required" || scanner.error === undefined);
  };
  if (decoder === undefined) {
    yield* consumeStream(request, onChunk, toDisconnectedError);
  } else {
    // Limit the encoded size too, because an input of any length can decode to zero bytes.
    let encodedBytes = 0;
    request.pipe(decoder);
    request.on("data", ({ length }: Buffer) => {
      encodedBytes += length;
      if (encodedBytes > maxBodyBytes) decoder.destroy();
    });
    const toDecodingError = (cause: unknown) =>
      encodedBytes > maxBodyBytes
        ? rejectOversizedBody(maxBodyBytes)
        : rejectMalformedBody("does not match its content-encoding", undefined, cause);
    yield* Effect.ensuring(
      consumeStream(decoder, onChunk, toDecodingError),
      Effect.sync(() => request.unpipe(decoder.destroy())),
    );
  }
  if (rejection) return yield* rejection;
});

const parseModelField = (json: JsonDocument): Effect.Effect<string | undefined, RequestRejectedError> => {
  const [key, duplicateKey] = json.getKeys(ROOT).filter((key) => json.equalsString(key, "model"));
  // With duplicate keys, the proxy and the backend might read different values.
  if (duplicateKey !== undefined) return rejectMalformedBody('has a duplicate "model" key', "Specify one model.");
  const model = key === undefined ? undefined : json.getString(json.getValueNode(key));
  // The request would otherwise be routed to the default backend, as if it had no `model`.
  if (key !== undefined && model === undefined)
    return rejectMalformedBody('has a "model" that is not a valid string', "Specify one model.");
  return (model?.length ?? 0) > MAX_MODEL_ID_LENGTH
    ? rejectMalformedBody(`has a "model" of more than ${MAX_MODEL_ID_LENGTH} characters`)
    : Effect.succeed(model);
};

const parseBody = (scanner: Scanner, mode: BodyMode): Effect.Effect<RequestBody, RequestRejectedError> => {
  const json = scanner.finish();
  const chunks = scanner.bytes.buffers;
  if (!json?.isObject(ROOT)) {
    return mode === "required"
      ? rejectMalformedBody(scanner.error ?? "is not an object", "Send one JSON object.")
      : Effect.succeed({ chunks, json: undefined });
  }
  const complexityError = validateComplexity(json);
  return complexityError
    ? rejectMalformedBody(complexityError.message)
    : Effect.map(parseModelField(json), (model) => ({ chunks, json, model }));
};

/**
 * Reads the request body and passes it to `sendRequest`. The body's memory is released when the response starts.
 * Avoids `Effect.gen`: V8 retains a per-request generator function, and its closure, until a full garbage collection.
 */
export const withRequestBody = Effect.fnUntraced(function* <
  A extends { readonly upstreamResponse: IncomingMessage },
  E,
  R,
>(context: RequestContext, mode: BodyMode, sendRequest: (body: RequestBody) => Effect.Effect<A, E, R>) {
  const reservation = (yield* Listener).memoryBudget.createReservation((yield* CurrentConfig).maxHeldBytes);
  const scanner = new Scanner();
  return yield* readBody(context, mode, scanner, reservation).pipe(
    Effect.andThen(() => parseBody(scanner, mode)),
    Effect.tapError(() => Effect.sync(() => setImmediate(freeChunks, scanner.bytes.buffers))),
    Effect.flatMap((body) =>
      Effect.map(sendRequest(body), (result) => {
        scanner.release();
        freeChunksIfSent(body.chunks, result.upstreamResponse);
        return result;
      }),
    ),
    Effect.ensuring(Effect.sync(reservation.release)),
  );
});
