/** The result of one check of `cc-proxy probe` or `npm run probe:vendors`. */
export interface ProbeOutcome {
  /** `INFO` is inconclusive, and like `SKIP` does not affect the exit code. */
  readonly result: "OK" | "FAIL" | "SKIP" | "UNREACHABLE" | "DRIFT" | "STALE" | "INFO";
  readonly detail?: string;
}

export const PROBE_EXIT_CODES = { passed: 0, failed: 1, unreachable: 2, nothingRan: 3 } as const;

export const getProbeExitCode = (outcomes: ReadonlyArray<ProbeOutcome>): number => {
  const hasResult = (...kinds: ProbeOutcome["result"][]) => outcomes.some(({ result }) => kinds.includes(result));
  if (hasResult("FAIL", "DRIFT", "STALE")) return PROBE_EXIT_CODES.failed;
  if (hasResult("UNREACHABLE")) return PROBE_EXIT_CODES.unreachable;
  return hasResult("OK") ? PROBE_EXIT_CODES.passed : PROBE_EXIT_CODES.nothingRan;
};
