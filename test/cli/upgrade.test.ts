import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { formatLogLine, parseLogLine } from "../../src/domain/logRecord.ts";
import { buildHookCommands, createCommandBuilder, isProxyStatusline } from "../../src/domain/setup/hookCommands.ts";
import { migrateCommands } from "../../src/domain/setup/migrations.ts";
import { VERSION } from "../../src/domain/version.ts";
import { buildRequestBody, sendGet, sendRequest } from "../support/client.ts";
import { putFile, readJson } from "../support/harness.ts";
import { HOME_VARIANTS, hasRolesAndAllowlists, RESTRICTED_SESSION } from "../support/homeFixture.ts";
import { restorePreviousReleaseHome } from "../support/oldHome.ts";
import { getBundlePath } from "../support/processes.ts";
import { fetchResponseText, runHook } from "../support/user.ts";

const extractCommands = ({ hooks, statusLine }) => ({
  SessionStart: hooks.SessionStart.at(-1).hooks[0].command,
  UserPromptSubmit: hooks.UserPromptSubmit.at(-1).hooks[0].command,
  statusLine: statusLine.command,
});
const buildCurrentCommands = (binDir) => ({
  ...buildHookCommands(createCommandBuilder(binDir)),
  statusLine: createCommandBuilder(binDir)("statusline.mjs"),
});

test("migrates the hook and statusline commands written by version 1.1, unless the user edited them", () => {
  const binDir = "/home/a b/.claude/cc-proxy/bin";
  const buildSettings = (commandPrefix) => ({
    hooks: {
      SessionStart: [{ hooks: [{ command: `${commandPrefix}; node '${binDir}/hook.mjs'` }] }],
      UserPromptSubmit: [{ hooks: [{ command: `${commandPrefix}; exit_if_well; node '${binDir}/hook.mjs'` }] }],
    },
    statusLine: { command: `${commandPrefix}; node '${binDir}/statusline.mjs'` },
  });
  const legacySettings = buildSettings(`command . '${binDir}/launcher.sh'`);
  const editedSettings = buildSettings(`export TZ=UTC; command . '${binDir}/launcher.sh'`);
  const migratedSettings = migrateCommands(legacySettings, binDir);
  expect(extractCommands(migratedSettings)).toEqual(buildCurrentCommands(binDir));
  expect(migrateCommands(editedSettings, binDir)).toEqual(editedSettings);
  expect(
    [legacySettings, migratedSettings, editedSettings].map(({ statusLine }) => isProxyStatusline(statusLine)),
  ).toEqual([true, true, false]);
});

test("the hook migrates a version 1.0 home directory and generates its secret", async () => {
  const user = await restorePreviousReleaseHome();
  const { cli, paths, url } = user;
  const settingsBefore = readJson(paths.settingsFile);
  expect((await runHook(user))?.decision).toBeUndefined();

  expect([await fetchResponseText(user, "glm-5.3"), await fetchResponseText(user, "claude-opus-5")]).toEqual([
    "answer from glm",
    "answer from claude",
  ]);
  expect((await sendRequest(url, { body: buildRequestBody("glm-5.3") })).status).toBe(401);
  expect(readJson(paths.settingsFile)).toEqual({
    ...migrateCommands(settingsBefore, paths.binDir),
    enabledPlugins: { "cc-proxy@cc-proxy-setup": true },
    extraKnownMarketplaces: { "cc-proxy-setup": { source: { source: "directory", path: paths.binDir } } },
    env: { ...settingsBefore.env, ANTHROPIC_BASE_URL: user.getBaseUrl() },
  });
  expect(extractCommands(readJson(paths.settingsFile))).toEqual(buildCurrentCommands(paths.binDir));
  expect(readFileSync(join(paths.binDir, "hook.mjs"), "utf8")).toBe(readFileSync(getBundlePath("hook"), "utf8"));
  expect(await runHook(user)).toBeUndefined();
  expect(await cli("doctor")).toMatchObject({ code: 0 });
});

