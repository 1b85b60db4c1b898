import { homedir } from "node:os";
import { join, normalize, resolve } from "node:path";
import type { Env } from "../domain/config.ts";
import { asString, getField } from "../domain/json/accessors.ts";
import {
  getDefaultProfileDirectory,
  getEnvFile,
  getSettingsFile,
  getStateDirectory,
  type Paths,
  resolveProfileDirectory,
  STATE_FILES,
} from "../domain/paths.ts";
import { tryReadJson } from "./fs.ts";

export const resolveFromHome = (home: string, path: string): string => resolve(home, path.replace(/^~[/\\]/, ""));

/** Whether Claude Code started this process. If so, `env` includes the `env` of the user and project settings. */
export const isInClaudeCode = (env: Env): boolean =>
  Boolean(env.CLAUDECODE || env.CLAUDE_PROJECT_DIR || env.CLAUDE_PLUGIN_ROOT);

/** Reads the `env` object of the Claude Code settings in `file`. */
export const readSettingsEnv = (file: string): Env => {
  const settingsEnv = getField(tryReadJson(file), "env");
  return Object.fromEntries(Object.entries(settingsEnv ?? {}).map(([name, value]) => [name, asString(value)]));
};

export const resolvePaths = (env: Env): Paths => {
  const home = (process.platform === "win32" ? env.USERPROFILE : env.HOME) || homedir();
  const defaultProfileDirectory = getDefaultProfileDirectory(home);
  const userDir = normalize(getStateDirectory(defaultProfileDirectory));
  // Outside Claude Code, `CLAUDE_CONFIG_DIR` cannot have come from settings.json.
  const settingsEnv =
    env.CLAUDE_CONFIG_DIR && isInClaudeCode(env) ? readSettingsEnv(getSettingsFile(defaultProfileDirectory)) : {};
  const claudeDir = resolve(resolveProfileDirectory(home, env.CLAUDE_CONFIG_DIR, settingsEnv.CLAUDE_CONFIG_DIR));
  const stateDir = normalize(getStateDirectory(claudeDir));
  return {
    home,
    envFile: normalize(getEnvFile(home)),
    userDir,
    secretFile: join(userDir, STATE_FILES.secret),
    addressFile: join(userDir, STATE_FILES.address),
    defaultLogFile: join(userDir, "cc-proxy.log"),
    gradesFile: join(userDir, "grades.json"),
    usageDir: join(userDir, "usage"),
    allowlistsDir: join(userDir, STATE_FILES.allowlists),
    unusedLoginsDir: join(userDir, "unused-logins"),
    failoversDir: join(userDir, STATE_FILES.failovers),
    sessionModelsFile: join(userDir, "session-models.json"),
    reportedErrorsFile: join(userDir, "told.txt"),
    nodePathFile: join(userDir, "node-path"),
    claudeDir,
    settingsFile: normalize(getSettingsFile(claudeDir)),
    credentialsFile: join(claudeDir, ".credentials.json"),
    stateDir,
    speedFile: join(stateDir, "speed.jsonl"),
    cacheDir: env.CLAUDE_PLUGIN_DATA || stateDir,
    binDir: join(stateDir, "bin"),
    receiptFile: join(stateDir, STATE_FILES.receipt),
    failoverReceiptFile: join(stateDir, "when-spent-receipt.json"),
    checkedProfileFile: join(stateDir, STATE_FILES.checkedProfile),
    moduleLoadedFile: join(stateDir, "module-seen"),
    pickerStampFile: join(stateDir, "picker-stamp.json"),
  };
};
