import { basename } from "node:path";
import * as Redacted from "effect/Redacted";
import { expect, test } from "vitest";
import { buildProxyBaseUrl, NO_ACCOUNT_TOKEN } from "../../src/domain/claudeCode/env.ts";
import { getSettingsEnv } from "../../src/domain/claudeCode/settings.ts";
import { parseEnvFile } from "../../src/domain/envFile.ts";
import { buildRoutingTable } from "../../src/domain/providers/backends.ts";
import { getBackendBaseUrl, isReady } from "../../src/domain/providers/provider.ts";
import { resolveBackend } from "../../src/domain/routing/route.ts";
import { computeEnvFileUpdates } from "../../src/domain/setup/envImport.ts";
import { buildHookCommands, createCommandBuilder } from "../../src/domain/setup/hookCommands.ts";
import {
  getEnvSources,
  isProfileConnected,
  isThirdPartyProfile,
  planPickerRefreshActions,
  planRepairActions,
  planSetupActions,
  planUninstallActions,
} from "../../src/domain/setup/plan.ts";
import { buildProxyEndpoint, hasConfiguredCredential } from "../../src/domain/setup/proxyEndpoint.ts";
import { getSettingsBaseUrl, parseSettingsOrEmpty } from "../../src/domain/setup/receipt.ts";
import { resolvePaths } from "../../src/host/paths.ts";
import { forEachSeed, type Random } from "../support/random.ts";

const paths = resolvePaths({ HOME: "/home/user" });
const SECRET = "ab".repeat(32);
const PROXY_MODEL_PATTERN = /^(glm|kimi|ollama|mimo)/;
const PROVIDER_URLS = [
  "https://api.z.ai/api/anthropic",
  "https://open.bigmodel.cn/api/anthropic",
  "https://api.kimi.ai/coding",
  "https://api.xiaomimimo.com/anthropic",
  "https://openrouter.ai/api",
  "https://api.siliconflow.cn",
  "http://localhost:4000",
  "http://localhost:11434",
];
const ALIAS_VARIABLES = ["OPUS", "SONNET", "HAIKU", "FABLE"].map((alias) => `ANTHROPIC_DEFAULT_${alias}_MODEL`);
const MODEL_VARIABLES = [
  ...ALIAS_VARIABLES,
  "ANTHROPIC_MODEL",
  "ANTHROPIC_SMALL_FAST_MODEL",
  "CLAUDE_CODE_SUBAGENT_MODEL",
];
const MODEL_IDS = [
  "glm-5.3",
  "claude-haiku-4-5",
  "claude-sonnet-4.5",
  "moonshotai/Kimi-K2",
  "qwen3:32b",
  "sonnet",
  "odd",
];

/**
 * Returns the host and key that each model slot routes to. Implemented independently of setup's resolver, as the test
 * oracle.
 */
function resolveDestinations(user: SimulatedUser) {
  const { env = {}, model, apiKeyHelper } = user.settings;
  const hasPlaceholder = env.ANTHROPIC_AUTH_TOKEN === NO_ACCOUNT_TOKEN;
  const key = env.ANTHROPIC_AUTH_TOKEN ?? env.ANTHROPIC_API_KEY ?? apiKeyHelper ?? (user.hasLogin && "login");
  const variables = { ...parseEnvFile("", user.files.get(paths.envFile)).values, ...env };
  const table = buildRoutingTable(variables, { port: user.port, defaultBackend: "claude" });
  const resolveDestination = (id) => {
    if (env.CLAUDE_CODE_USE_FOUNDRY) return "Foundry";
    if (!env.ANTHROPIC_BASE_URL) return key && !hasPlaceholder && id.startsWith("claude-") && `Claude ${key}`;
    if (!isOnProxy(user)) return key && !hasPlaceholder && `${env.ANTHROPIC_BASE_URL} ${key}`;
    const backend = resolveBackend(table, id);
    if (backend?.provider.id === "claude") return key && !hasPlaceholder && `Claude ${key}`;
    return backend && `${getBackendBaseUrl(backend)} ${backend.key && Redacted.value(backend.key)}`;
  };
  const [opus, sonnet, haiku, fable] = ["opus", "sonnet", "haiku", "fable"].map((alias, index) => {
    const id = env[ALIAS_VARIABLES[index]];
    return id === undefined || id === "sonnet" ? `claude-${alias}-5` : id;
  });
  const resolveAlias = (id) => (id === "sonnet" ? sonnet : id);
  const mainModel = resolveAlias(env.ANTHROPIC_MODEL ?? model ?? opus);
  const titles =
    resolveAlias(env.ANTHROPIC_SMALL_FAST_MODEL) ??
    (env[ALIAS_VARIABLES[2]] || /claude/.test(mainModel) ? haiku : mainModel);
  const subagents = resolveAlias(env.CLAUDE_CODE_SUBAGENT_MODEL) ?? mainModel;
  const ids = { "default model": mainModel, opus, sonnet, haiku, fable, titles, subagents };
  return Object.fromEntries(Object.entries(ids).map(([slot, id]) => [slot, resolveDestination(id)]));
}

