import * as Context from "effect/Context";
import * as Data from "effect/Data";
import * as Effect from "effect/Effect";
import { type Backend, getKeyCommandVariable, type Provider } from "../domain/providers/provider.ts";

/** A key command provided no key. The message contains neither the command nor its output. */
export class KeyCommandError extends Data.TaggedError("KeyCommandError")<{
  readonly provider: Provider;
  /** A predicate, such as "exited with code 1". */
  readonly reason: string;
}> {
  override get message(): string {
    return `${getKeyCommandVariable(this.provider.id)} ${this.reason}`;
  }
}

export interface KeyCommandRunner {
  /** Whether this process is a proxy. Any other process uses the running proxy's key, if there is one. */
  readonly isProxy: boolean;
  /** Returns `backend` with its key. Runs the command if the key is not in memory, or waits for a run in progress. */
  readonly resolveKey: (backend: Backend) => Effect.Effect<Backend, KeyCommandError>;
  /** Reruns the command after a 401, at a bounded rate. Returns `undefined` if there is no different key. */
  readonly refreshKey: (backend: Backend) => Effect.Effect<Backend | undefined, KeyCommandError>;
  /** Discards the key of `backend`, so that its next request runs the command. */
  readonly discardKey: (backend: Backend) => void;
}

/** Runs the backends' key commands. The configuration layer provides it, and the default runs none. */
export const KeyCommands = Context.Reference<KeyCommandRunner>("cc-proxy/KeyCommands", {
  defaultValue: () => ({
    isProxy: false,
    resolveKey: ({ provider }) => Effect.fail(new KeyCommandError({ provider, reason: "has not run yet" })),
    refreshKey: () => Effect.undefined,
    discardKey: () => {},
  }),
});

/** False in a background refresh, which must not cause an unlock dialog, and uses only keys that are in memory. */
export const CanRunKeyCommands = Context.Reference<boolean>("cc-proxy/CanRunKeyCommands", { defaultValue: () => true });

/** False while a new key is checked, because the running proxy may still have the command's previous output. */
export const CanUseProxyKeys = Context.Reference<boolean>("cc-proxy/CanUseProxyKeys", { defaultValue: () => true });

export const withoutKeyCommands = Effect.provideService(CanRunKeyCommands, false);
