/** A pure computation that yields wherever its caller may suspend it, so that the event loop can run. */
export type Steps<A = void> = Generator<void, A, void>;

/** The number of loop iterations in one step. Each takes at most a few microseconds. */
export const STEP_SIZE = 1024;

export function* forEachInSteps<A>(items: ReadonlyArray<A>, visit: (item: A) => void): Steps {
  for (let start = 0; start < items.length; start += STEP_SIZE) {
    if (start > 0) yield;
    for (const item of items.slice(start, start + STEP_SIZE)) visit(item);
  }
}

/** Runs `steps` to completion without suspending it. */
export const runSteps = <A>(steps: Steps<A>): A => {
  for (;;) {
    const result = steps.next();
    if (result.done) return result.value;
  }
};
