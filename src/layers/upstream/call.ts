import type { ClientRequest, IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import type { Clock } from "effect/Clock";
import * as Effect from "effect/Effect";
import { constVoid } from "effect/Function";
import { isPrivateNetworkHost } from "../../domain/address.ts";
import { sumByteLengths } from "../../domain/json/chunks.ts";
import { TransportError, type UpstreamRequest } from "../../services/Upstream.ts";
import { isTlsHandshakePending } from "./sockets.ts";
import type { Transport } from "./transport.ts";

const CONNECT_TIMEOUT_SECONDS = 10;
const STALL_TIMEOUT_SECONDS = 20;
const SLICE_BYTES = 64 * 1024;

/** The progress of an outbound request, from connecting to the end of the upload. */
export interface UploadProgress {
  isConnected: boolean;
  /** The number of body slices that the kernel has accepted. */
  sliceCount: number;
  isBodyWritten: boolean;
}

export const trackConnection = (clientRequest: ClientRequest, progress: UploadProgress): void => {
  const onConnect = () => {
    progress.isConnected = true;
  };
  if (clientRequest.reusedSocket) onConnect();
  else
    clientRequest.once("socket", (socket) => {
      if (isTlsHandshakePending(socket)) socket.once("secureConnect", onConnect);
      else if (socket.connecting) socket.once("connect", onConnect);
      else onConnect();
    });
};

export const writeWholeBody = (
  clientRequest: ClientRequest,
  body: ReadonlyArray<Buffer>,
  progress: UploadProgress,
): void => {
  for (const chunk of body) clientRequest.write(chunk);
  clientRequest.end();
  progress.isBodyWritten = true;
};

/**
 * Writes `body` in slices of `SLICE_BYTES`. Node reports only the completion of a write, so one large write would show
 * no progress.
 */
export const writeBodyInSlices = (
  clientRequest: ClientRequest,
  body: ReadonlyArray<Buffer>,
  progress: UploadProgress,
): void => {
  const pendingChunks = body.toReversed();
  const writeNextSlice = (error?: Error | null): void => {
    if (error || clientRequest.destroyed) return;
    progress.sliceCount++;
    let remainingBytes = SLICE_BYTES;
    for (let chunk = pendingChunks.pop(); chunk !== undefined; chunk = pendingChunks.pop()) {
      if (chunk.length > remainingBytes) {
        pendingChunks.push(chunk.subarray(remainingBytes));
        clientRequest.write(chunk.subarray(0, remainingBytes), writeNextSlice);
        return;
      }
      clientRequest.write(chunk);
      remainingBytes -= chunk.length;
    }
    clientRequest.end();
    progress.isBodyWritten = true;
  };
  writeNextSlice();
};

/**
 * Fails with `ETIMEDOUT` if connecting or uploading stalls. TCP keep-alive sends no probes while data is
 * unacknowledged, so it cannot detect this. The backend has not received a complete request, so a retry cannot be
 * billed twice.
 */
export const failOnStalledUpload = Effect.fnUntraced(function* (progress: UploadProgress) {
  yield* Effect.sleep(CONNECT_TIMEOUT_SECONDS * 1000);
  let stalledSeconds = 0;
  while (progress.isConnected && stalledSeconds < STALL_TIMEOUT_SECONDS) {
    if (progress.isBodyWritten) return yield* Effect.never;
    const previousSliceCount = progress.sliceCount;
    yield* Effect.sleep(1000);
    stalledSeconds = progress.sliceCount === previousSliceCount ? stalledSeconds + 1 : 0;
  }
  return yield* new TransportError({ reason: "ETIMEDOUT" });
});

const STALE_SOCKET_THRESHOLD_MS = 2000;

/** The backend closed a pooled socket just as it was reused, so it never received the request. */
class StaleSocketError extends TransportError {}

const createTimeoutError = () => new TransportError({ reason: "ETIMEDOUT" });

// These listeners live as long as the response. They are defined in a separate function so that they do not retain the
// request body.
const attachResponseListeners = (
  clientRequest: ClientRequest,
  clock: Clock,
  resume: (head: Effect.Effect<IncomingMessage, TransportError>) => void,
): void => {
  const startedAtNanos = clock.monotonicTimeNanosUnsafe();
  let response: IncomingMessage | undefined;
  let initialBytesRead = 0;
  const onError = (error: unknown) => {
    const transportError = TransportError.from(error);
    if (response !== undefined) {
      // Node would otherwise treat a connection reset as the end of a body that has no `content-length`.
      if (!response.complete) response.destroy(transportError);
      return;
    }
    const isStale =
      clientRequest.reusedSocket &&
      (transportError.reason === "ECONNRESET" || transportError.reason === "EPIPE") &&
      clientRequest.socket?.bytesRead === initialBytesRead &&
      Number(clock.monotonicTimeNanosUnsafe() - startedAtNanos) / 1e6 < STALE_SOCKET_THRESHOLD_MS;
    resume(
      Effect.fail(isStale ? new StaleSocketError({ reason: transportError.reason, cause: error }) : transportError),
    );
  };
  clientRequest
    .on("socket", (socket: Socket) => {
      initialBytesRead = socket.bytesRead;
    })
    .on("response", (head) => {
      response = head.on("error", constVoid);
      const isFinal = (head.statusCode ?? 0) >= 200;
      resume(isFinal ? Effect.succeed(head) : Effect.fail(new TransportError({ reason: `status ${head.statusCode}` })));
    })
    .on("timeout", () => onError(createTimeoutError()))
    .on("error", onError)
    .on("close", () => response === undefined && onError(undefined));
  // The agent would otherwise replay the outbound proxy's error response as if it came from the backend.
  clientRequest.once("proxyConnect", ({ statusCode }: { statusCode: number }) => {
    if (statusCode !== 200) onError(new TransportError({ reason: `the outbound proxy returned ${statusCode}` }));
  });
};

const acquireRequest = (transport: Transport, method: string, path: string, headers: UpstreamRequest["headers"]) =>
  Effect.acquireRelease(
    Effect.try({ try: () => transport.createRequest(method, path, headers), catch: TransportError.from }),
    makeRequestFinalizer(transport),
  );

// A separate function, so that the finalizer's closure does not retain the request body.
const makeRequestFinalizer = (transport: Transport) => (clientRequest: ClientRequest) =>
  Effect.sync(() => transport.abortRequest(clientRequest.on("error", constVoid)));

const sendRequestOnce = (
  transport: Transport,
  { origin, method, path, headers, body }: UpstreamRequest,
  idleTimeoutMs: number,
) => {
  const length = sumByteLengths(body);
  const isBodiless = length === 0 && (method === "GET" || method === "HEAD");
  const headersWithLength = isBodiless ? headers : [...headers, "content-length", String(length)];
  // A server on a private network may not read while it processes another prompt, so its uploads have no stall timeout.
  const writeBody = isPrivateNetworkHost(origin.hostname) ? writeWholeBody : writeBodyInSlices;
  return Effect.flatMap(acquireRequest(transport, method, path, headersWithLength), (clientRequest) =>
    Effect.clockWith((clock) => {
      const progress: UploadProgress = { isConnected: false, sliceCount: 0, isBodyWritten: false };
      const awaitResponseHead = Effect.callback<IncomingMessage, TransportError>((resume) => {
        attachResponseListeners(clientRequest, clock, resume);
        trackConnection(clientRequest, progress);
        clientRequest.setTimeout(idleTimeoutMs);
        writeBody(clientRequest, body, progress);
      });
      // A body that is written at once to an open connection cannot stall, and the race costs two fibers and a timer.
      const canStall = !clientRequest.reusedSocket || (writeBody === writeBodyInSlices && length > SLICE_BYTES);
      return canStall ? Effect.raceFirst(awaitResponseHead, failOnStalledUpload(progress)) : awaitResponseHead;
    }),
  );
};

/** Sends `request` and waits for the response head. Retries once if the pooled socket was stale. */
export const callBackend = (transport: Transport, request: UpstreamRequest, idleTimeoutMs: number) => {
  const sendAttempt = Effect.suspend(() => sendRequestOnce(transport, request, idleTimeoutMs));
  return Effect.catch(sendAttempt, (transportError) => {
    if (!(transportError instanceof StaleSocketError)) return Effect.fail(transportError);
    // The pool is LIFO, so the remaining sockets are older and also stale.
    transport.retireSockets();
    return sendAttempt;
  });
};
