import * as Clock from "effect/Clock";
import * as Effect from "effect/Effect";
import { AGENT_HEADER, asRequestId, detectClaudeCredential, SESSION_HEADER } from "../domain/headers.ts";
import type { LogRecord } from "../domain/logRecord.ts";
import { buildLoggedError } from "../domain/response/loggedError.ts";
import type { Route } from "../domain/routing/route.ts";
import { redactAccessKey } from "../domain/secret.ts";
import { truncateText } from "../domain/text.ts";
import { computeBilledUsage } from "../domain/usage/prices.ts";
import { saveSessionModel } from "../host/sessionModels.ts";
import { Allowlists } from "../services/Allowlists.ts";
import { Environment } from "../services/Environment.ts";
import { RequestLog } from "../services/RequestLog.ts";
import type { Principal } from "./auth.ts";
import type { RequestContext } from "./requestContext.ts";
import type { ResponseSummary } from "./watchResponse.ts";

const MAX_CLIENT_ID_LENGTH = 128;

/** Collects the log fields of one request. It has no getters, so that no log field can affect request handling. */
export class AccessLogEntry {
  readonly #startedAt = performance.now();
  readonly #edits: string[] = [];
  #isSuppressed = false;
  #principal: Principal | undefined;
  #requestedModel: string | undefined;
  #route: Route | undefined;
  #upstreamRequestId: string | undefined;
  #debugInfo: string | undefined;
  #upstreamStatus = 0;
  #summary: Effect.Effect<ResponseSummary> | undefined;
  #hasStreamError = false;
  #failoverFrom: string | undefined;
  #isStep = false;
  /** Whether Claude's usage credits paid for the response. They are billed at the prices of an API key. */
  #usesCredits = false;
  #failure: Pick<LogRecord, "outcome" | "cause"> | undefined;
  #firstByteMs: number | undefined;

  /** Omits the request from the log. The frequent queries of the hook and the module would otherwise dominate it. */
  suppressRecord(): void {
    this.#isSuppressed = true;
  }

  recordPrincipal(principal: Principal): void {
    this.#principal = principal;
  }

  recordRequestedModel(requestedModel: string | undefined): void {
    this.#requestedModel = requestedModel;
  }

  recordRoute(route: Route): void {
    this.#route = route;
  }

  recordFailover(exhaustedModel: string): void {
    this.#failoverFrom = truncateText(exhaustedModel);
  }

  /** Marks the request as a step of an agent's loop, as opposed to a side request such as a title. */
  recordStep(): void {
    this.#isStep = true;
  }

  /** Call this if a response rule ended the stream with an error event. */
  recordStreamError(): void {
    this.#hasStreamError = true;
  }

  recordUpstreamRequestId(requestId: string | undefined): void {
    this.#upstreamRequestId = requestId;
  }

  recordDebugInfo(debugInfo: string): void {
    this.#debugInfo = debugInfo;
  }

  /** Call this when a model's response or an upstream error starts. `summary` is run after the response has ended. */
  recordResponse(status: number, summary: Effect.Effect<ResponseSummary>, usesCredits: boolean): void {
    this.#upstreamStatus = status;
    this.#summary = summary;
    this.#usesCredits = usesCredits;
  }

  recordFailure(outcome: LogRecord["outcome"], cause: string): void {
    this.#failure = { outcome, cause };
  }

  recordFirstByte(): void {
    this.#firstByteMs = this.#getElapsedMs();
  }

  addEdit(edit: string): void {
    this.#edits.push(edit);
  }

  addEditIfAbsent(edit: string): void {
    if (!this.#edits.includes(edit)) this.#edits.push(edit);
  }

  /** Writes the entry to `RequestLog`, unless it is suppressed. Run this once, when the request has ended. */
  writeRecord(context: RequestContext): Effect.Effect<void, never, RequestLog | Allowlists | Environment> {
    if (this.#isSuppressed) return Effect.void;
    return AccessLogEntry.#writeRecord(this, context);
  }

  // Not `Effect.gen`: V8 retains a per-request generator function, and its closure, until a full garbage collection.
  static readonly #writeRecord = Effect.fnUntraced(function* (entry: AccessLogEntry, context: RequestContext) {
    const summary = entry.#summary ? yield* entry.#summary : {};
    const time = new Date(yield* Clock.currentTimeMillis);
    const record = entry.#toRecord(context, time, summary, yield* Allowlists);
    yield* (yield* RequestLog).write(record);
    const { session, agent, outcome, sent, backend } = record;
    if (entry.#isStep && session && !agent && outcome === "completed" && entry.#principal?.isLocalClient)
      saveSessionModel((yield* Environment).paths, session, `${sent} via ${backend}`);
  });

  #toRecord(
    context: RequestContext,
    time: Date,
    { usage, errorText }: ResponseSummary,
    { getProject }: Allowlists["Service"],
  ): LogRecord {
    const { request, id, method, path } = context;
    const { response } = context.writer;
    const route = this.#route;
    const session = asRequestId(request.headers[SESSION_HEADER], MAX_CLIENT_ID_LENGTH);
    const loggedError =
      route && errorText !== undefined
        ? buildLoggedError(this.#upstreamStatus, errorText, {
            backend: route.backend,
            loginSecrets: [request.headers.authorization, request.headers["x-api-key"]],
            isRemoteClient: !this.#principal?.isLocalClient,
          })
        : undefined;
    const hasFailed = loggedError !== undefined || this.#hasStreamError || response.statusCode >= 400;
    return {
      time: time.toISOString(),
      id,
      person: this.#principal?.member,
      session,
      agent: asRequestId(request.headers[AGENT_HEADER], MAX_CLIENT_ID_LENGTH),
      project: session && this.#principal?.isLocalClient ? getProject(session) : undefined,
      method,
      // Omits all that may hold a secret: the query string, an absolute target's userinfo and a misplaced access key.
      path: path.startsWith("/") ? truncateText(redactAccessKey(path)) : "*",
      asked: this.#requestedModel && truncateText(this.#requestedModel),
      sent: route?.model && truncateText(route.model),
      backend: route?.backend.provider.id,
      failoverFrom: this.#failoverFrom,
      status: response.headersSent ? response.statusCode : undefined,
      firstByteMs: this.#firstByteMs,
      durationMs: this.#getElapsedMs(),
      edits: this.#edits,
      ...(this.#upstreamStatus === 200 &&
        route &&
        computeBilledUsage(route, usage, this.#usesCredits ? "key" : detectClaudeCredential(request.rawHeaders), time)),
      vendorId: this.#upstreamRequestId ?? loggedError?.requestId,
      outcome:
        this.#failure?.outcome ??
        (hasFailed ? "upstream failed" : response.writableFinished ? "completed" : "client left"),
      // Without an upstream error, the last edit is the rule that converted the response to one.
      cause: this.#failure?.cause ?? (hasFailed && !loggedError ? this.#edits.at(-1) : undefined),
      error: loggedError?.error,
      debug: this.#debugInfo,
    };
  }

  #getElapsedMs(): number {
    return Math.round((performance.now() - this.#startedAt) * 10) / 10;
  }
}
