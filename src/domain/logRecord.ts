import * as Option from "effect/Option";
import * as Schema from "effect/Schema";
import { asNumber, getField } from "./json/accessors.ts";
import { escapeControlCharacters, formatColumns } from "./text.ts";
import { BILLING_TYPES } from "./usage/prices.ts";
import { countPromptTokens } from "./usage/tokens.ts";

const USAGE_FIELDS = {
  input_tokens: Schema.optional(Schema.Finite),
  output_tokens: Schema.optional(Schema.Finite),
  cache_read_input_tokens: Schema.optional(Schema.Finite),
  cache_creation_input_tokens: Schema.optional(Schema.Finite),
  billing: Schema.optional(Schema.Literals(BILLING_TYPES)),
  cost_usd: Schema.optional(Schema.Finite),
};

/** One line of the access log. It contains no API key or access token. Only `error` can quote a prompt. */
export const LogRecord = Schema.Struct({
  time: Schema.String,
  id: Schema.String,
  person: Schema.optional(Schema.String),
  /** Claude Code's session id. */
  session: Schema.optional(Schema.String),
  /** The id of the subagent. Absent for the main agent. */
  agent: Schema.optional(Schema.String),
  /** The root directory of the session's repository, or else its working directory. Absent for a remote client. */
  project: Schema.optional(Schema.String),
  method: Schema.String,
  path: Schema.String,
  asked: Schema.optional(Schema.String),
  sent: Schema.optional(Schema.String),
  backend: Schema.optional(Schema.String),
  /** Present for a failover: the model whose quota was exhausted. */
  failoverFrom: Schema.optional(Schema.String),
  status: Schema.optional(Schema.Finite),
  firstByteMs: Schema.optional(Schema.Finite),
  durationMs: Schema.Finite,
  edits: Schema.Array(Schema.String),
  ...USAGE_FIELDS,
  advisors: Schema.optional(Schema.Array(Schema.Struct({ model: Schema.String, ...USAGE_FIELDS }))),
  vendorId: Schema.optional(Schema.String),
  outcome: Schema.Literals(["completed", "client left", "upstream failed", "refused", "internal error"]),
  cause: Schema.optional(Schema.String),
  /** The provider's error, before any response rule. Its `status` is 200 for an error inside a stream. */
  error: Schema.optional(
    Schema.Struct({ status: Schema.Finite, code: Schema.optional(Schema.String), message: Schema.String }),
  ),
  debug: Schema.optional(Schema.String),
});
export type LogRecord = typeof LogRecord.Type;

const decodeLogRecord = Schema.decodeUnknownOption(Schema.fromJsonString(LogRecord));

export const parseLogLine = (line: string): LogRecord | undefined => Option.getOrUndefined(decodeLogRecord(line));

/** Takes a record's undecoded `fields`. Releases up to 1.2 logged a provider's error status as `completed`. */
export const isFailedRequest = (fields: unknown): boolean =>
  (asNumber(getField(fields, "status")) ?? 0) >= 400 ||
  (getField(fields, "outcome") !== "completed" && getField(fields, "outcome") !== "client left");

const formatUpstreamError = ({ status, code, message }: NonNullable<LogRecord["error"]>): string =>
  [status !== 200 && status, code && `(${code})`, message].filter(Boolean).join(" ");

/** Formats every field of `record`, one per line, under its JSON name. */
export const formatLogDetails = ({ error, edits, ...fields }: LogRecord): string =>
  formatColumns(
    Object.entries({ ...fields, error: error && formatUpstreamError(error), edits: edits.join(", ") })
      .filter(([, value]) => value !== undefined && value !== "")
      .map(([name, value]) => [`${name}:`, typeof value === "string" ? value : JSON.stringify(value)]),
  );

export const formatLogRecord = (record: LogRecord, { verbose = false } = {}): string => {
  const {
    time,
    id,
    asked: requestedModel,
    sent: upstreamModel,
    backend,
    status,
    durationMs,
    edits,
    outcome,
    error,
    cause = error && formatUpstreamError(error),
    debug,
  } = record;
  const parts = [
    time,
    id,
    record.person,
    requestedModel ?? record.method,
    backend && `-> ${backend}`,
    upstreamModel !== requestedModel && upstreamModel && `as ${upstreamModel}`,
    record.failoverFrom && `(failover from ${record.failoverFrom})`,
    record.path !== "/v1/messages" && record.path,
    status,
    `${Math.round(durationMs)} ms`,
    record.output_tokens !== undefined && `${countPromptTokens(record)} in ${record.output_tokens} out`,
    verbose && edits.length > 0 && `[edits: ${edits.join(", ")}]`,
    outcome !== "completed" && (cause ? `${outcome}: ${cause}` : outcome),
    debug,
  ];
  return escapeControlCharacters(parts.filter(Boolean).join(" "));
};

/**
 * Formats `line` for display. A line that is not a record, such as crash output or an older release's log, is only
 * escaped.
 */
export const formatLogLine = (line: string, options?: { verbose: boolean }): string => {
  const record = parseLogLine(line);
  return record ? formatLogRecord(record, options) : escapeControlCharacters(line);
};
