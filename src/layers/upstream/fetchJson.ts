import * as Effect from "effect/Effect";
import { ANTHROPIC_VERSION_HEADER, buildCredentialHeaders, type RawHeaders } from "../../domain/headers.ts";
import { parseJson } from "../../domain/json/accessors.ts";
import { isEndpointAllowed } from "../../domain/providers/plans.ts";
import type { Backend, ProviderApiEndpoint } from "../../domain/providers/provider.ts";
import { VERSION } from "../../domain/version.ts";
import type { EndpointResponse } from "../../services/Discovery.ts";
import { bufferStream } from "../../services/streams.ts";
import { FetchError, isSuccessStatus, Upstream } from "../../services/Upstream.ts";
import { gzipRequest } from "./compression.ts";

const MAX_RESPONSE_BYTES = 8 * 2 ** 20;

export const createInvalidResponseError = (cause?: unknown) => new FetchError({ code: "invalidResponse", cause });

export interface FetchOptions {
  readonly origin: URL;
  readonly path: string;
  readonly headers?: RawHeaders;
  /** If present, the request is a POST with this value as its JSON body. Otherwise it is a GET. */
  readonly body?: unknown;
  readonly encoding?: "gzip";
  readonly timeoutMs: number;
}

/** Sends a request and buffers up to `MAX_RESPONSE_BYTES` of the response within `timeoutMs`. No status is an error. */
export const fetchText = ({ origin, path, headers = [], body, encoding, timeoutMs }: FetchOptions) =>
  Effect.gen(function* () {
    const startedAt = performance.now();
    const isPost = body !== undefined;
    const defaultHeaders = [
      "user-agent",
      `cc-proxy/${VERSION}`,
      "accept-encoding",
      "identity",
      ...ANTHROPIC_VERSION_HEADER,
    ];
    const request = {
      origin,
      path,
      method: isPost ? "POST" : "GET",
      headers: [...defaultHeaders, ...(isPost ? ["content-type", "application/json"] : []), ...headers],
      body: isPost ? [Buffer.from(JSON.stringify(body))] : [],
    };
    const response = yield* (yield* Upstream).open(encoding ? yield* gzipRequest(request) : request);
    const headMs = performance.now() - startedAt;
    const { chunks, isComplete } = yield* bufferStream(response, MAX_RESPONSE_BYTES, createInvalidResponseError);
    if (!isComplete) return yield* new FetchError({ code: "responseTooLarge" });
    const text = Buffer.concat(chunks).toString();
    return { status: response.statusCode ?? 0, date: response.headers.date, headMs, text };
  }).pipe(
    Effect.scoped,
    Effect.catchTag("TransportError", (cause) =>
      Effect.fail(new FetchError({ code: cause.isTimeout ? "timeout" : "network", reason: cause.reason, cause })),
    ),
    Effect.timeoutOrElse({ duration: timeoutMs, orElse: () => Effect.fail(new FetchError({ code: "timeout" })) }),
  );

/** Fails unless the status is 2xx and the body is JSON. */
export const parseJsonResponse = Effect.fnUntraced(function* ({ status, date, text }: EndpointResponse) {
  if (!isSuccessStatus(status)) return yield* new FetchError({ code: "httpStatus", status });
  const json = parseJson(text);
  return json === undefined ? yield* createInvalidResponseError() : { json, date };
});

export const fetchJson = (request: FetchOptions) => Effect.flatMap(fetchText(request), parseJsonResponse);

/** Builds the origin, path and credential headers for a catalog or quota endpoint of `backend`. */
export const buildEndpointRequest = (backend: Backend, endpoint: ProviderApiEndpoint) => ({
  origin: endpoint.origin && isEndpointAllowed(backend, endpoint) ? new URL(endpoint.origin) : backend.origin,
  path: backend.mountPath + endpoint.path,
  headers: buildCredentialHeaders(backend, endpoint.auth),
});
