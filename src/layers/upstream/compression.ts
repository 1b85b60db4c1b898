import type { IncomingMessage } from "node:http";
import * as zlib from "node:zlib";
import * as Effect from "effect/Effect";
import { constVoid } from "effect/Function";
import type { Scope } from "effect/Scope";
import { sumByteLengths } from "../../domain/json/chunks.ts";
import type { Backend } from "../../domain/providers/provider.ts";
import { freeChunks, freeChunksIfSent, type MemoryReservation } from "../../services/bodyMemory.ts";
import { CurrentConfig } from "../../services/ConfigStore.ts";
import { peekErrorText } from "../../services/streams.ts";
import { isSuccessStatus, type Upstream, type UpstreamRequest } from "../../services/Upstream.ts";

// The only host and path to which Claude Code itself sends compressed requests.
const GZIP_SUPPORTED_HOST = "api.anthropic.com";
const GZIP_SUPPORTED_PATH = "/v1/messages";
// A smaller body fits in the initial TCP congestion window, so compression saves no round trip.
const MIN_COMPRESSED_BODY_BYTES = 16 * 1024;
// The Claude API rejects larger bodies, and compression would keep a second copy in memory.
const MAX_COMPRESSED_BODY_BYTES = 32 * 2 ** 20;

/** `compressSetting` is the ids of the backends that accept gzip in addition to `GZIP_SUPPORTED_HOST`, or `off`. */
export const shouldCompressRequest = (
  compressSetting: "off" | ReadonlyArray<string>,
  { origin, provider }: Backend,
  path: string,
  bodyBytes: number,
): boolean =>
  compressSetting !== "off" &&
  bodyBytes >= MIN_COMPRESSED_BODY_BYTES &&
  bodyBytes <= MAX_COMPRESSED_BODY_BYTES &&
  path === GZIP_SUPPORTED_PATH &&
  (origin.host === GZIP_SUPPORTED_HOST || compressSetting.includes(provider.id));

/**
 * The statuses with which a middlebox rejects an encoding. Excludes 500 and 502, after which the request may have been
 * billed.
 */
const MIDDLEBOX_REJECTION_STATUSES = [400, 403, 406, 411, 415, 422, 501];

// Lower levels compress less, and higher ones cost more time than they save. Each chunk costs a round trip to the
// thread pool.
const GZIP_OPTIONS = { level: 4, memLevel: 9, chunkSize: 256 * 1024 };

// The input of one zlib call, which cannot be interrupted. It takes up to about 30 ms.
const GZIP_SLICE_BYTES = 2 ** 20;

/** Copies `body` to `slice`, and yields it each time it is full. The last result may be shorter. */
function* copyToSlices(body: ReadonlyArray<Buffer>, slice: Buffer): Generator<Buffer> {
  let length = 0;
  for (const chunk of body) {
    for (let offset = 0; offset < chunk.length;) {
      const copiedBytes = chunk.copy(slice, length, offset);
      offset += copiedBytes;
      length = (length + copiedBytes) % slice.length;
      if (length === 0) yield slice;
    }
  }
  if (length > 0) yield slice.subarray(0, length);
}

/** Returns the buffers that zlib allocated for `output`, except freed ones. One of them can back several chunks. */
const listOutputBuffers = (output: ReadonlyArray<Buffer>): Buffer[] =>
  [...new Set(output.map(({ buffer }) => buffer))].flatMap((buffer) =>
    buffer.byteLength ? [Buffer.from(buffer)] : [],
  );

/**
 * Returns an empty list that is freed when the scope closes, after the requests that send it have been aborted. It is
 * defined outside `gzipRequest`, so that the finalizer does not retain the uncompressed body.
 */
const acquireOutput = Effect.acquireRelease(
  Effect.sync((): Buffer[] => []),
  (output) => Effect.sync(() => setImmediate(freeChunks, listOutputBuffers(output))),
);

/** Uninterruptible, because a buffer must not be freed while zlib uses it on another thread. */
const awaitGzipCall = (gzip: zlib.Gzip, startCall: (onDone: () => void) => void): Effect.Effect<void> =>
  Effect.uninterruptible(
    Effect.callback((resume) => {
      const onError = (error: Error) => resume(Effect.die(error));
      gzip.once("error", onError);
      startCall(() => {
        gzip.off("error", onError);
        resume(gzip.errored ? Effect.die(gzip.errored) : Effect.void);
      });
    }),
  );

