// The usage history: one file per month, with one JSON array per request. It contains no prompt text.

import { asArray, asNumber, asString, parseJson } from "../json/accessors.ts";
import type { LogRecord } from "../logRecord.ts";
import type { Period } from "./period.ts";
import type { BillingType } from "./prices.ts";
import { BILLING_TYPES } from "./prices.ts";
import type { TokenCounts } from "./tokens.ts";
import { TOKEN_FIELDS } from "./tokens.ts";

export interface UsageEntry extends TokenCounts {
  readonly time: number;
  readonly backend: string;
  readonly model: string;
  readonly billing: BillingType;
  readonly cost_usd?: number | undefined;
  readonly person?: string | undefined;
  readonly session?: string | undefined;
  readonly project?: string | undefined;
  /** Absent for a session's main agent. */
  readonly agent?: string | undefined;
}

export const formatUtcMonth = (time: number): string => new Date(time).toISOString().slice(0, "2027-01".length);

export const getHistoryFileName = (time: number): string => `${formatUtcMonth(time)}.jsonl`;

/** A record is written after its request ends, so it can be in the next month's file. */
const MAX_WRITE_DELAY_MS = 24 * 3600_000;

/** Whether `fileName` is a history file that can have entries in `period`. */
export const isHistoryFileInPeriod = (fileName: string, { start, end }: Period): boolean =>
  fileName.endsWith(".jsonl") &&
  (!Number.isFinite(start) || fileName >= formatUtcMonth(start)) &&
  !(Date.parse(fileName.slice(0, "2027-01".length)) > end + MAX_WRITE_DELAY_MS);

/** Serializes `record` as one line, plus one line per advisor call under the advisor's model. */
export const serializeHistoryLines = (record: LogRecord): string =>
  [{ ...record, model: record.sent ?? "" }, ...(record.advisors ?? [])]
    .map((call) =>
      JSON.stringify([
        Date.parse(record.time),
        record.backend,
        call.model,
        call.billing,
        ...TOKEN_FIELDS.map((name) => call[name]),
        call.cost_usd,
        record.person,
        record.session,
        record.project,
        record.agent,
      ]),
    )
    .join("\n");

/**
 * Parses one history line, or returns `undefined` if it is truncated or malformed. Avoids Schema for speed, because a
 * year of history has about 500,000 lines.
 */
export const parseHistoryLine = (line: string): UsageEntry | undefined => {
  const [time, backend, model, billing, input, output, cacheReads, cacheWrites, cost, member, session, project, agent] =
    line.trimEnd().endsWith("]") ? asArray(parseJson(line)) : [];
  const validBilling = BILLING_TYPES.find((name) => name === billing);
  if (typeof time !== "number" || typeof backend !== "string" || typeof model !== "string" || !validBilling)
    return undefined;
  return {
    time,
    backend,
    model,
    billing: validBilling,
    input_tokens: asNumber(input),
    output_tokens: asNumber(output),
    cache_read_input_tokens: asNumber(cacheReads),
    cache_creation_input_tokens: asNumber(cacheWrites),
    cost_usd: asNumber(cost),
    person: asString(member),
    session: asString(session),
    project: asString(project),
    agent: asString(agent),
  };
};
