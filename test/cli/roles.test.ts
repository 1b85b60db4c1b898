import { existsSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import type { FakeProviderId } from "../support/fakes/index.ts";
import { createUserHome, putFile, readJson } from "../support/harness.ts";
import type { Env } from "../support/sandbox.ts";
import { editSettings, runHook } from "../support/user.ts";

async function createConfiguredUser<V extends FakeProviderId>(
  providers: V[],
  { settings = "", envFileValues = {} as Env, flags = [] as string[] } = {},
) {
  const user = await createUserHome(providers, envFileValues);
  if (settings) putFile(user.paths.settingsFile, settings);
  expect(await user.cli("setup", "--yes", ...flags)).toMatchObject({ code: 0 });
  const runRoles = (commandLine: string) => user.cli("roles", ...commandLine.split(" "));
  const runRolesJson = async (commandLine = "") => {
    const { stdout, stderr } = await runRoles(`--json ${commandLine}`.trim());
    expect(stdout, stderr).not.toBe("");
    return JSON.parse(stdout);
  };
  return {
    ...user,
    runRoles,
    runRolesJson,
    /** Runs `roles` with `commandLine`, and returns the comma-separated backends of each assigned role. */
    getRoleBackends: async (commandLine = "") =>
      Object.fromEntries(
        Object.entries<any[]>((await runRolesJson(commandLine)).roles).flatMap(([role, models]) =>
          models.length > 0 ? [[role, models.map(({ backend }) => backend).join()]] : [],
        ),
      ),
    readSettings: () => readJson(user.paths.settingsFile),
    readProfileFiles: () => [user.paths.settingsFile, user.paths.envFile].map((path) => readFileSync(path, "utf8")),
  };
}

test("setup assigns no role, and roles requires --yes to reroute the other requests that use an alias", async () => {
  const { runRoles, getRoleBackends, readProfileFiles, readSettings, cli } = await createConfiguredUser([
    "claude",
    "glm",
  ]);
  expect(await getRoleBackends()).toEqual({});
  const filesBefore = readProfileFiles();
  const resultWithoutConsent = await runRoles("--build glm-5.3");
  expect([resultWithoutConsent.code, readProfileFiles()]).toEqual([1, filesBefore]);
  expect(resultWithoutConsent.stderr).toMatch(
    /sonnet.*titles, subagents, web search\n +from: +Claude.*\n +to: +GLM.*\n.*--yes/,
  );

  expect(await getRoleBackends("--build glm-5.3 --yes")).toEqual({ plan: "claude", build: "glm" });
  expect(readSettings()).toMatchObject({
    model: "opusplan",
    env: { ANTHROPIC_DEFAULT_SONNET_MODEL: "glm-5.3[1m]", CLAUDE_CODE_AUTO_MODE_MODEL: "claude-sonnet-5" },
  });
  expect((await cli("roles")).stdout).toMatch(/^sonnet +glm-5\.3\[1m\] -> GLM.*\n +for .*titles, subagents/m);
  expect(await getRoleBackends("--build claude --yes")).toEqual({ plan: "claude", build: "claude" });
  expect(readSettings().env).not.toHaveProperty("ANTHROPIC_DEFAULT_SONNET_MODEL");
  expect(await getRoleBackends("--plan none --build none")).toEqual({});
  expect(readProfileFiles()).toEqual(filesBefore);
});

test("roles keeps the unspecified one of plan and build on the default model, and detects a default saved by /model", async () => {
  const user = await createConfiguredUser(["claude", "glm", "deepseek"]);
  const saveDefaultModel = () => editSettings(user, (settings) => (settings.model = "glm-5.3[1m]"));
  saveDefaultModel();
  expect(await user.getRoleBackends("--build deepseek --yes")).toEqual({ plan: "glm", build: "deepseek" });
  expect([await user.getRoleBackends("--build none --yes"), user.readSettings().model]).toEqual([{}, "glm-5.3[1m]"]);

  await user.runRoles("--plan opus --build deepseek --yes");
  saveDefaultModel();
  const [note] = (await user.runRolesJson()).notes;
  expect(await user.getRoleBackends(`${note.split("cc-proxy roles ")[1]} --yes`)).toEqual({
    plan: "claude",
    build: "deepseek",
  });
});

test("roles rejects an invalid or unroutable model id with the reason, and writes no file", async () => {
  const { runRoles, readProfileFiles } = await createConfiguredUser(["glm"], { flags: ["--without-claude"] });
  const filesBefore = readProfileFiles();
  for (const [commandLine, expectedError] of [
    ["--search glm-5.3 --subagents deepseek-v4-pro", "DEEPSEEK_API_KEY"],
    ["--agents glm-5.3,qwen3:32b", "matches no backend"],
    ["--when-spent claude", "requires a Claude account"],
    ["--build glm-5.3,glm-5.4", "--build accepts one model"],
    ["--search glm-5.9", 'GLM does not list the model "glm-5.9". The closest match is "glm-5.'],
    ["--plan opusplan", "is not a valid model ID"],
    ["--search glm-\x1b[31m", '"glm-\\u001b[31m" is not'],
    [`--agents ${Array.from({ length: 17 }, (_, index) => `glm-${index}`)}`, "at most 16"],
  ] as const) {
    expect(await runRoles(commandLine)).toMatchObject({ code: 1, stderr: expect.stringContaining(expectedError) });
  }
  expect(readProfileFiles()).toEqual(filesBefore);
});

test("roles reports a mistyped id, an id that is not in /model, and an id that availableModels excludes", async () => {
  const user = await createConfiguredUser(["claude", "glm"]);
  const { runRoles } = user;
  expect((await runRoles("--subagents gml-5.3")).stderr).toContain('No backend serves model "gml-5.3"');
  expect((await runRoles("--subagents glm-99 --force")).stdout).toContain('"glm-99" is not in /model');
  editSettings(user, (settings) => (settings.availableModels = ["opus"]));
  expect((await runRoles("--agents glm")).stderr).toContain("availableModels");
});

test.each([undefined, "glm-5.2"])(
  "setup preserves roles, and uninstall restores settings.json and ~/.env (PROXY_WHEN_SPENT=%s)",
  async (failoverList) => {
    const settings =
      '{ "model": "fable", "fallbackModel": ["haiku"],\n\t"env": { "CLAUDE_CODE_SUBAGENT_MODEL": "haiku" } }';
    const user = await createConfiguredUser(["claude", "glm", "deepseek"], {
      settings,
      envFileValues: { PROXY_WHEN_SPENT: failoverList },
    });
    const [, envFile] = user.readProfileFiles();
    await user.runRoles("--when-spent glm");
    const allRoleFlags =
      "--plan deepseek --build glm --subagents glm --search claude --agents deepseek,glm --when-spent deepseek,glm --when-unavailable glm,claude";
    const assignedBackends = await user.getRoleBackends(`${allRoleFlags} --yes`);
    const listRoles = { agents: "deepseek,glm", "when-spent": "deepseek,glm", "when-unavailable": "glm,claude" };
    expect(assignedBackends).toEqual({
      plan: "deepseek",
      build: "glm",
      subagents: "glm",
      search: "claude",
      ...listRoles,
    });
    await user.cli("setup", "--yes");
    expect(await user.getRoleBackends()).toEqual(assignedBackends);
    await user.cli("uninstall", "--yes");
    expect([...user.readProfileFiles(), existsSync(user.paths.failoverReceiptFile)]).toEqual([
      settings,
      envFile,
      false,
    ]);
  },
);

test("uninstall keeps a PROXY_WHEN_SPENT value that the user edited after roles set it", async () => {
  const user = await createConfiguredUser(["claude", "glm"]);
  await user.runRoles("--when-spent glm-5.3");
  user.writeEnvFile({ PROXY_WHEN_SPENT: "glm-5.2" });
  await user.cli("uninstall", "--yes");
  expect(readFileSync(user.paths.envFile, "utf8")).toContain("PROXY_WHEN_SPENT=glm-5.2");
});

test("setup preserves roles assigned without a Claude account after the user logs in", async () => {
  const user = await createConfiguredUser(["claude", "glm", "deepseek"], { flags: ["--without-claude"] });
  const assignedBackends = await user.getRoleBackends(
    "--plan deepseek --build glm --search glm --agents deepseek --yes",
  );
  const { cli, env } = user;
  env.CLAUDE_CODE_OAUTH_TOKEN = "dummy-login";
  await cli("setup", "--yes");
  expect(user.readSettings().env).not.toHaveProperty("ANTHROPIC_AUTH_TOKEN");
  expect(await user.getRoleBackends()).toEqual(assignedBackends);
});

test("the hook does not reroute a model in --agents to a reseller after its provider's key is deleted", async () => {
  const user = await createConfiguredUser(["claude", "glm", "openrouter"]);
  await user.runRoles("--agents glm-5.4");
  user.writeEnvFile({ GLM_API_KEY: undefined });
  await runHook(user);
  expect((await user.runRolesJson()).roles.agents).toMatchObject([{ id: "glm:glm-5.4[1m]", backend: null }]);
});
