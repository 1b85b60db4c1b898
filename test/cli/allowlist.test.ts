import { mkdirSync, readdirSync, readFileSync, rmSync, symlinkSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parseJson } from "../../src/domain/json/accessors.ts";
import { getAllowedBackends, parseAllowlistSource, validateAllowlist } from "../../src/domain/routing/allowlist.ts";
import { VERSION } from "../../src/domain/version.ts";
import { MAX_SESSION_RECORDS } from "../../src/host/recordDirectory.ts";
import { recordHookDirectories } from "../../src/host/sessionRecords.ts";
import { buildRequestBody, sendRequest } from "../support/client.ts";
import { createUserHome, putFile } from "../support/harness.ts";
import { restorePreviousReleaseHome } from "../support/oldHome.ts";
import { requireFeature } from "../support/platform.ts";
import { getBundlePath, runNode, spawnProcess } from "../support/processes.ts";
import { commitAll } from "../support/repository.ts";
import { buildClientChildEnv, createHomeAfterSetup } from "../support/user.ts";

const ALLOWLIST_FILE_NAME = ".cc-proxy-only";

async function createProject(createUser = () => createHomeAfterSetup(["claude", "glm", "deepseek"])) {
  const user = await createUser();
  const projectRoot = join(user.home, "work");
  const subdirectory = join(projectRoot, "a/b");
  mkdirSync(subdirectory, { recursive: true });
  return {
    ...user,
    projectRoot,
    subdirectory,
    runCliInDirectory: (cwd, ...args) =>
      spawnProcess(process.execPath, [getBundlePath("cc-proxy"), ...args], user.env, { cwd }).finished,
    async submitPrompt(cwd, extraEnv = {}, session_id = "one") {
      const input = JSON.stringify({ hook_event_name: "UserPromptSubmit", session_id, cwd });
      return parseJson(
        (await runNode([getBundlePath("hook")], buildClientChildEnv(user, extraEnv), input)).stdout,
      ) as any;
    },
    postMessage: (model, sessionId = "one", { headers = {}, ...options } = {}) =>
      sendRequest(user.getBaseUrl(), {
        body: buildRequestBody(model),
        headers: { "x-claude-code-session-id": sessionId, ...headers },
        ...options,
      }),
    recordAllowlist: (cwd, env = {}, session_id = "one") =>
      recordHookDirectories(user.paths, env, { hook_event_name: "UserPromptSubmit", session_id, cwd }),
  };
}
const createProjectWithoutProxy = () => createProject(() => createUserHome([]));

test.each([
  "claude\nlmstudio\n",
  "\uFEFFClaude\r\nLM Studio\r\n",
  "# comment\n CLAUDE , lmstudio, # not glm\n\n",
  "\"claude\";'lm-studio'\rclaude",
  "claude\nlmstudio # never\u2028glm\u2029deepseek",
])("parses the allowlist %j despite case, BOM, comments, quotes and separators", (text) =>
  expect(parseAllowlistSource("f", text)).toEqual({ source: "f", backends: ["claude", "lmstudio"] }),
);

test.each(["", "# glm\n", "not glm", "claude\n!glm", "-glm", "*", "g\0l\0m\0"])(
  "parses the invalid allowlist %j as no backends and an error",
  (text) => expect(parseAllowlistSource("f", text)).toEqual({ source: "f", backends: [], problem: expect.any(String) }),
);

