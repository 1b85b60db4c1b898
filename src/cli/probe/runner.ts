// The runner that `cc-proxy probe` and `npm run probe:vendors` share.

import * as Effect from "effect/Effect";
import { SESSION_HEADER } from "../../domain/headers.ts";
import { getProbeExitCode, type ProbeOutcome } from "../../domain/probe/result.ts";
import { type FetchOptions, fetchText } from "../../layers/upstream/fetchJson.ts";

const REQUEST_TIMEOUT_MS = 120_000;

export type ProbeRequest = Omit<FetchOptions, "timeoutMs">;
export type RecordResult<Result> = (result: Result) => Effect.Effect<void>;

/** Sends `request`, and returns the outcome of `evaluateResponse`, or `UNREACHABLE` if there is no response. */
export const runProbeRequest = <Outcome extends ProbeOutcome>(
  { headers = [], ...request }: ProbeRequest,
  sessionId: string,
  evaluateResponse: (status: number, text: string) => Outcome,
) =>
  // Claude Code always sends the session header, and OpenCode rejects a request without it.
  fetchText({ ...request, headers: [SESSION_HEADER, sessionId, ...headers], timeoutMs: REQUEST_TIMEOUT_MS }).pipe(
    Effect.match({
      onSuccess: ({ status, text }) => evaluateResponse(status, text),
      onFailure: ({ message, reason }) => ({ result: "UNREACHABLE" as const, detail: reason ?? message }),
    }),
  );

/** Runs `runChecks`, and passes each result to `printResult` as it is recorded. Sets the process's exit code. */
export const runProbe = Effect.fnUntraced(function* <Result extends ProbeOutcome, Requirements>(
  printResult: RecordResult<Result>,
  runChecks: (recordResult: RecordResult<Result>) => Effect.Effect<unknown, never, Requirements>,
) {
  const probedAt = new Date().toISOString();
  const results: Result[] = [];
  yield* runChecks((result) =>
    Effect.andThen(
      Effect.sync(() => results.push(result)),
      printResult(result),
    ),
  );
  process.exitCode = getProbeExitCode(results);
  return { probedAt, results };
});