/**
 * An in-memory home directory. Each command is a list of file writes, so a kill is simulated by applying a prefix of
 * the list.
 */
class SimulatedUser {
  files = new Map<string, string>();
  /**
   * The values that the user has entered and not removed. Each is unique, so a substring search finds it in `files`.
   */
  userValues = new Set<string>();
  /** Maps each credential to the base URL that it was entered for. */
  baseUrlByCredential = new Map<string, string | undefined>();
  port = 4000;
  token: string | undefined;
  hasLogin = true;
  /** The `permissions.defaultMode` that the user set most recently. */
  permissionMode: string | undefined;
  valueCount = 0;
  random: Random;

  constructor(random: Random) {
    this.random = random;
  }

  get settings(): any {
    return parseSettingsOrEmpty(this.files.get(paths.settingsFile));
  }

  createUniqueValue(prefix = "") {
    const value = `${prefix}mine${++this.valueCount}x`;
    this.userValues.add(value);
    return value;
  }

  editSettings(change: (settings: any) => void) {
    const jsonBefore = JSON.stringify(this.settings);
    const settings = { env: {}, ...this.settings };
    change(settings);
    const jsonAfter = JSON.stringify(settings);
    for (const value of this.userValues)
      if (jsonBefore.includes(value) && !jsonAfter.includes(value)) this.userValues.delete(value);
    this.files.set(paths.settingsFile, jsonAfter);
  }

  readState(shouldImportBaseUrl = false) {
    const readFile = (path) => this.files.get(path);
    const profile = {
      paths,
      settings: this.settings,
      settingsText: readFile(paths.settingsFile),
      envFile: parseEnvFile(paths.envFile, readFile(paths.envFile)),
      receiptText: readFile(paths.receiptFile),
      stampText: readFile(paths.pickerStampFile),
      secretText: readFile(paths.secretFile),
      addressText: readFile(paths.addressFile),
      stateFiles: [...this.files.keys()].map((path) => basename(path)),
    };
    const { values } = profile.envFile;
    const envUpdates = computeEnvFileUpdates({ ...getEnvSources(profile), shouldImportBaseUrl });
    const buildTable = (extraEnv) =>
      buildRoutingTable({ ...values, ...extraEnv }, { port: this.port, defaultBackend: "claude" });
    const address = { host: "127.0.0.1", port: this.port };
    const [table, previousTable] = [buildTable(envUpdates), buildTable(getSettingsEnv(profile.settings))];
    const endpoint = buildProxyEndpoint(
      buildProxyBaseUrl(address, SECRET, this.token),
      this.token && Redacted.make(this.token),
      table,
    );
    return {
      profile,
      envUpdates,
      proxy: { address, secret: SECRET, running: "closed" as const, endpoint, table, previousTable },
    };
  }

  /**
   * Applies `actions`, and asserts that no destination changes except those in `consentedChanges`, which the user was
   * shown. With `canRemoveAliasOverrides`, alias overrides are exempt, because setup chose them and may remove them.
   */
  applyAndCheckDestinations(actions, consentedChanges = [], canRemoveAliasOverrides = false) {
    const destinationsBefore = resolveDestinations(this);
    const hadAliasOverrides = canRemoveAliasOverrides && this.settings.env?.ANTHROPIC_AUTH_TOKEN === NO_ACCOUNT_TOKEN;
    const exemptSlots = !hadAliasOverrides ? [] : this.hasLogin ? Object.keys(destinationsBefore) : ["sonnet", "haiku"];
    const expectedDestinations = Object.entries(destinationsBefore).filter(
      ([slot, destination]) =>
        destination && !exemptSlots.includes(slot) && !consentedChanges.some((change) => change.slotName === slot),
    );
    // Destinations are checked only after settings.json is written. If a kill follows the write of ~/.env, the next
    // hook preserves them.
    this.applyActions(actions, true, () =>
      expect(resolveDestinations(this)).toMatchObject(Object.fromEntries(expectedDestinations)),
    );
  }

  applyActions(actions, canBeKilled = true, onSettingsWritten = () => {}) {
    const completedCount =
      canBeKilled && this.random.nextBoolean(2) ? this.random.nextInt(actions.length + 1) : actions.length;
    for (const { kind, path, before, after } of actions.slice(0, completedCount)) {
      if (kind !== "file") continue;
      expect(this.files.get(path)).toBe(before);
      if (after === undefined) this.files.delete(path);
      else this.files.set(path, after);
      if (path === paths.settingsFile) onSettingsWritten();
    }
    if (completedCount === actions.length) onSettingsWritten();
  }

