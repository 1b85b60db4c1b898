import type { IncomingMessage, ServerResponse } from "node:http";
import { finished } from "node:stream";
import { BACKEND_HEADER, type RawHeaders } from "../domain/headers.ts";
import { type Backend, isAnthropic } from "../domain/providers/provider.ts";
import type { AccessLogEntry } from "./accessLog.ts";

/** Writes the response to one request, and adds the proxy's headers to it. */
export class ResponseWriter {
  readonly response: ServerResponse;
  /** The backend of the request's route, once resolved. `x-proxy-backend` and transport errors name it. */
  backend: Backend | undefined;
  /** If set, the client receives this status instead of a 5xx. */
  serverErrorStatus: number | undefined;
  readonly #request: IncomingMessage;
  readonly #requestId: string;
  readonly #log: AccessLogEntry;
  #isContinuePending: boolean;

  constructor(request: IncomingMessage, response: ServerResponse, requestId: string, log: AccessLogEntry) {
    this.response = response;
    this.#request = request;
    this.#requestId = requestId;
    this.#log = log;
    this.#isContinuePending = request.httpVersion === "1.1" && request.headers.expect !== undefined;
  }

  /** Sends `100 Continue` if the client is waiting for it. */
  sendContinue(): void {
    if (this.#isContinuePending) this.response.writeContinue();
    this.#isContinuePending = false;
  }

  writeHead(status: number, headers: RawHeaders): ServerResponse {
    this.#log.recordFirstByte();
    const provider = this.backend?.provider;
    const backendHeader = provider && !isAnthropic(provider) ? [BACKEND_HEADER, provider.id] : [];
    const clientStatus = status >= 500 ? (this.serverErrorStatus ?? status) : status;
    return this.response.writeHead(clientStatus, [...headers, ...backendHeader, "x-request-id", this.#requestId]);
  }

  sendEmpty(status: number): void {
    this.writeHead(status, ["content-length", "0"]).end();
  }

  sendJson(status: number, json: string, headers: RawHeaders = []): void {
    const length = String(Buffer.byteLength(json));
    const response = this.writeHead(status, [...headers, "content-type", "application/json", "content-length", length]);
    // Discard any unread request body first. Closing during an upload sends a TCP reset, which drops the response.
    if (this.#request.resume().complete || response.shouldKeepAlive || this.#isContinuePending) response.end(json);
    else response.write(json, () => finished(this.#request, () => response.end()));
  }

  /** Aborts a response whose head has been sent, so that the client does not take it as complete. */
  abortResponse(): void {
    // Without chunked encoding, as in HTTP/1.0, a graceful close would signal the end of the body.
    if (this.response.chunkedEncoding) this.response.destroy();
    else this.#request.socket.resetAndDestroy();
  }
}
