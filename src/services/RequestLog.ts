import * as Context from "effect/Context";
import type * as Effect from "effect/Effect";
import type { LogRecord } from "../domain/logRecord.ts";
import type { CacheWarning } from "../domain/usage/cacheWarning.ts";

/** The destination of access log records. `write` never blocks and never fails. */
export class RequestLog extends Context.Service<
  RequestLog,
  {
    readonly write: (record: LogRecord) => Effect.Effect<void>;
    /** The sessions with recent, repeated prompt cache misses. Only the log that keeps the usage history has it. */
    readonly listCacheWarnings?: Effect.Effect<ReadonlyArray<CacheWarning>>;
  }
>()("cc-proxy/RequestLog") {}
