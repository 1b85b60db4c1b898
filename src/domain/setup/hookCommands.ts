// The commands that Claude Code uses to run the bundles, and their hook entries in the settings. Claude Code runs them
// with /bin/sh, or on Windows with Git Bash or else PowerShell.

import { isObject } from "effect/Predicate";
import type { ClaudeSettings } from "../claudeCode/settings.ts";
import { MAX_READY_TIMEOUT_MS } from "../config.ts";
import { asArray, asString, getField } from "../json/accessors.ts";
import { BUNDLES } from "../paths.ts";

export const HOOK_EVENTS = ["SessionStart", "UserPromptSubmit"] as const;
export type HookCommands = Readonly<Record<(typeof HOOK_EVENTS)[number], string>>;

const isWindowsPath = (path: string): boolean => /^([a-z]:|\\\\)/i.test(path);
const toForwardSlashes = (path: string): string => (isWindowsPath(path) ? path.replaceAll("\\", "/") : path);
export const singleQuotePath = (path: string): string => `'${toForwardSlashes(path).replaceAll("'", "'\\''")}'`;

/** Quotes `path` for a shell. Windows shells escape an apostrophe differently, but all of them accept double quotes. */
const quotePath = (path: string): string =>
  isWindowsPath(path) && !/[$`]/.test(path) ? `"${toForwardSlashes(path)}"` : singleQuotePath(path);

export const buildNodeCommand = (script: string): string => `node ${quotePath(script)}`;

/**
 * Formats a command for the user to type. sh, PowerShell and cmd.exe all accept double quotes, but expand some
 * metacharacters inside them, so a `script` that contains one uses `buildNodeCommand`.
 */
export const formatTerminalCommand = (script: string): string =>
  /[$`"\\!]/.test(toForwardSlashes(script)) ? buildNodeCommand(script) : `node "${toForwardSlashes(script)}"`;

/** Builds the shell command that runs `bundle` with the Node executable that the launcher finds. */
export type BundleCommandBuilder = (bundle: string) => string;

// A failing `.` exits the shell before Node runs. `command` prevents that, except in macOS's sh if the file cannot be
// opened. `true` therefore opens the file first, and unlike `test -r` it prints the error.
const buildSourceCommand = (quotedPath: string): string => `true <${quotedPath} && command . ${quotedPath}`;

export const createPreludeCommandBuilder =
  (directory: string, buildPrelude: (quotedLauncher: string) => string): BundleCommandBuilder =>
  (bundle) =>
    (isWindowsPath(directory) ? "" : `${buildPrelude(quotePath(`${directory}/${BUNDLES.launcher}`))}; `) +
    buildNodeCommand(`${directory}/${bundle}`);

export const createCommandBuilder = (directory: string): BundleCommandBuilder =>
  createPreludeCommandBuilder(directory, buildSourceCommand);

export const buildPluginNodeCommand = (bundle: string): string => `node "\${CLAUDE_PLUGIN_ROOT}/dist/${bundle}"`;

/**
 * Wraps `statement` so that only sh runs it. sh expands it as the default value of an unset variable, and PowerShell
 * parses the whole expression as the name of an empty variable.
 */
const wrapForSh = (statement: string): string => `\${cc_only_in_sh-${statement}}`;

/** Builds a command that works in every supported shell, because the plugin's files are the same on all platforms. */
export const buildPluginCommand: BundleCommandBuilder = (bundle) => {
  // `eval` is required: sh treats operators in a default value as literal words, and PowerShell rejects them outside
  // it.
  const shStatement = `eval '${buildSourceCommand(`"$CLAUDE_PLUGIN_ROOT/dist/${BUNDLES.launcher}"`)}'`;
  return `${wrapForSh(shStatement)}; ${buildPluginNodeCommand(bundle)}`;
};

export const buildHookCommands = (buildCommand: BundleCommandBuilder): HookCommands => ({
  SessionStart: buildCommand(BUNDLES.hook),
  UserPromptSubmit: buildCommand(BUNDLES.hook),
});

// In the worst case the hook waits three times: for another hook, for the old proxy to exit, and for the new one to
// start.
const HOOK_TIMEOUT_SECONDS = 5 + (3 * MAX_READY_TIMEOUT_MS) / 1000;

export const buildHookGroup = (command: string) => ({
  hooks: [{ type: "command", command, timeout: HOOK_TIMEOUT_SECONDS }],
});

export const getEntryCommand = (entry: unknown): string => asString(getField(entry, "command")) ?? "";
const isProxyHook = (hook: unknown): boolean => /cc-proxy[/\\]bin[/\\]hook\.mjs/.test(getEntryCommand(hook));

/** Whether `statusLine` runs the statusline of any cc-proxy release. In release 0.10 the path contains a version. */
export const isProxyStatusline = (statusLine: unknown): boolean =>
  // The lookaheads prevent backtracking between the wildcards.
  /^(?=.*statusline\.m?js['"]?$)(?:node |(?=(?:true <.* && )?command \. )(?=(.*?; node ))\1).*[/\\]cc-proxy[/\\]/.test(
    getEntryCommand(statusLine),
  );

const containsProxyHook = (group: unknown): boolean => asArray(getField(group, "hooks")).some(isProxyHook);

export const hasProxyHooks = ({ hooks = {} }: ClaudeSettings): boolean =>
  HOOK_EVENTS.every((event) => hooks[event]?.some(containsProxyHook));

export type HookEvent = keyof HookCommands;

export interface HookDefinition {
  readonly command: string;
  readonly timeoutSeconds: number;
}

export const listEventHooks = (config: unknown, event: HookEvent): unknown[] =>
  asArray(getField(getField(config, "hooks"), event)).flatMap((group) => asArray(getField(group, "hooks")));

const toHook = (entry: unknown): HookDefinition | undefined => {
  const command = getEntryCommand(entry);
  const timeout = getField(entry, "timeout");
  const timeoutSeconds = typeof timeout === "number" && timeout > 0 ? timeout : HOOK_TIMEOUT_SECONDS;
  return command ? { command, timeoutSeconds } : undefined;
};

export const findSettingsHook = (settings: ClaudeSettings, event: HookEvent) =>
  toHook(listEventHooks(settings, event).find(isProxyHook));

export const findPluginHook = (hooksFile: unknown, event: HookEvent) => toHook(listEventHooks(hooksFile, event)[0]);

const omitProxyHook = (group: unknown): unknown[] => {
  if (!containsProxyHook(group) || !isObject(group)) return [group];
  const otherHooks = asArray(group.hooks).filter((hook) => !isProxyHook(hook));
  return otherHooks.length > 0 ? [{ ...group, hooks: otherHooks }] : [];
};

/** Sets exactly one cc-proxy hook for each event, or removes them if `commands` is undefined. */
export const setProxyHooks = (settings: ClaudeSettings, commands: HookCommands | undefined): void => {
  for (const event of HOOK_EVENTS) {
    const command = commands?.[event];
    const groups = settings.hooks?.[event] ?? [];
    const hasCommand = (group: unknown) =>
      asArray(getField(group, "hooks")).some((hook) => getEntryCommand(hook) === command);
    if (command === undefined ? !groups.some(containsProxyHook) : groups.some(hasCommand)) continue;
    const nextGroups = [...groups.flatMap(omitProxyHook), ...(command === undefined ? [] : [buildHookGroup(command)])];
    settings.hooks = { ...settings.hooks, [event]: nextGroups };
    if (nextGroups.length === 0) delete settings.hooks[event];
    if (Object.keys(settings.hooks).length === 0) delete settings.hooks;
  }
};
