import type { IncomingMessage } from "node:http";
import * as Context from "effect/Context";
import * as Data from "effect/Data";
import type * as Effect from "effect/Effect";
import type { Scope } from "effect/Scope";
import type { RawHeaders } from "../domain/headers.ts";
import type { Backend } from "../domain/providers/provider.ts";
import type { MemoryBudget } from "./bodyMemory.ts";
import type { CurrentConfig } from "./ConfigStore.ts";

export interface UpstreamRequest {
  /** Separate from `path`, so that no path can change the host that receives the API key. */
  readonly origin: URL;
  readonly method: string;
  readonly path: string;
  readonly headers: RawHeaders;
  readonly body: ReadonlyArray<Buffer>;
  /** Present if the request is forwarded for a client. Only such a request is compressed automatically. */
  readonly forwarded?: {
    readonly backend: Backend;
    /** The client's request path, without the backend's mount path or the query string. */
    readonly path: string;
    /** Receives each transformation of `body`, for the access log. */
    readonly log: { readonly addEdit: (edit: string) => void };
    /** The budget that `body` is reserved in, and in which a compressed copy must also fit. */
    readonly memoryBudget: MemoryBudget;
  };
}

/** The ids of the proxies that the request being handled has passed through. Empty outside a request for the model list. */
export const ProxyIds = Context.Reference<ReadonlyArray<string>>("cc-proxy/ProxyIds", { defaultValue: () => [] });

export const isSuccessStatus = (status: number): boolean => status >= 200 && status < 300;

/** The connection to an upstream server failed, timed out or closed before the response was complete. */
export class TransportError extends Data.TaggedError("TransportError")<{
  /** An error code such as `ECONNREFUSED`. It is logged, so it never contains a payload. */
  readonly reason: string;
  readonly cause?: unknown;
}> {
  static from(cause: unknown): TransportError {
    if (cause instanceof TransportError) return cause;
    return new TransportError({ reason: (cause as NodeJS.ErrnoException | undefined)?.code ?? "ECONNRESET", cause });
  }

  get isTimeout(): boolean {
    return this.reason === "ETIMEDOUT";
  }

  override get message(): string {
    return `Upstream request failed (${this.reason}).`;
  }
}

/** The client for all outbound HTTP requests. Closing the scope of `open` aborts the request at any stage. */
export class Upstream extends Context.Service<
  Upstream,
  { readonly open: (request: UpstreamRequest) => Effect.Effect<IncomingMessage, TransportError, Scope | CurrentConfig> }
>()("cc-proxy/Upstream") {}

// Public contract: these strings appear in the `_errors` field of `/v1/models`.
const FETCH_ERROR_MESSAGES = {
  timeout: "timeout",
  network: "fetch failed",
  responseTooLarge: "response too large",
  invalidResponse: "invalid response shape",
} as const;

/** A request that cc-proxy itself originated, such as for a model list or a quota, returned no usable response. */
export class FetchError extends Data.TaggedError("FetchError")<{
  readonly code: "httpStatus" | "keyCommand" | keyof typeof FETCH_ERROR_MESSAGES;
  /** The response status if `code` is `httpStatus`, otherwise `undefined`. */
  readonly status?: number;
  /** The `reason` of the underlying `TransportError`, or the message of the `KeyCommandError`. */
  readonly reason?: string;
  readonly cause?: unknown;
}> {
  override get message(): string {
    if (this.code === "keyCommand") return `key command failed (${this.reason})`;
    return this.code === "httpStatus" ? `HTTP ${this.status}` : FETCH_ERROR_MESSAGES[this.code];
  }
}