  runSetup() {
    const initialState = this.readState();
    const isReplacingThirdPartyUrl = isThirdPartyProfile(initialState.profile, initialState.proxy.endpoint);
    if (isReplacingThirdPartyUrl && /:4000/.test(getSettingsBaseUrl(this.settings))) this.port = 14_001;
    const { profile, proxy, envUpdates } = this.readState(isReplacingThirdPartyUrl);
    for (const backend of [...proxy.table.backends.values()].filter(isReady)) {
      const host = backend.key && this.baseUrlByCredential.get(Redacted.value(backend.key));
      if (host) expect(getBackendBaseUrl(backend)).toBe(host);
    }
    const models = [{ id: "glm-5.3", label: "GLM", backend: "GLM", contextWindow: this.random.pick([128_000, 1e6]) }];
    const choices = {
      picker: { models, isListUnavailable: () => false },
      hookCommands: buildHookCommands(createCommandBuilder("/home/user/.claude/cc-proxy/bin")),
      statuslineCommand: this.random.pick([undefined, "node '/home/user/.claude/cc-proxy/bin/statusline.mjs'"]),
      isReplacingThirdPartyUrl,
      isNoAccountMode:
        !this.hasLogin && !hasConfiguredCredential(this.settings, {}, proxy.endpoint, isReplacingThirdPartyUrl),
    };
    const { actions, routeChanges } = planSetupActions(profile, proxy, envUpdates, choices);
    const { env = {} } = this.settings;
    // A base URL that has its own token can always be imported as a backend, so no route changes.
    if (isReplacingThirdPartyUrl && env.ANTHROPIC_AUTH_TOKEN && !env.CLAUDE_CODE_USE_FOUNDRY)
      expect(routeChanges).toEqual([]);
    this.applyAndCheckDestinations(actions, routeChanges, true);
  }

  refreshPicker() {
    const { profile, proxy } = this.readState();
    const models = [{ id: this.random.pick(["glm-5.3", "glm-6"]), label: "GLM", backend: "GLM", contextWindow: 1e6 }];
    if (isProfileConnected(profile))
      this.applyAndCheckDestinations(
        planPickerRefreshActions(profile, { models, isListUnavailable: () => false }, proxy.endpoint, proxy.table),
      );
  }

  runHook() {
    const { profile, proxy, envUpdates } = this.readState();
    const { actions, routeChanges } = planRepairActions(profile, proxy, isProfileConnected(profile) ? envUpdates : {});
    this.applyAndCheckDestinations(actions, routeChanges, true);
  }

  runUninstall(canBeKilled = true) {
    const { profile, proxy } = this.readState();
    const { actions, exposedCredential } = planUninstallActions(profile, proxy.endpoint, proxy.table);
    if (exposedCredential) {
      // Uninstall fails and names the credential that it would expose. The user removes it and retries.
      this.editSettings((settings) =>
        exposedCredential === "apiKeyHelper"
          ? delete settings[exposedCredential]
          : delete settings.env[exposedCredential],
      );
      return this.runUninstall(canBeKilled);
    }
    this.applyActions(actions, canBeKilled);
  }

  useProvider() {
    this.useGateway(this.random.pick(PROVIDER_URLS));
    this.editSettings(({ env }) => Object.assign(env, { ANTHROPIC_DEFAULT_OPUS_MODEL: this.createUniqueValue() }));
  }

  useGateway(url?: string) {
    this.editSettings((settings) => {
      const { env } = settings;
      for (const name of ["ANTHROPIC_API_KEY", "ANTHROPIC_CUSTOM_HEADERS"]) delete env[name];
      env.ANTHROPIC_BASE_URL = url ?? `https://${this.createUniqueValue()}.test`;
      env.ANTHROPIC_AUTH_TOKEN = this.createUniqueValue();
      this.baseUrlByCredential.set(env.ANTHROPIC_AUTH_TOKEN, env.ANTHROPIC_BASE_URL);
    });
  }
}

const isOnProxy = (user: SimulatedUser) => /127\.0\.0\.1/.test(user.settings.env?.ANTHROPIC_BASE_URL ?? "");
const createProxyOnlyEdit = (change) => (user: SimulatedUser) =>
  isOnProxy(user) && user.editSettings((settings) => change(settings, user));
const createSettingsEdit = (change) => (user: SimulatedUser) => user.editSettings((settings) => change(settings, user));

