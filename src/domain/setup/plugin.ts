// The plugin's files. If the plugin is not installed, setup registers the copy of the bundles as a local plugin with
// the same name, which provides the module and the slash commands. The hook that starts the proxy stays in the
// settings.

import type { ClaudeSettings } from "../claudeCode/settings.ts";
import { BUNDLES } from "../paths.ts";
import { serializeJsonFile } from "../text.ts";
import { DESCRIPTION, LICENSE, MIN_NODE_VERSION, VERSION } from "../version.ts";
import { type BundleCommandBuilder, createCommandBuilder, formatTerminalCommand } from "./hookCommands.ts";

export const PLUGIN_NAME = "cc-proxy";

export const LOCAL_MARKETPLACE_NAME = "cc-proxy-setup";

/** The plugin ID of the copy of the bundles that setup installs. */
export const LOCAL_PLUGIN_ID = `${PLUGIN_NAME}@${LOCAL_MARKETPLACE_NAME}`;

/** Returns the ID of the enabled cc-proxy plugin that the user installed, ignoring `LOCAL_PLUGIN_ID`. */
export const findInstalledPluginId = ({ enabledPlugins = {} }: ClaudeSettings): string | undefined =>
  Object.keys(enabledPlugins).find(
    (id) => id.startsWith(`${PLUGIN_NAME}@`) && id !== LOCAL_PLUGIN_ID && enabledPlugins[id] === true,
  );

export const hasInstalledPlugin = (settings: ClaudeSettings): boolean => findInstalledPluginId(settings) !== undefined;

const AUTHOR = { name: "The cc-proxy maintainers" };

/** The plugin's slash commands. Each runs the CLI command `name`, with `fixedArgs` before the user's arguments. */
export const SLASH_COMMANDS: ReadonlyArray<{
  readonly name: string;
  readonly description: string;
  readonly argumentHint: string;
  readonly fixedArgs?: ReadonlyArray<string>;
}> = [
  {
    name: "setup",
    description: "Configure Claude Code to use cc-proxy, with the API keys in ~/.env",
    argumentHint: "[--statusline] [--replace] [--without-claude] [--dry-run]",
    fixedArgs: ["--yes"],
  },
  { name: "status", description: "Show the proxy status, quotas and recent requests", argumentHint: "[--json]" },
  { name: "usage", description: "Show token usage and cost", argumentHint: "[--since 7d] [--by project] [--json]" },
  { name: "doctor", description: "Check your settings, the proxy and each backend", argumentHint: "" },
  { name: "models", description: "List the available models", argumentHint: "[filter]" },
  {
    name: "roles",
    description: "Show or change the model assigned to each role",
    argumentHint:
      "[--plan|--build|--subagents|--search|--agents|--when-spent|--when-unavailable <model>] [--yes] [--json]",
  },
  {
    name: "only",
    description: "Restrict this directory to an allowlist of backends",
    argumentHint: "[backends] [--lift]",
  },
  {
    name: "bench",
    description: "Measure model speed, or refresh the grades",
    argumentHint: "speed [ids] [--report] | grades",
  },
];

// The timeout must allow `/cc-proxy:bench speed` to measure every model.
const SLASH_TIMEOUT_SECONDS = 3600;

const buildSlashHook = (buildCommand: BundleCommandBuilder) => ({
  matcher: `^${PLUGIN_NAME}:(${SLASH_COMMANDS.map(({ name }) => name).join("|")})$`,
  hooks: [{ type: "command", command: `${buildCommand(BUNDLES.cli)} slash`, timeout: SLASH_TIMEOUT_SECONDS }],
});