test.each(HOME_VARIANTS)(
  "reads all data stored by version $version ($install install, $profiles profiles)",
  async (kind) => {
    const user = await restorePreviousReleaseHome(kind);
    const readText = (path: string) => readFileSync(path, "utf8");
    const findProfileFiles = (name: string) =>
      user.profiles.map(({ paths }) => join(paths.stateDir, name)).filter((path) => existsSync(path));
    const requestLogLines = findProfileFiles("cc-proxy.log").flatMap(
      (path) => readText(path).match(/^.*"asked".*$/gm) ?? [],
    );
    // Only the newest model is computed to be a Flagship, so that grade on an older model must be a manual one.
    const manuallyGradedIds = findProfileFiles("grades.json").map((path, index) => {
      const [file, id] = [readJson(path), ["glm-4.7", "glm-5.2"][index]];
      putFile(path, { ...file, models: { ...file.models, [id]: { ...file.models[id], grade: "Flagship" } } });
      return id;
    });
    const envFileBefore = readText(user.paths.envFile);
    for (const profile of user.profiles) expect((await runHook(profile))?.decision).toBeUndefined();

    const { stdout: log } = await user.cli("logs");
    expect(requestLogLines.length).toBeGreaterThanOrEqual(2 * kind.profiles);
    for (const line of requestLogLines) {
      expect(parseLogLine(line)).toMatchObject(JSON.parse(line));
      expect(log).toContain(formatLogLine(line));
    }
    const usage = JSON.parse((await user.cli("usage", "--since", "9999d", "--json")).stdout);
    expect(usage).toMatchObject(JSON.parse(user.usage ?? '{ "rows": [] }'));
    const { data } = (await sendGet(user.getBaseUrl(), "/v1/models")).json;
    const flagships = data.filter(({ id, grade }) => id.startsWith("glm") && grade === "Flagship").map(({ id }) => id);
    expect(flagships.sort()).toEqual([...manuallyGradedIds, "glm-5.4"]);

    if (hasRolesAndAllowlists(kind)) {
      for (const { cli, roles } of user.profiles)
        expect(JSON.parse((await cli("roles", "--json")).stdout)).toMatchObject(JSON.parse(roles ?? ""));
      // These requests state no directory, so only the session's record can restrict them.
      const fetchStatusCode = async (model: string, sessionId: string) => {
        const headers = { "x-claude-code-session-id": sessionId };
        return (await sendRequest(user.getBaseUrl(), { body: buildRequestBody(model), headers })).status;
      };
      expect([
        await fetchStatusCode("glm-5.3", RESTRICTED_SESSION.id),
        await fetchStatusCode("claude-opus-5", RESTRICTED_SESSION.id),
        await fetchStatusCode("claude-opus-5", "other-session"),
      ]).toEqual([200, 403, 200]);
    }

    for (const { cli, paths, timings, originalSettings } of user.profiles) {
      expect((await cli("bench", "speed", "--report")).stdout).toBe(timings);
      expect(await cli("uninstall", "--yes")).toMatchObject({ code: 0 });
      expect(readText(paths.settingsFile)).toBe(originalSettings);
    }
    // `roles --when-spent` added this line.
    expect(readText(user.paths.envFile)).toBe(envFileBefore.replace(/^PROXY_WHEN_SPENT=.*\n/m, ""));
  },
);

test("an upgrade in one profile updates the other profiles' bundles, unless they are newer", async () => {
  const { profiles } = await restorePreviousReleaseHome({ version: "1.0.0", install: "npm", profiles: 2 });
  const [defaultVersionFile, workVersionFile] = profiles.map(({ paths }) => join(paths.binDir, "version"));
  putFile(workVersionFile, "99.0.0");
  await profiles[0].cli("start");
  expect(readFileSync(workVersionFile, "utf8")).toBe("99.0.0");
  putFile(defaultVersionFile, "1.0.0");
  await profiles[1].cli("start");
  expect(readFileSync(defaultVersionFile, "utf8")).toBe(VERSION);
});

test.each(["status", "setup --yes"])(
  "uninstall restores the original settings of a version 1.0 profile after only `%s` has run",
  async (command) => {
    const [{ cli, paths, originalSettings }] = (await restorePreviousReleaseHome()).profiles;
    expect(await cli(...command.split(" "))).toMatchObject({ code: 0 });
    await cli("uninstall", "--yes");
    expect(readFileSync(paths.settingsFile, "utf8")).toBe(originalSettings);
  },
);
