import * as Clock from "effect/Clock";
import * as Effect from "effect/Effect";
import * as Redacted from "effect/Redacted";
import { type Failure, isFailure } from "../domain/failure.ts";
import { withCommandKey } from "../domain/providers/backends.ts";
import type { Backend } from "../domain/providers/provider.ts";
import { runKeyCommand } from "../host/keyCommand.ts";
import { Environment } from "../services/Environment.ts";
import { CanRunKeyCommands, KeyCommandError, type KeyCommandRunner } from "../services/KeyCommands.ts";

/** How long a failure is reported without running the command again. */
const FAILURE_TTL_MS = 5000;
/** The minimum interval between two runs that a 401 causes. */
const MIN_REFRESH_INTERVAL_MS = 30_000;

interface CommandState {
  pendingRun?: Promise<string | Failure> | undefined;
  failure?: { readonly result: Failure; readonly failedAt: number };
  refreshedAt?: number;
}

/** Stores each key in `keysByCommand`, and then calls `onKeyChange`. Closing the scope kills the running commands. */
export const makeKeyCommandRunner = Effect.fnUntraced(function* (
  keysByCommand: Map<string, string>,
  isProxy: boolean,
  onKeyChange: () => void,
) {
  const { env, paths } = yield* Environment;
  const clock = yield* Clock.Clock;
  const controller = new AbortController();
  yield* Effect.addFinalizer(() => Effect.sync(() => controller.abort()));
  const states = new Map<string, CommandState>();
  const getState = (command: string) => states.getOrInsertComputed(command, () => ({}));
  const isRecent = (time: number | undefined, intervalMs: number) =>
    time !== undefined && Math.abs(clock.currentTimeMillisUnsafe() - time) < intervalMs;

  /** A run outlives the request that started it, because other requests may be waiting for it. */
  const awaitRun = (command: string) =>
    Effect.promise(() => {
      const state = getState(command);
      state.pendingRun ??= runKeyCommand(command, env, paths, { signal: controller.signal }).then((result) => {
        state.pendingRun = undefined;
        // A failed refresh keeps the previous key, because the 401 may have been transient.
        if (isFailure(result)) state.failure = { result, failedAt: clock.currentTimeMillisUnsafe() };
        else {
          keysByCommand.set(command, result);
          onKeyChange();
        }
        return result;
      });
      return state.pendingRun;
    });

  const applyResult = (backend: Backend, result: string | Failure) =>
    isFailure(result)
      ? Effect.fail(new KeyCommandError({ provider: backend.provider, reason: result.message }))
      : Effect.succeed(withCommandKey(backend, result));

  const resolveKey = Effect.fnUntraced(function* (backend: Backend) {
    if (!backend.keyCommand || backend.key) return backend;
    const command = Redacted.value(backend.keyCommand);
    const { failure } = getState(command);
    const cachedResult =
      keysByCommand.get(command) ?? (isRecent(failure?.failedAt, FAILURE_TTL_MS) ? failure?.result : undefined);
    if (cachedResult === undefined && !(yield* CanRunKeyCommands))
      return yield* new KeyCommandError({ provider: backend.provider, reason: "has not run yet" });
    return yield* applyResult(backend, cachedResult ?? (yield* awaitRun(command)));
  });

  const refreshKey = Effect.fnUntraced(function* (backend: Backend) {
    if (!backend.keyCommand || !backend.key || !(yield* CanRunKeyCommands)) return undefined;
    const [command, rejectedKey] = [Redacted.value(backend.keyCommand), Redacted.value(backend.key)];
    const currentKey = keysByCommand.get(command) ?? rejectedKey;
    if (currentKey !== rejectedKey) return withCommandKey(backend, currentKey);
    const state = getState(command);
    if (!state.pendingRun) {
      if (isRecent(state.refreshedAt, MIN_REFRESH_INTERVAL_MS)) return undefined;
      state.refreshedAt = clock.currentTimeMillisUnsafe();
    }
    const result = yield* awaitRun(command);
    return result === rejectedKey ? undefined : yield* applyResult(backend, result);
  });

  const discardKey = ({ keyCommand }: Backend) => {
    if (!keyCommand) return;
    keysByCommand.delete(Redacted.value(keyCommand));
    states.delete(Redacted.value(keyCommand));
    onKeyChange();
  };

  return { isProxy, resolveKey, refreshKey, discardKey } satisfies KeyCommandRunner;
});
