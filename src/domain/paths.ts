/** The paths of the user's files. */
export interface Paths {
  readonly home: string;
  readonly envFile: string;

  /** Shared by all of the user's Claude Code profiles, which also share one proxy. */
  readonly userDir: string;
  readonly secretFile: string;
  /** Records the address at which the background proxy last started. */
  readonly addressFile: string;
  readonly defaultLogFile: string;
  readonly gradesFile: string;
  readonly usageDir: string;
  /** Contains one record for each session that has an allowlist. */
  readonly allowlistsDir: string;
  /** Contains one record for each session that started in no-account mode although a Claude login exists. */
  readonly unusedLoginsDir: string;
  /** Contains one record for each session whose last response came from a failover model. The module writes them. */
  readonly failoversDir: string;
  /** Records the model that last answered each recent session, for the statusline. */
  readonly sessionModelsFile: string;
  /** The errors in `~/.env` that the hook has already reported to the user. */
  readonly reportedErrorsFile: string;
  /** Records the path of the Node executable for src/cli/launcher.sh. */
  readonly nodePathFile: string;

  /** The current profile's directory. The paths below belong to this profile. */
  readonly claudeDir: string;
  readonly settingsFile: string;
  readonly credentialsFile: string;
  readonly stateDir: string;
  readonly speedFile: string;
  /** Contains the cached quota statuses. */
  readonly cacheDir: string;
  /** Contains a copy of the bundles, at a path that is stable across plugin and package updates. */
  readonly binDir: string;
  /** Records the changes made by setup, so that uninstall can revert them. */
  readonly receiptFile: string;
  /** Records a change to the failover list in `~/.env`, so that uninstall can revert it. */
  readonly failoverReceiptFile: string;
  readonly pickerStampFile: string;
  /** Records the last profile version in which the hook found every model id routed as configured. */
  readonly checkedProfileFile: string;
  /** Records whether the module was loaded at the last prompt for which the hook ran. */
  readonly moduleLoadedFile: string;
}

/** The name of Claude Code's directory, in the home directory and in a project. */
export const CLAUDE_DIRECTORY_NAME = ".claude";

/** Resolves `path` against `home` if it is relative or starts with `~/`. */
const toAbsolutePath = (home: string, path: string): string =>
  /^([a-z]:)?[/\\]/i.test(path) ? path : `${home}/${path.replace(/^~[/\\]/, "")}`;

export const getDefaultProfileDirectory = (home: string): string => `${home}/${CLAUDE_DIRECTORY_NAME}`;
export const getSettingsFile = (profileDirectory: string): string => `${profileDirectory}/settings.json`;
export const getStateDirectory = (profileDirectory: string): string => `${profileDirectory}/cc-proxy`;
export const getEnvFile = (home: string): string => `${home}/.env`;

/**
 * Returns the directory of the profile that Claude Code uses, not normalized, because the module has no `node:path`.
 * `configDirectory` is `CLAUDE_CONFIG_DIR` in the environment, and `settingsConfigDirectory` is the same variable in
 * the default profile's `settings.json`. If they are equal, Claude Code only exported the variable from that file, and
 * still uses the default profile.
 */
export const resolveProfileDirectory = (
  home: string,
  configDirectory: string | undefined,
  settingsConfigDirectory: string | undefined,
): string =>
  !configDirectory || configDirectory === settingsConfigDirectory
    ? getDefaultProfileDirectory(home)
    : toAbsolutePath(home, configDirectory);

/** The names of the state files that both the module and `resolvePaths` use. */
export const STATE_FILES = {
  secret: "secret",
  address: "address.json",
  allowlists: "boundaries",
  failovers: "failovers",
  receipt: "setup-receipt.json",
  checkedProfile: "looked-at",
};

/** Returns the file through which the module passes its notices to the `cc-proxy run` of `runId`, which is untrusted. */
export const getRunNoticesPath = (userDirectory: string, runId: string): string =>
  `${userDirectory}/run-${encodeURIComponent(runId)}.notices`;

/** The file names of the build outputs. */
export const BUNDLES = {
  cli: "cc-proxy.mjs",
  hook: "hook.mjs",
  statusline: "statusline.mjs",
  launcher: "launcher.sh",
  module: "module.js",
};
