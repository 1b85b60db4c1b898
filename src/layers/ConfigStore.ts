import { statSync } from "node:fs";
import * as Clock from "effect/Clock";
import * as Context from "effect/Context";
import * as Effect from "effect/Effect";
import * as Layer from "effect/Layer";
import * as Redacted from "effect/Redacted";
import { isLoopback } from "../domain/address.ts";
import { CONFIG_OPTIONS } from "../domain/config.ts";
import { isPossiblyPartialWrite } from "../domain/envFile.ts";
import type { Paths } from "../domain/paths.ts";
import { buildRoutingTable } from "../domain/providers/backends.ts";
import { isAnthropic, isReady } from "../domain/providers/provider.ts";
import type { RoutingTable } from "../domain/routing/route.ts";
import { getModifiedTime, tryOrUndefined } from "../host/fs.ts";
import type { ConfigFiles, ConfigSources, LoadedConfig } from "../host/loadConfig.ts";
import {
  buildConfig,
  readConfigFiles,
  readStableEnvFile,
  SAVE_DEBOUNCE_MS,
  SAVE_POLL_INTERVAL_MS,
} from "../host/loadConfig.ts";
import { resolveFromHome } from "../host/paths.ts";
import type { ConfigSnapshot } from "../services/ConfigStore.ts";
import { BackendTable, ConfigStore, CurrentConfig } from "../services/ConfigStore.ts";
import { Environment } from "../services/Environment.ts";
import { KeyCommands } from "../services/KeyCommands.ts";
import { makeKeyCommandRunner } from "./KeyCommands.ts";

// File timestamps are coarse, so a second write within this interval may leave them unchanged.
const TIMESTAMP_RESOLUTION_MS = 50;

/**
 * Returns a string that changes when any of `files` is modified, replaced or removed. Returns `undefined` within
 * `TIMESTAMP_RESOLUTION_MS` of a change.
 */
const computeFileVersion = (files: ReadonlyArray<string>, now: number): string | undefined => {
  let version = "";
  for (const file of files) {
    const stats = tryOrUndefined(() => statSync(file, { throwIfNoEntry: false }));
    if (stats && Math.abs(now - stats.ctimeMs) < TIMESTAMP_RESOLUTION_MS) return undefined;
    version += `${stats?.ino} ${stats?.size} ${stats?.mtimeMs} ${stats?.ctimeMs};`;
  }
  return version;
};

const toRedacted = (text: string | undefined) => (text === undefined ? undefined : Redacted.make(text));

export const buildConfigSnapshot = (
  files: ConfigFiles,
  paths: Paths,
  sources: ConfigSources,
  lastGood?: { loaded: LoadedConfig; table: RoutingTable },
  keysByCommand?: ReadonlyMap<string, string>,
) => {
  const loaded = buildConfig(files, sources, lastGood?.loaded);
  const { config } = loaded;
  const table = buildRoutingTable(loaded.env, { ...config, keysByCommand }, lastGood?.table);
  const ready = [...table.backends.values()].filter(isReady);
  const clientCertBackends = ready.filter(
    ({ provider }) => isAnthropic(provider) || config.clientCertBackends.includes(provider.id),
  );
  const snapshot: ConfigSnapshot = Context.make(CurrentConfig, {
    ...config,
    token: toRedacted(config.token),
    membersByToken: Redacted.make(config.membersByToken),
    secret: toRedacted(loaded.secret),
    env: Redacted.make(loaded.env),
    logFile: resolveFromHome(paths.home, config.logFile ?? paths.defaultLogFile),
    clientCertOrigins: new Set(clientCertBackends.map(({ origin }) => origin.origin)),
    lastAddress: loaded.lastAddress,
    configErrors: [...loaded.errors, ...table.configErrors],
  }).pipe(Context.add(BackendTable, { ...table, ready }));
  return { loaded, table, snapshot };
};

/** Provides `CurrentConfig` and `BackendTable` as of startup, the `ConfigStore` that reloads them, and `KeyCommands`. */
export const makeConfigLayer = (sources: ConfigSources, { isProxy = false } = {}) =>
  Layer.effectContext(
    Effect.gen(function* () {
      const { paths } = yield* Environment;
      let appliedEnvFile = yield* Effect.promise(() => readStableEnvFile(paths));
      let latestConfig = buildConfigSnapshot(readConfigFiles(paths, appliedEnvFile), paths, sources);
      let appliedVersion: string | undefined;
      let pendingWrite: { readonly text: string | undefined; readonly detectedAt: number } | undefined;
      // A new key invalidates the snapshot, so that credential isolation and failover use it like any other key.
      const keysByCommand = new Map<string, string>();
      const keyCommands = yield* makeKeyCommandRunner(keysByCommand, isProxy, () => {
        appliedVersion = undefined;
      });
      // A running proxy keeps its bind address. If that is not loopback, pin `host` so that a reload cannot drop the
      // token.
      const { host } = latestConfig.loaded.config;
      const reloadSources = isLoopback(host)
        ? sources
        : { ...sources, overrides: { ...sources.overrides, [CONFIG_OPTIONS.host.variable]: host } };

      const isWriteInProgress = ({ envFile }: ConfigFiles, now: number): boolean => {
        if (!isPossiblyPartialWrite(envFile, latestConfig.loaded.envFileValues)) return false;
        if (!pendingWrite || pendingWrite.text !== envFile.text) pendingWrite = { text: envFile.text, detectedAt: now };
        return now - Math.min(pendingWrite.detectedAt, getModifiedTime(paths.envFile) ?? now) < SAVE_DEBOUNCE_MS;
      };
      /** Reloads the configuration if a file changed. Returns `false` while a write to `~/.env` is in progress. */
      const reloadIfChanged = Effect.map(Clock.currentTimeMillis, (now) => {
        const currentVersion = computeFileVersion([paths.envFile, paths.secretFile], now);
        if (currentVersion !== undefined && currentVersion === appliedVersion) return true;
        const files = readConfigFiles(paths);
        const isWritePending = isWriteInProgress(files, now);
        latestConfig = buildConfigSnapshot(
          isWritePending ? { ...files, envFile: appliedEnvFile } : files,
          paths,
          reloadSources,
          latestConfig,
          keysByCommand,
        );
        if (!isWritePending)
          [appliedVersion, appliedEnvFile, pendingWrite] = [currentVersion, files.envFile, undefined];
        return !isWritePending;
      });
      const current: Effect.Effect<ConfigSnapshot> = Effect.flatMap(reloadIfChanged, (isStable) =>
        isStable ? Effect.succeed(latestConfig.snapshot) : Effect.delay(current, SAVE_POLL_INTERVAL_MS),
      );
      const lastSettled = Effect.map(reloadIfChanged, () => latestConfig.snapshot);
      return Context.add(latestConfig.snapshot, ConfigStore, { current, lastStable: lastSettled }).pipe(
        Context.add(KeyCommands, keyCommands),
      );
    }),
  );
