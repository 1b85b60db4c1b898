import * as Context from "effect/Context";
import type * as Effect from "effect/Effect";
import type { JsonDocument } from "../domain/json/document.ts";
import type { Allowlist } from "../domain/routing/allowlist.ts";

export interface SessionQuery {
  /** Claude Code's session id. */
  readonly sessionId?: string | undefined;
  /** Whether the client is the owner's, on this machine. No path from any other client is looked up on this disk. */
  readonly isLocalClient?: boolean;
  /** Whether the client is Claude Code, which registers its session a few milliseconds after it starts. */
  readonly isClaudeCode?: boolean;
  readonly json?: JsonDocument | undefined;
}

/** Determines a request's allowlist from every directory that can be attributed to its session. */
export class Allowlists extends Context.Service<
  Allowlists,
  {
    readonly resolve: (query: SessionQuery) => Effect.Effect<Allowlist>;
    /** Returns the project of the first directory that `resolve` found for the session of a local client. */
    readonly getProject: (sessionId: string) => string | undefined;
    /** Applies the files of `allowlist` to the rest of the session, because it has read content that they cover. */
    readonly extendSession: (sessionId: string, allowlist: Allowlist) => Effect.Effect<void>;
  }
>()("cc-proxy/Allowlists") {}