const writeSlices = Effect.fnUntraced(function* (gzip: zlib.Gzip, slices: Iterable<Buffer>) {
  for (const slice of slices) yield* awaitGzipCall(gzip, (onDone) => gzip.write(slice, onDone));
  yield* awaitGzipCall(gzip, (onDone) => gzip.once("end", onDone).end());
});

/**
 * Compresses the body slice by slice, and stops after the current slice if interrupted. Buffers the result, because
 * some gateways reject or drop a request without `content-length`.
 */
export const gzipRequest = Effect.fnUntraced(function* (
  request: UpstreamRequest,
): Effect.fn.Return<UpstreamRequest, never, Scope> {
  const output = yield* acquireOutput;
  const input = Buffer.allocUnsafeSlow(Math.min(sumByteLengths(request.body), GZIP_SLICE_BYTES));
  const gzip = zlib.createGzip(GZIP_OPTIONS).on("error", constVoid);
  gzip.on("data", (chunk: Buffer) => output.push(chunk));
  yield* Effect.ensuring(
    writeSlices(gzip, copyToSlices(request.body, input)),
    Effect.sync(() => {
      gzip.destroy();
      freeChunks([input]);
    }),
  );
  return { ...request, headers: [...request.headers, "content-encoding", "gzip"], body: output };
});

const formatKilobytes = (body: ReadonlyArray<Buffer>): string => `${Math.ceil(sumByteLengths(body) / 1000)} kB`;

/**
 * Whether `response` may be a rejection of gzip. Like Claude Code, this distinguishes the API from a middlebox by the
 * `request-id` header.
 */
const isEncodingRejection = Effect.fnUntraced(function* (response: IncomingMessage) {
  const status = response.statusCode ?? 0;
  if (response.headers["request-id"] === undefined) return MIDDLEBOX_REJECTION_STATUSES.includes(status);
  if (status !== 400) return status === 415;
  return /body is not valid JSON/i.test(yield* peekErrorText(response));
});

type OpenRequest = Upstream["Service"]["open"];

/**
 * Compresses forwarded requests where gzip is supported and the memory budget has room for the copy. If an origin
 * accepts only the uncompressed retry, compression is disabled for that origin.
 */
export const withCompression = (openRequest: OpenRequest): OpenRequest => {
  const gzipUnsupportedOrigins = new Set<string>();

  const sendCompressed = Effect.fnUntraced(function* (
    request: UpstreamRequest,
    { log }: NonNullable<UpstreamRequest["forwarded"]>,
    reservation: MemoryReservation,
  ) {
    const compressedRequest = yield* gzipRequest(request);
    reservation.shrinkTo(sumByteLengths(compressedRequest.body));
    log.addEdit(`gzip ${formatKilobytes(request.body)} to ${formatKilobytes(compressedRequest.body)}`);
    const response = yield* openRequest(compressedRequest);
    freeChunksIfSent(listOutputBuffers(compressedRequest.body), response);
    if (!(yield* isEncodingRejection(response))) return response;

    response.destroy();
    log.addEdit(`resent plain after ${response.statusCode}`);
    const retryResponse = yield* openRequest(request);
    if (isSuccessStatus(retryResponse.statusCode ?? 0)) gzipUnsupportedOrigins.add(request.origin.origin);
    return retryResponse;
  });

  return (request) =>
    CurrentConfig.use(({ compress, maxHeldBytes }) => {
      const { forwarded, origin, body } = request;
      const bodyBytes = sumByteLengths(body);
      const shouldCompress = forwarded && shouldCompressRequest(compress, forwarded.backend, forwarded.path, bodyBytes);
      if (!shouldCompress || gzipUnsupportedOrigins.has(origin.origin)) return openRequest(request);
      const reservation = forwarded.memoryBudget.createReservation(maxHeldBytes);
      // The output of incompressible input is about as long as the input.
      return reservation.growTo(bodyBytes + Math.min(bodyBytes, GZIP_SLICE_BYTES))
        ? Effect.ensuring(sendCompressed(request, forwarded, reservation), Effect.sync(reservation.release))
        : openRequest(request);
    });
};
