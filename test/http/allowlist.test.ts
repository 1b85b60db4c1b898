import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { NO_ACCOUNT_TOKEN } from "../../src/domain/claudeCode/env.ts";
import { resolvePaths } from "../../src/host/paths.ts";
import { buildRequestBody } from "../support/client.ts";
import { buildEnvironmentMessage } from "../support/clientRequests.ts";
import { putFile, startProxy } from "../support/harness.ts";
import { requireFeature } from "../support/platform.ts";

const SESSION_HEADERS = { "x-claude-code-session-id": "s1" };

/** Starts a proxy whose home directory has a project with the allowlist `claude`. */
async function startWithProject(extraEnv = {}) {
  const proxy = await startProxy(["claude", "glm"], extraEnv);
  const project = join(proxy.home, "work");
  putFile(join(project, ".cc-proxy-only"), "claude");
  const postToGlm = (messages = undefined, headers = {}) =>
    proxy.post(buildRequestBody("glm-5.3", messages && { messages }), { headers: { ...SESSION_HEADERS, ...headers } });
  const checkFile = async (path, model) =>
    (await proxy.post("", { path: `/_allowlist?${new URLSearchParams({ path, model })}`, headers: SESSION_HEADERS }))
      .json;
  return { ...proxy, paths: resolvePaths(proxy.env), project, postToGlm, checkFile };
}

test("a directory that is quoted in a tool result, a prompt or a response does not restrict the session", async () => {
  const { project, postToGlm } = await startWithProject();
  const { content: text } = buildEnvironmentMessage(project);
  const reminder = [{ type: "text", text: `<system-reminder>\n${text}` }];
  const { status } = await postToGlm([
    { role: "user", content: text },
    { role: "assistant", content: [...reminder, { type: "tool_use", id: "t", name: "Bash", input: {} }] },
    { role: "user", content: [{ type: "tool_result", tool_use_id: "t", content: reminder }] },
  ]);
  expect(status).toBe(200);
});

test("the first request of Claude Code waits for a late registry entry, also in a second profile", async () => {
  const { home, project, postToGlm } = await startWithProject();
  setTimeout(() => putFile(join(home, ".claude-work/sessions/7.json"), { sessionId: "s1", cwd: project }), 100);
  expect((await postToGlm(undefined, { "user-agent": "claude-cli/2.1.361" })).status).toBe(403);
});

test("a record that 1.2 wrote applies the current content of its file", async () => {
  const { paths, project, postToGlm } = await startWithProject();
  const source = join(project, ".cc-proxy-only");
  putFile(join(paths.allowlistsDir, "s1.json"), [{ source, backends: ["claude", "glm"] }]);
  expect((await postToGlm()).json.error.message).toContain(`only claude (source: ${source})`);
});

test.each([
  ["a member", { "x-proxy-token": "dummy-member" }, 200],
  ["the owner behind a reverse proxy", { "x-proxy-token": "dummy-owner", host: "cc_proxy" }, 200],
  ["the owner on this machine", { "x-proxy-token": "dummy-owner" }, 403],
])("a shared proxy looks up the directory in a request only for a local owner: %s", async (_, headers, status) => {
  const tokens = { PROXY_AUTH_TOKEN: "dummy-owner", PROXY_AUTH_TOKEN_ANA: "dummy-member" };
  const { project, postToGlm } = await startWithProject(tokens);
  const messages = [{ role: "user", content: "Hi" }, buildEnvironmentMessage(project)];
  expect((await postToGlm(messages, headers)).status).toBe(status);
});

test("/_allowlist blocks a restricted file for GLM, and restricts the session once Claude has read it", async () => {
  requireFeature("symlinks");
  const { home, project, checkFile, postToGlm } = await startWithProject();
  putFile(join(project, "secret.txt"), "secret");
  symlinkSync(join(project, "secret.txt"), join(home, "link.txt"));
  expect(await checkFile(join(home, "other.txt"), "glm-5.3")).toEqual({});
  expect(await checkFile(join(home, "link.txt"), "glm-5.3")).toEqual({
    blocked: expect.stringContaining("only claude"),
  });
  expect((await postToGlm()).status).toBe(200);
  expect(await checkFile(join(project, "secret.txt"), "claude-opus-5")).toEqual({});
  expect((await postToGlm()).status).toBe(403);
});

test("a file named .cc-proxy-only.txt blocks the request with an error that names it", async () => {
  const { home, postToGlm } = await startWithProject();
  putFile(join(home, "other/.cc-proxy-only.txt"), "claude");
  const { status, json } = await postToGlm([buildEnvironmentMessage(join(home, "other"))]);
  expect([status, json.error.message]).toEqual([403, expect.stringMatching(/\.txt has the wrong name\. Rename it/)]);
});

test("a request that states 5,000 directories is rejected, and one with an impossible path is forwarded", async () => {
  const { home, postToGlm } = await startWithProject();
  const impossiblePaths = ["/a\0b", `/${"x".repeat(3000)}`, "relative"];
  const prompt = { role: "user", content: "Hi" };
  expect((await postToGlm([prompt, ...impossiblePaths.map((path) => buildEnvironmentMessage(path))])).status).toBe(200);
  const messages = Array.from({ length: 5000 }, (_, index) => buildEnvironmentMessage(join(home, `free/${index}`)));
  expect((await postToGlm(messages)).json.error.message).toContain("spans more than 4096 directories");
});

test("without a Claude account, a rejection suggests no Claude model", async () => {
  const { postToGlm } = await startWithProject();
  const { json } = await postToGlm(undefined, { "x-proxy-only": "claude", "x-api-key": NO_ACCOUNT_TOKEN });
  expect(json.error.message).toContain("None of your configured backends is allowed.");
});
