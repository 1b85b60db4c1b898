import type { IncomingMessage, ServerResponse } from "node:http";
import { pipeline, type Readable, type Writable } from "node:stream";
import * as Effect from "effect/Effect";
import { constVoid } from "effect/Function";
import { isPaidWithCredits } from "../domain/failover/cooldownCache.ts";
import {
  asRequestId,
  BACKEND_HEADER,
  filterEndToEndHeaders,
  QUOTA_EXHAUSTED_HEADER,
  type RawHeaders,
} from "../domain/headers.ts";

import type { ChunkEditor, ResponseEditor } from "../domain/response/editor.ts";
import { redactApiKey } from "../domain/response/redaction.ts";

import type { Route } from "../domain/routing/route.ts";
import {
  bufferStream,
  consumeStream,
  createDecoder,
  decodeBufferedBody,
  isEventStream,
  parseContentEncoding,
} from "../services/streams.ts";
import { TransportError } from "../services/Upstream.ts";
import { isRedirect, type RequestRejectedError, rejectRedirect } from "./errors.ts";
import type { RequestContext } from "./requestContext.ts";
import { MAX_ERROR_BYTES, watchResponse } from "./watchResponse.ts";

const CONTENT_LENGTH = "content-length";
const PROXY_MANAGED_HEADERS = ["x-request-id", BACKEND_HEADER, CONTENT_LENGTH];
// These headers describe the upstream status, so they are dropped if a rule changes the status.
const RETRY_HEADERS = ["retry-after", "x-should-retry", QUOTA_EXHAUSTED_HEADER];

const MAX_BUFFERED_MESSAGE_BYTES = 1024 * 1024;
const MAX_UPSTREAM_REQUEST_ID_LENGTH = 128;

/** A response from a backend other than Claude, which passes through `editor`. */
interface EditedRelay {
  readonly context: RequestContext;
  readonly upstream: IncomingMessage;

  readonly editor: ResponseEditor;
}

const getStatus = (upstream: IncomingMessage): number => upstream.statusCode ?? 502;

// `content-length` goes last, because Node rejects a non-ASCII `content-disposition` that follows it.
const copyHeaders = ({ rawHeaders, headers }: IncomingMessage, omittedNames: ReadonlyArray<string> = []): string[] => {
  const result = filterEndToEndHeaders(
    rawHeaders,
    (name) => !PROXY_MANAGED_HEADERS.includes(name) && !omittedNames.includes(name),
  );
  const contentLength = headers[CONTENT_LENGTH];
  if (contentLength !== undefined && !omittedNames.includes(CONTENT_LENGTH)) result.push(CONTENT_LENGTH, contentLength);
  return result;
};

const flushHeadersIfIdle = (response: ServerResponse, upstream: IncomingMessage): void => {
  if (!upstream.readableDidRead && !response.writableEnded) response.flushHeaders();
};

/** Sends the response head together with the first body bytes if they have arrived, and separately otherwise. */
const relayHead = ({ writer }: RequestContext, upstream: IncomingMessage, headers: RawHeaders): ServerResponse => {
  setImmediate(flushHeadersIfIdle, writer.writeHead(getStatus(upstream), headers), upstream);
  return writer.response;
};

/** Pipes `upstream` to `destination` with backpressure, without an Effect step per chunk. */
const pipeBody = (upstream: IncomingMessage, destination: Writable) =>
  Effect.callback<void, TransportError>((resume) => {
    const onClose = () =>
      resume(upstream.readableEnded ? Effect.void : Effect.fail(TransportError.from(upstream.errored)));
    upstream.pipe(destination);
    if (upstream.destroyed) onClose();
    else upstream.on("close", onClose);
  });

/** Like `pipeBody`, but passes each chunk through `editor`. */
const pipeEditedBody = (source: Readable, response: ServerResponse, editor: ChunkEditor) => {
  response.on("drain", () => source.resume());
  const onChunk = (chunk: Buffer) => {
    const editedChunk = editor.push(chunk);
    if (editedChunk.length > 0 && !response.write(editedChunk)) source.pause();
    return !editor.hasEnded();
  };
  return Effect.suspend(() => {
    source.resume();
    return consumeStream(source, onChunk, TransportError.from);
  });
};

/** Decompresses the body of a backend that ignores `accept-encoding`. Returns `undefined` for an unknown encoding. */
const decodeBodyStream = (upstream: IncomingMessage, bufferedPrefix?: Buffer): Readable | undefined => {
  const encoding = parseContentEncoding(upstream.headers["content-encoding"]);
  if (encoding === undefined) return upstream;
  const decoder = createDecoder(encoding);
  if (bufferedPrefix) decoder?.write(bufferedPrefix);
  return decoder && pipeline(upstream, decoder, constVoid);
};

