import * as Effect from "effect/Effect";
import * as Semaphore from "effect/Semaphore";
import type { Steps } from "../domain/json/steps.ts";

const TIME_SLICE_MS = 20;

// Suspended computations resume one at a time, because their intermediate data is outside the memory budget.
const resumeLock = Semaphore.makeUnsafe(1);

const yieldToEventLoop = Effect.callback<void>((resume) => {
  setImmediate(resume, Effect.void);
});

/** Runs `steps` until it completes or `TIME_SLICE_MS` has elapsed. */
export const runTimeSlice = <A>(steps: Steps<A>): IteratorResult<void, A> => {
  const deadlineMs = performance.now() + TIME_SLICE_MS;
  for (;;) {
    const result = steps.next();
    if (result.done || performance.now() >= deadlineMs) return result;
  }
};

/** Completes `steps`, and yields to the event loop before and after each time slice. */
export const runRemainingSlices = Effect.fnUntraced(function* <A>(steps: Steps<A>) {
  // An immediate that is scheduled by an I/O callback runs before the next timers and poll phases.
  yield* yieldToEventLoop;
  let result: IteratorResult<void, A> | undefined;
  for (;;) {
    yield* yieldToEventLoop;
    if (result?.done) return result.value;
    result = runTimeSlice(steps);
  }
}, resumeLock.withPermits(1));
