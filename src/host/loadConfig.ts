import { existsSync, readFileSync, utimesSync } from "node:fs";
import type { LastAddress } from "../domain/address.ts";
import { parseLastAddress } from "../domain/address.ts";
import type { Config, Env } from "../domain/config.ts";
import {
  CONFIG_OPTIONS,
  filterEnv,
  mergeEnv,
  normalizeVariableName,
  parseConfig,
  parseConfiguredPort,
} from "../domain/config.ts";
import type { EnvFile } from "../domain/envFile.ts";
import { findIgnoredLines, parseEnvFile } from "../domain/envFile.ts";
import type { Paths } from "../domain/paths.ts";
import { parseSecret } from "../domain/secret.ts";
import type { ProfileSnapshot } from "../domain/setup/plan.ts";
import { getErrorCode, getModifiedTime, tryOrUndefined, tryReadFile } from "./fs.ts";

/**
 * Sources of configuration in addition to `~/.env`. `overrides` take precedence over the file, and `defaults` do not.
 */
export interface ConfigSources {
  readonly overrides?: Env;
  readonly defaults?: Env;
  /** The variables of `~/.env` to ignore, to preview their removal. */
  readonly removedNames?: ReadonlyArray<string>;
  /** Used if the home directory cannot store a secret file. */
  readonly secret?: string | undefined;
}

/** Returns the sources that preview `envUpdates`, in which an empty value removes its variable. */
export const toPreviewSources = (envUpdates: Env, defaults: Env): ConfigSources => ({
  overrides: envUpdates,
  defaults,
  removedNames: Object.keys(envUpdates).filter((name) => envUpdates[name] === ""),
});

export type ConfigFiles = Pick<ProfileSnapshot, "envFile" | "secretText" | "addressText">;

export interface LoadedConfig {
  readonly config: Config;
  readonly env: Env;
  /** The values from `~/.env` only. */
  readonly envFileValues: Env;
  readonly secret: string | undefined;
  readonly lastAddress: LastAddress;
  readonly errors: ReadonlyArray<string>;
}

export const readEnvFile = (path: string): EnvFile => {
  try {
    return parseEnvFile(path, readFileSync(path, "utf8"));
  } catch (error) {
    const code = getErrorCode(error);
    // `EISDIR`: a directory named `~/.env` is a Python virtual environment, so treat the file as absent.
    return code === "ENOENT" || code === "EISDIR" ? { values: {} } : { error: `${path} cannot be read (${code}).` };
  }
};

/**
 * An editor may truncate, move or partially write a file while saving it. A file that is unmodified for this long is
 * considered complete.
 */
export const SAVE_DEBOUNCE_MS = 700;
export const SAVE_POLL_INTERVAL_MS = 20;

/**
 * Reads `~/.env` after any save in progress has finished. For a process that has no previous version of the file, and
 * so cannot detect a partial write.
 */
export const readStableEnvFile = async ({ envFile, home, addressFile }: Paths): Promise<EnvFile> => {
  for (const startedAt = Date.now(); ; await new Promise((resolve) => setTimeout(resolve, SAVE_POLL_INTERVAL_MS))) {
    const file = readEnvFile(envFile);
    const isMissing = file.text === undefined;
    // Moving the file away updates the modification time of `home`. Before the proxy's first start (no `addressFile`),
    // a missing file is normal.
    const modifiedAt = getModifiedTime(envFile) ?? (existsSync(addressFile) ? getModifiedTime(home) : undefined) ?? 0;
    const now = Date.now();
    if (
      Math.abs(now - modifiedAt) >= SAVE_DEBOUNCE_MS ||
      now - startedAt >= (isMissing ? SAVE_DEBOUNCE_MS : 4 * SAVE_DEBOUNCE_MS)
    )
      return file;
  }
};

export const readConfigFiles = (paths: Paths, envFile: EnvFile = readEnvFile(paths.envFile)): ConfigFiles => ({
  envFile,
  secretText: tryReadFile(paths.secretFile),
  addressText: tryReadFile(paths.addressFile),
});

/** Never throws: an invalid or unreadable value is reported in `errors`, and keeps its value from `lastGood`. */
export const buildConfig = (files: ConfigFiles, sources: ConfigSources = {}, lastGood?: LoadedConfig): LoadedConfig => {
  const { values: envFileValues = lastGood?.envFileValues ?? {}, error: fileError } = files.envFile;
  const retainedValues = filterEnv(
    envFileValues,
    (name) => !sources.removedNames?.includes(normalizeVariableName(name)),
  );
  const env = mergeEnv(sources.overrides ?? {}, retainedValues, sources.defaults ?? {});
  const { values: config, configErrors } = parseConfig(env, lastGood?.config);
  const lastAddress = parseLastAddress(files.addressText);
  // A malformed `DEFAULT_BACKEND` line may be intended to keep prompts local, so it must not default to Claude.
  const { variable } = CONFIG_OPTIONS.defaultBackend;
  const malformedLines = env[variable] === undefined ? findIgnoredLines(files.envFile, [variable]) : [];
  const defaultBackend = malformedLines.length > 0 ? "" : config.defaultBackend;
  return {
    config: { ...config, defaultBackend, port: parseConfiguredPort(env) ?? lastAddress.port ?? config.port },
    env,
    envFileValues,
    // Keep the previous secret if its file is deleted, so that authentication does not fail open.
    secret: parseSecret(files.secretText) ?? lastGood?.secret ?? sources.secret,
    lastAddress,
    errors: [...(fileError ? [fileError] : []), ...malformedLines.map((line) => `~/.env: ${line}`), ...configErrors],
  };
};

export const loadConfig = (paths: Paths): LoadedConfig => buildConfig(readConfigFiles(paths));

/** Backdates an atomically replaced file, so that readers do not wait `SAVE_DEBOUNCE_MS` for it. */
export const markFileAsSaved = (path: string): void => {
  const backdatedTime = new Date(Date.now() - SAVE_DEBOUNCE_MS);
  tryOrUndefined(() => utimesSync(path, backdatedTime, backdatedTime));
};
