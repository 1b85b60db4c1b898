import * as Console from "effect/Console";
import * as Context from "effect/Context";
import * as Data from "effect/Data";
import * as Effect from "effect/Effect";
import * as Layer from "effect/Layer";
import type { Env } from "../domain/config.ts";
import { formatTerminalCommand } from "../domain/setup/hookCommands.ts";
import { buildProxyEndpoint } from "../domain/setup/proxyEndpoint.ts";
import { escapeLines } from "../domain/text.ts";
import { isInstalledCommand } from "../host/executables.ts";
import { toPreviewSources } from "../host/loadConfig.ts";
import { getNetworkEnv } from "../host/spawn.ts";
import { BackendServicesLive } from "../layers/app.ts";
import { makeConfigLayer } from "../layers/ConfigStore.ts";
import { BackendTable, CurrentConfig, getProxyBaseUrl } from "../services/ConfigStore.ts";
import { Environment } from "../services/Environment.ts";
import { printWarning } from "./color.ts";

/** A command failed in a way that no caller handles. `reason` says what failed, and `hint` what to do next. */
export class CommandError extends Data.TaggedError("CommandError")<{
  readonly reason: string;
  readonly hint?: string;
  readonly cause?: unknown;
}> {
  override get message(): string {
    return this.hint === undefined ? this.reason : `${this.reason} ${this.hint}`;
  }
}

export const getUserPaths = Effect.map(Environment, ({ paths }) => paths);

/** The variables that the running command loaded its configuration with. They take precedence over `~/.env`. */
export class ConfigOverrides extends Context.Service<ConfigOverrides, Env>()("cc-proxy/ConfigOverrides") {}

/**
 * Provides the background proxy's configuration, with `overrides` applied over `~/.env`. Invalid values do not cause a
 * failure, so that `stop` and `uninstall` always work.
 */
export const withConfigOverrides = (overrides: Env) =>
  Effect.provide(
    Layer.unwrap(
      Effect.map(Environment, ({ env, paths }) =>
        Layer.merge(
          makeConfigLayer(toPreviewSources(overrides, getNetworkEnv(env, paths))),
          Layer.succeed(ConfigOverrides, overrides),
        ),
      ),
    ),
    { local: true },
  );

export const withConfig = withConfigOverrides({});

/**
 * Runs `effect` on the configuration as it is on disk now, with the command's overrides. A command loads its
 * configuration once, and uses this only after a step that may have changed it: a write, a prompt or a subprocess.
 */
export const withReloadedConfig = <Value, Failure, Requirements>(effect: Effect.Effect<Value, Failure, Requirements>) =>
  ConfigOverrides.use((overrides) => withConfigOverrides(overrides)(effect));

/** Provides the configuration and the services for a command that calls backends directly. */
export const withBackends = <Value, Failure, Requirements>(command: Effect.Effect<Value, Failure, Requirements>) =>
  withConfig(Effect.provide(command, BackendServicesLive));

export const printConfigWarnings = CurrentConfig.use(({ configErrors }) =>
  Effect.forEach(configErrors, (message) => printWarning(message)),
);

/** Returns the URL and the token that a client uses to reach the proxy. */
export const getProxyEndpoint = Effect.gen(function* () {
  const config = yield* CurrentConfig;
  return buildProxyEndpoint(getProxyBaseUrl(config), config.token, yield* BackendTable);
});

export const printJson = (value: unknown) => Console.log(escapeLines(JSON.stringify(value, null, 2)));

/**
 * Replaces the runtime's SIGINT and SIGTERM listeners, which would interrupt the command immediately, with `handler`.
 */
export const replaceSignalHandlers = (handler: (signal: NodeJS.Signals) => void) =>
  Effect.sync(() => {
    for (const signal of ["SIGINT", "SIGTERM"] as const) {
      const existingListeners = process.listeners(signal);
      process.on(signal, handler);
      for (const listener of existingListeners) process.off(signal, listener);
    }
  });

export const COMMAND_NAME = "cc-proxy";

/**
 * Returns the shell command that runs this CLI: `cc-proxy` if it is on the PATH, or else, as for a plugin, one that
 * runs `script`.
 */
export const getCliCommand = (script: string) =>
  Effect.map(Environment, ({ env }) =>
    isInstalledCommand(COMMAND_NAME, env) ? COMMAND_NAME : formatTerminalCommand(script),
  );
