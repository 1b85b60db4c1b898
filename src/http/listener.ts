import * as Context from "effect/Context";
import type * as Effect from "effect/Effect";
import type { MemoryBudget } from "../services/bodyMemory.ts";

/** The state and lifecycle of the running HTTP server, for its handlers and for the command that started it. */
export class Listener extends Context.Service<
  Listener,
  {
    readonly port: number;
    readonly startedAt: string;
    readonly memoryBudget: MemoryBudget;
    /** Excludes the requests that are in `runLongPoll`. */
    readonly getInFlightCount: () => number;
    /** Runs `wait` outside the concurrency limit, and ends it early when the server drains. */
    readonly runLongPoll: <Services>(
      wait: Effect.Effect<void, never, Services>,
    ) => Effect.Effect<void, never, Services>;
    /** Releases the port immediately, and lets in-flight responses finish. */
    readonly drain: () => void;
    readonly awaitDrained: Effect.Effect<void>;
  }
>()("cc-proxy/Listener") {}