// The module or the hook handles the command, so a model receives this text only if both are disabled.
const formatCommandFile = (command: (typeof SLASH_COMMANDS)[number], cliCommand: string) => `---
description: ${JSON.stringify(command.description)}
argument-hint: ${JSON.stringify(command.argumentHint)}
disable-model-invocation: true
---

The cc-proxy plugin's hook handles this command, but it did not run. Do not run any command, and never ask for an API key.
Tell the user that hooks may be disabled, Claude Code outdated or Node ${MIN_NODE_VERSION} missing, and that this terminal command is equivalent:

    ${cliCommand} ${command.name}
`;

export const serializeMarketplace = (name: string, source: string): string =>
  serializeJsonFile({
    name,
    description: DESCRIPTION,
    owner: AUTHOR,
    plugins: [{ name: PLUGIN_NAME, source, description: DESCRIPTION, version: VERSION }],
  });

interface PluginLayout {
  /** The directory of the bundles, relative to `hooks/`. */
  readonly bundleDirectory: string;
  readonly buildCommand: BundleCommandBuilder;
  /** The terminal command that runs the CLI. */
  readonly cliCommand: string;
  readonly hooks?: Readonly<Record<string, unknown>>;
}

/** Returns the contents of the plugin's files, keyed by path relative to the plugin directory. */
export const buildPluginFiles = ({
  bundleDirectory,
  buildCommand,
  cliCommand,
  hooks,
}: PluginLayout): Record<string, string> => ({
  ".claude-plugin/plugin.json": serializeJsonFile({
    name: PLUGIN_NAME,
    version: VERSION,
    description: DESCRIPTION,
    author: AUTHOR,
    license: LICENSE,
  }),
  "hooks/hooks.json": serializeJsonFile({
    modules: [`${bundleDirectory}/${BUNDLES.module}`],
    hooks: { ...hooks, UserPromptExpansion: [buildSlashHook(buildCommand)] },
  }),
  ...Object.fromEntries(
    SLASH_COMMANDS.map((command) => [`commands/${command.name}.md`, formatCommandFile(command, cliCommand)]),
  ),
});

/**
 * Returns the local plugin's files. `binDir` is also its marketplace, so Claude Code loads it without installing it.
 */
export const buildLocalPluginFiles = (binDir: string): Record<string, string> => ({
  ...buildPluginFiles({
    bundleDirectory: "..",
    buildCommand: createCommandBuilder(binDir),
    cliCommand: formatTerminalCommand(`${binDir}/${BUNDLES.cli}`),
  }),
  ".claude-plugin/marketplace.json": serializeMarketplace(LOCAL_MARKETPLACE_NAME, "./"),
});

const removeEntry = (settings: ClaudeSettings, key: "enabledPlugins" | "extraKnownMarketplaces", name: string) => {
  const { [name]: removedEntry, ...otherEntries } = settings[key] ?? {};
  if (removedEntry === undefined) return;
  if (Object.keys(otherEntries).length > 0) settings[key] = otherEntries;
  else delete settings[key];
};

export const removeLocalPlugin = (settings: ClaudeSettings): void => {
  removeEntry(settings, "enabledPlugins", LOCAL_PLUGIN_ID);
  removeEntry(settings, "extraKnownMarketplaces", LOCAL_MARKETPLACE_NAME);
};

/**
 * Enables the local plugin in `binDir`, unless the plugin is installed or the user disabled the local one.
 * CLAUDE_CODE_PLUGIN_DIRS would be simpler, but Claude Code fails to start if an organization's policy forbids it.
 */
export const enableLocalPlugin = (settings: ClaudeSettings, binDir: string): void => {
  if (hasInstalledPlugin(settings)) {
    removeLocalPlugin(settings);
    return;
  }
  const marketplace = { source: { source: "directory", path: binDir } };
  settings.extraKnownMarketplaces = { ...settings.extraKnownMarketplaces, [LOCAL_MARKETPLACE_NAME]: marketplace };
  settings.enabledPlugins = {
    ...settings.enabledPlugins,
    [LOCAL_PLUGIN_ID]: settings.enabledPlugins?.[LOCAL_PLUGIN_ID] ?? true,
  };
};
