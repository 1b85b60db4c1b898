// Measures elapsed time with two clocks, because the wall clock can be set back and the monotonic clock stops during
// suspend.

/** One reading of both clocks. Compare `monotonicMs` to order two instants. */
export interface Instant {
  readonly wallMs: number;
  readonly monotonicMs: number;
}

// A smaller difference between the clocks is rounding or slew.
const MIN_CLOCK_STEP_MS = 1000;

/** Returns the Unix time of `instant`, corrected for any amount by which the wall clock was set back before `now`. */
export const getCorrectedTime = (instant: Instant, now: Instant): number => {
  const setBackMs = Math.round(now.monotonicMs - instant.monotonicMs) - (now.wallMs - instant.wallMs);
  return instant.wallMs - (setBackMs >= MIN_CLOCK_STEP_MS ? setBackMs : 0);
};

export const getElapsedMs = (start: Instant, end: Instant): number => end.wallMs - getCorrectedTime(start, end);