test("returns 403 for messages and count_tokens outside the allowlist, in that session only, until `only --lift`", async () => {
  const { projectRoot, subdirectory, runCliInDirectory, submitPrompt, postMessage, fakes, cli } = await createProject();
  expect((await runCliInDirectory(projectRoot, "only", "GLM")).stdout).toMatch(
    /allows only glm \(source: .*\n! The default model is unavailable .*Claude/,
  );
  expect(await submitPrompt(subdirectory)).toBeUndefined();
  await cli("restart");
  for (const model of ["claude-opus-5", "claude-haiku-4-5", "deepseek-v4-pro", "claude:glm-5.3", "unknown-model"]) {
    for (const path of ["/v1/messages", "/v1/messages/count_tokens"]) {
      const { status, json, headers } = await postMessage(model, "one", {
        path,
        headers: { "x-proxy-only": "claude,deepseek,glm" },
      });
      expect([status, headers["x-should-retry"]], model).toEqual([403, "false"]);
      expect(json.error.message).toMatch(/only glm \(source: .*\.cc-proxy-only.*from GLM \(such as glm-/);
    }
  }
  expect([...fakes.claude.requests, ...fakes.deepseek.requests].filter(({ json }) => json?.model)).toEqual([]);
  for (const [model, sessionId] of [
    ["glm-5.3", "one"],
    ["claude-opus-5", "two"],
    ["claude-opus-5", "../boundaries/one"],
  ])
    expect((await postMessage(model, sessionId)).status).toBe(200);

  expect((await runCliInDirectory(subdirectory, "only", "--lift")).stdout).toContain("still allows only glm");
  expect((await runCliInDirectory(projectRoot, "only", "--lift")).stdout).toContain("no allowlist");

  expect((await postMessage("claude-opus-5")).status).toBe(200);
});

test("enforces x-proxy-only without forwarding it, and returns 403 for an empty header or a session known only by a corrupt record", async () => {
  const { postMessage, fakes, paths } = await createProject();
  const getStatusWithHeader = async (value, model) =>
    (await postMessage(model, "one", { headers: { "x-proxy-only": value } })).status;
  expect([
    await getStatusWithHeader("claude", "glm-5.3"),
    await getStatusWithHeader("", "glm-5.3"),
    await getStatusWithHeader("Claude", "claude-opus-5"),
  ]).toEqual([403, 403, 200]);
  expect(fakes.claude.requests.at(-1).headers["x-proxy-only"]).toBeUndefined();
  putFile(join(paths.allowlistsDir, "one.json"), "[{");
  expect((await postMessage("glm-5.3")).status).toBe(403);
});

test("route, status, doctor and run report the allowlist, and `only` rejects an unknown backend name", async () => {
  const { projectRoot, subdirectory, runCliInDirectory } = await createProject();
  await runCliInDirectory(projectRoot, "only", "claude", "glm");
  expect(await runCliInDirectory(projectRoot, "only", "gml")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('Unknown backend "gml"'),
  });
  expect(readFileSync(join(projectRoot, ALLOWLIST_FILE_NAME), "utf8")).toMatch(/\nclaude\nglm\n$/);
  expect(await runCliInDirectory(subdirectory, "route", "deepseek-v4-pro")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(ALLOWLIST_FILE_NAME),
  });
  expect((await runCliInDirectory(subdirectory, "status")).stdout).toMatch(/allowlist: +only claude, glm/);
  expect(await runCliInDirectory(subdirectory, "doctor")).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/ok +allowlist +only claude, glm/),
  });
  expect((await runCliInDirectory(subdirectory, "run", "--settings", "{}")).stderr).toContain("contain the allowlist");
});

test("the hook blocks a prompt that would bypass the proxy, or whose symlink cannot be recorded", async () => {
  const { projectRoot, subdirectory, submitPrompt, paths, fakes, home } = await createProject();
  putFile(join(projectRoot, ALLOWLIST_FILE_NAME), "claude");
  for (const extraEnv of [
    { ANTHROPIC_BASE_URL: fakes.glm.baseUrl },
    ...["BEDROCK", "VERTEX", "FOUNDRY"].map((cloudProvider) => ({ [`CLAUDE_CODE_USE_${cloudProvider}`]: "1" })),
  ])
    expect(await submitPrompt(subdirectory, extraEnv)).toEqual({
      decision: "block",
      reason: expect.stringContaining("would bypass the proxy"),
    });
  expect(await submitPrompt(subdirectory, { ANTHROPIC_BASE_URL: "", CLAUDE_CODE_USE_VERTEX: "0" })).toBeUndefined();
  putFile(join(projectRoot, ALLOWLIST_FILE_NAME), "glm");
  expect((await submitPrompt(subdirectory, { ANTHROPIC_BASE_URL: "" })).reason).toContain("connect directly to Claude");
  putFile(join(subdirectory, ALLOWLIST_FILE_NAME), "");
  expect((await submitPrompt(subdirectory, { ANTHROPIC_BASE_URL: "" })).reason).toContain("would bypass the proxy");
  requireFeature("symlinks");
  symlinkSync(home, join(projectRoot, "link"));
  rmSync(paths.allowlistsDir, { recursive: true });
  putFile(paths.allowlistsDir, "a regular file instead of the directory");
  expect(await submitPrompt(projectRoot)).toBeUndefined();
  expect((await submitPrompt(home, { PWD: join(projectRoot, "link") })).reason).toContain(
    "Cannot write the session's record",
  );
});