const OPERATIONS: Array<(user: SimulatedUser) => unknown> = [
  ...Array(4).fill((user) => user.runSetup()),
  (user) => user.runHook(),
  (user) => user.refreshPicker(),
  (user) => user.runUninstall(),
  (user) => user.useGateway(),
  (user) => user.useProvider(),
  (user) => {
    user.useGateway(user.random.pick(PROVIDER_URLS));
    user.editSettings(({ env }) =>
      Object.assign(env, { [user.random.pick(MODEL_VARIABLES)]: user.random.pick(MODEL_IDS) }),
    );
  },
  createSettingsEdit(
    ({ env }, { random }) => random.nextBoolean(4) && Object.assign(env, { CLAUDE_CODE_USE_FOUNDRY: "1" }),
  ),
  createSettingsEdit((settings, user) => {
    user.permissionMode = user.random.pick(["auto", "plan", "dontAsk", "acceptEdits"]);
    settings.permissions = { deny: [user.createUniqueValue()], defaultMode: user.permissionMode };
  }),
  createSettingsEdit(({ env }, user) => Object.assign(env, { OPENROUTER_API_KEY: user.createUniqueValue() })),
  (user) => Object.assign(user, { hasLogin: !user.hasLogin }),
  (user) =>
    Object.assign(user, { port: user.random.pick([4000, 14_001]), token: user.random.pick([undefined, "token"]) }),
  createProxyOnlyEdit((settings, { random }) =>
    Object.assign(settings, { model: random.pick(["glm-5.3[1m]", "ollama:x"]) }),
  ),
  createProxyOnlyEdit(({ env }, user) =>
    Object.assign(env, { CLAUDE_CODE_SUBAGENT_MODEL: user.createUniqueValue("glm-") }),
  ),
  createProxyOnlyEdit(({ env }) => delete env.ANTHROPIC_BASE_URL),
  createProxyOnlyEdit(({ env }, user) => {
    env.ANTHROPIC_API_KEY = user.createUniqueValue();
    user.baseUrlByCredential.set(env.ANTHROPIC_API_KEY, undefined);
  }),
  createSettingsEdit((settings, user) => Object.assign(settings, { model: user.createUniqueValue("claude-") })),
  createSettingsEdit((settings, user) =>
    Object.assign(settings, { statusLine: { type: "command", command: user.createUniqueValue() } }),
  ),
  createSettingsEdit(({ env }, user) =>
    Object.assign(env, { [user.random.pick(["GLM_API_KEY", "OTHER"])]: user.createUniqueValue() }),
  ),
  createSettingsEdit((settings, user) => {
    const userHook = { hooks: [{ type: "command", command: user.createUniqueValue() }] };
    settings.hooks = { ...settings.hooks, SessionStart: [...(settings.hooks?.SessionStart ?? []), userHook] };
  }),
  createSettingsEdit((settings, user) => {
    settings.modelPicker = {
      options: [...(settings.modelPicker?.options ?? []), { model: user.createUniqueValue("claude-") }],
    };
  }),
];

test("no sequence of setups, edits, model selections, kills and uninstalls loses a user value, changes a route without consent or leaves invalid settings", () => {
  forEachSeed(2000, (random) => {
    const user = new SimulatedUser(random);
    const expectUserValuesPreserved = () => {
      const allFileContents = [...user.files.values()].join("\n");
      expect([...user.userValues].filter((value) => !allFileContents.includes(value))).toEqual([]);
    };
    user.hasLogin = random.nextBoolean(2);
    if (random.nextBoolean(2)) user.useGateway();
    for (const operation of random.generateList(14, () => random.pick(OPERATIONS))) {
      operation(user);
      const canUseDefaultMode = (user.permissionMode ?? "auto") === "auto";
      expect([user.permissionMode, canUseDefaultMode && "default"]).toContain(user.settings.permissions?.defaultMode);
      expectUserValuesPreserved();
    }
    user.runUninstall(false);
    expectUserValuesPreserved();

    const { env = {}, model = "", permissions } = user.settings;
    expect(permissions?.defaultMode).toBe(user.permissionMode);
    expect(JSON.stringify(user.settings)).not.toMatch(/127\.0\.0\.1|cc-proxy/);
    expect(user.files.get(paths.envFile) ?? "").not.toContain(NO_ACCOUNT_TOKEN);
    if (!env.ANTHROPIC_BASE_URL)
      for (const id of [model, env.CLAUDE_CODE_SUBAGENT_MODEL ?? "", env.ANTHROPIC_DEFAULT_HAIKU_MODEL ?? ""])
        expect(id).not.toMatch(PROXY_MODEL_PATTERN);
    for (const key of [env.ANTHROPIC_AUTH_TOKEN, env.ANTHROPIC_API_KEY]) {
      if (key) expect(user.baseUrlByCredential.get(key)).toBe(env.ANTHROPIC_BASE_URL);
    }
    if (env.ANTHROPIC_BASE_URL) expect(env.ANTHROPIC_AUTH_TOKEN).toBeDefined();
  });
}, 240_000);