/** `bufferedPrefix` is the part of the body that has already been read from `upstream`. */
const relayStreamedBody = Effect.fnUntraced(function* (
  { context, upstream, editor }: EditedRelay,
  chunkEditor: ChunkEditor,
  bufferedPrefix?: Buffer,
) {
  const source = decodeBodyStream(upstream, bufferedPrefix);
  if (source === undefined)
    return yield* pipeBody(upstream, relayHead(context, upstream, editor.editHeaders(copyHeaders(upstream))));
  const headers = editor.editHeaders(copyHeaders(upstream, [CONTENT_LENGTH, "content-encoding"]));
  const response = relayHead(context, upstream, headers);
  if (bufferedPrefix && source === upstream) response.write(chunkEditor.push(bufferedPrefix));
  yield* pipeEditedBody(source, response, chunkEditor);
  if (chunkEditor.hasEnded()) context.log.recordStreamError();
  response.end(chunkEditor.end());
});

const relayBufferedBody = Effect.fnUntraced(function* (relay: EditedRelay) {
  const { context, upstream, editor } = relay;
  const status = getStatus(upstream);
  const maxBytes = status >= 400 ? MAX_ERROR_BYTES : MAX_BUFFERED_MESSAGE_BYTES;
  const { chunks, isComplete } = yield* bufferStream(upstream, maxBytes, TransportError.from);
  const body = Buffer.concat(chunks);
  if (!isComplete) return yield* relayStreamedBody(relay, editor.createOpaqueEditor(), body);

  const decodedBody = yield* decodeBufferedBody(upstream, body, maxBytes);

  const edit = editor.editBufferedBody(status, decodedBody, upstream.headers["retry-after"]);
  if (edit) context.log.addEdit(edit.rule);

  const isStatusChanged = edit?.status !== undefined;
  const staleHeaders = edit?.body
    ? [CONTENT_LENGTH, "content-encoding", ...(isStatusChanged ? ["content-type", ...RETRY_HEADERS] : [])]
    : [];
  const headers = editor.editHeaders(copyHeaders(upstream, staleHeaders));
  if (isStatusChanged) headers.push("content-type", "application/json");
  if (edit?.body) headers.push(CONTENT_LENGTH, String(edit.body.length));
  if (edit?.header && (isStatusChanged || upstream.headers[edit.header[0]] === undefined)) headers.push(...edit.header);
  context.writer.writeHead(edit?.status ?? status, headers).end(edit?.body ?? body);
});

const relayEditedResponse = (relay: EditedRelay): Effect.Effect<void, TransportError> => {
  const { context, upstream, editor } = relay;
  const status = getStatus(upstream);
  if (context.method === "HEAD")
    return pipeBody(upstream, relayHead(context, upstream, editor.editHeaders(copyHeaders(upstream))));
  if (status >= 400 || !isEventStream(upstream)) return relayBufferedBody(relay);
  return relayStreamedBody(relay, status === 200 ? editor.createEventEditor() : editor.createOpaqueEditor());
};

/** Relays the `upstream` response to the client. If `editor` is `"untouched"`, the body is relayed byte for byte. */
export const relayResponse = (
  context: RequestContext,
  { backend }: Route,
  upstream: IncomingMessage,
  editor: ResponseEditor | "untouched",
): Effect.Effect<void, TransportError | RequestRejectedError> => {
  const { method, path, log } = context;
  const status = getStatus(upstream);
  if (status >= 400 || (status === 200 && method === "POST" && path === "/v1/messages"))
    log.recordResponse(status, watchResponse(upstream), isPaidWithCredits(upstream.headers));
  const requestId = String(upstream.headers["request-id"] ?? upstream.headers["x-request-id"] ?? "");
  log.recordUpstreamRequestId(asRequestId(redactApiKey(requestId, backend), MAX_UPSTREAM_REQUEST_ID_LENGTH));
  if (editor === "untouched") return pipeBody(upstream, relayHead(context, upstream, copyHeaders(upstream)));
  if (isRedirect(status)) return Effect.fail(rejectRedirect(backend, status, upstream.headers.location));
  const logEdits = Effect.sync(() => {
    for (const rule of editor.getEdits()) log.addEditIfAbsent(rule);
  });
  return Effect.ensuring(relayEditedResponse({ context, upstream, editor }), logEdits);
};