test("intersects nested allowlist files, and keeps the result after the session leaves the directory", async () => {
  const { projectRoot, subdirectory, home, recordAllowlist } = await createProjectWithoutProxy();
  const recordAndGetBackends = async (...args: Parameters<typeof recordAllowlist>) =>
    getAllowedBackends((await recordAllowlist(...args)).allowlist);
  putFile(join(projectRoot, ALLOWLIST_FILE_NAME), "claude, glm");
  putFile(join(subdirectory, ALLOWLIST_FILE_NAME), "glm, deepseek");
  expect(await recordAndGetBackends(home, { CLAUDE_PROJECT_DIR: projectRoot })).toEqual(["claude", "glm"]);
  expect([await recordAndGetBackends(subdirectory), await recordAndGetBackends(home)]).toEqual([["glm"], ["glm"]]);
});

test("applies the allowlist through symlinks into and out of a project, and reports a dangling, oversized or non-regular file", async () => {
  requireFeature("sh");
  const { projectRoot, subdirectory, home, recordAllowlist } = await createProjectWithoutProxy();
  const [file, outsideDirectory] = [join(projectRoot, ALLOWLIST_FILE_NAME), join(home, "outside")];
  putFile(file, "glm");
  mkdirSync(outsideDirectory);
  symlinkSync(subdirectory, join(home, "in"));
  symlinkSync(outsideDirectory, join(projectRoot, "out"));
  expect((await recordAllowlist(join(home, "in"), {}, "a")).allowlist).toHaveLength(1);
  expect((await recordAllowlist(outsideDirectory, { PWD: join(projectRoot, "out") }, "b")).allowlist).toHaveLength(1);
  expect((await recordAllowlist(outsideDirectory, { PWD: projectRoot }, "c")).allowlist).toEqual([]);
  for (const [createFile, expectedError] of [
    [() => symlinkSync("missing", file), "dangling symlink"],
    [() => putFile(file, "glm\n".repeat(5000)), "larger than"],
    [() => mkdirSync(file), "not a regular file"],
  ] as const) {
    rmSync(file);
    createFile();
    expect(validateAllowlist((await recordAllowlist(subdirectory)).allowlist).message).toContain(expectedError);
  }
});

test("evicts the oldest session record at the limit, but never the new one, even if all others are dated later", async () => {
  const { projectRoot, paths, recordAllowlist } = await createProjectWithoutProxy();
  putFile(join(projectRoot, ALLOWLIST_FILE_NAME), "glm");
  const tomorrow = Date.now() / 1000 + 86_400;
  for (let index = 0; index < MAX_SESSION_RECORDS; index++) {
    const file = join(paths.allowlistsDir, `${index}.json`);
    putFile(file, "[]");
    utimesSync(file, tomorrow + index, tomorrow + index);
  }
  await recordAllowlist(projectRoot, {}, "new");
  const remainingFiles = readdirSync(paths.allowlistsDir);
  expect([
    remainingFiles.length,
    ...["0", "1", "new"].map((sessionId) => remainingFiles.includes(`${sessionId}.json`)),
  ]).toEqual([MAX_SESSION_RECORDS, false, true, true]);
});

test("`only` reports whether git tracks the file", async () => {
  const { projectRoot, runCliInDirectory, home } = await createProject();
  putFile(join(projectRoot, "README"), "");
  commitAll(projectRoot);
  expect((await runCliInDirectory(projectRoot, "only", "claude")).stdout).toContain("is not tracked by git");
  commitAll(projectRoot);
  expect((await runCliInDirectory(projectRoot, "only")).stdout).toContain(`${ALLOWLIST_FILE_NAME} is tracked by git`);
  expect((await runCliInDirectory(home, "only", "claude")).stdout).not.toContain("git");
});

test("`only` exits 1 while a 1.1 proxy runs, and replaces that proxy and its hook when it writes the file", async () => {
  const user = await createProject(() => restorePreviousReleaseHome({ version: "1.1.0", install: "npm", profiles: 1 }));
  await runNode([join(user.paths.binDir, "cc-proxy.mjs"), "start"], user.env);
  putFile(join(user.projectRoot, ALLOWLIST_FILE_NAME), "claude");
  expect(await user.runCliInDirectory(user.projectRoot, "only")).toMatchObject({
    code: 1,
    stdout: "",
    stderr: expect.stringContaining("NOT enforced"),
  });
  expect((await user.runCliInDirectory(user.projectRoot, "only", "claude")).code).toBe(0);
  expect((await user.fetchStatus()).version).toBe(VERSION);
  expect(readFileSync(join(user.paths.binDir, "hook.mjs"), "utf8")).toBe(readFileSync(getBundlePath("hook"), "utf8"));
});
