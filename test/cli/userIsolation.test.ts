import { once } from "node:events";
import { chmodSync, existsSync, readFileSync, rmSync, statSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { tryReadFile } from "../../src/host/fs.ts";
import { buildRequestBody, sendGet, sendRequest } from "../support/client.ts";
import { createUserHome, putFile, startFakes } from "../support/harness.ts";
import { requireFeature } from "../support/platform.ts";
import { runCli, runCliWithTty, waitUntil } from "../support/processes.ts";
import { buildBackendEnv, findFreePort, UNREACHABLE_URL } from "../support/sandbox.ts";
import {
  buildClientChildEnv,
  createHomeAfterSetup,
  createHomeWithDefaultPort,
  editSettings,
  fetchResponseText,
  findFilesContaining,
  readPortFromSettings,
  readSettingsEnv,
  runHook,
  sendUserRequest,
  startForeignServer,
} from "../support/user.ts";

const getAccessKey = (user) => user.getBaseUrl().split("/").at(-1);

/** Restarts the proxy through the hook, from a project whose settings `file` sets the variables in `env`. */
async function startFromProject(user, env, shellEnv = {}, file = "settings.json") {
  const projectDirectory = join(user.home, "project");
  putFile(join(projectDirectory, ".claude", file), { env });
  await user.cli("stop");
  await runHook(user, "SessionStart", { ...shellEnv, ...env, CLAUDE_PROJECT_DIR: projectDirectory });
}

describe("the background proxy", () => {
  test("ignores API keys and backend URLs in the settings of the project that starts it", async () => {
    const user = await createHomeAfterSetup(["glm", "claude"]);
    const { list } = await startFakes(["claude"]);
    await startFromProject(user, { ...buildBackendEnv(list), GLM_API_KEY: "dummy-project" });
    expect([
      await fetchResponseText(user, "glm-5.3"),
      await fetchResponseText(user, "claude-opus-5"),
      list[0].requests,
    ]).toEqual(["answer from glm", "answer from claude", []]);
  });

  test.each(["settings.json", "settings.local.json"])(
    "inherits only the shell's network variables, and none from a project's %s",
    async (file) => {
      requireFeature("/proc");
      const user = await createHomeAfterSetup([]);
      const projectEnv = {
        HTTPS_PROXY: `${UNREACHABLE_URL}/dummy-project`,
        SSL_CERT_DIR: "dummy-project",
        TMPDIR: "dummy-project",
        OTHER: "dummy-project",
      };
      const clientEnv = { ANTHROPIC_API_KEY: "dummy-client", CLAUDE_CODE_OAUTH_TOKEN: "dummy-client" };
      await startFromProject(user, projectEnv, { ...clientEnv, http_proxy: UNREACHABLE_URL }, file);
      const environment = readFileSync(`/proc/${(await user.fetchStatus()).pid}/environ`, "utf8").split("\0");
      expect(environment.filter((line) => /dummy-|_key\//.test(line))).toEqual([]);
      expect(environment).toContain(`HTTP_PROXY=${UNREACHABLE_URL}`);
    },
  );

  test("runs under the tests' loopback guard", async () => {
    const user = await createHomeAfterSetup(["glm"]);
    // The fake's address in IPv4-mapped IPv6 form, which the guard does not recognize as loopback.
    user.writeEnvFile({ PROXY_BACKEND_GLM_URL: user.fakes.glm.baseUrl.replace("127.0.0.1", "[::ffff:127.0.0.1]") });
    expect(await fetchResponseText(user, "glm-5.3")).toContain("ENOTLOOPBACK");
  });
});

describe("an API key that is set only in the shell", () => {
  async function createUserWithShellKey() {
    const user = await createUserHome(["glm", "claude"], { GLM_API_KEY: undefined });
    return { ...user, env: { ...user.env, GLM_API_KEY: user.fakes.glm.key } };
  }

  test("is not stored by setup inside Claude Code, and the rejection and doctor both give a hint", async () => {
    const user = await createUserWithShellKey();
    await runCliWithTty(["setup", "--yes"], buildClientChildEnv(user));
    expect(findFilesContaining(user.home, user.env.GLM_API_KEY)).toEqual([]);
    expect(await fetchResponseText(user, "glm-5.3")).toMatch(
      /`cc-proxy backend add glm` in a terminal.*GLM_API_KEY in ~\/.env/,
    );
    expect((await runCli(["doctor"], user.env)).stdout).toMatch(/FAIL.*GLM_API_KEY from your shell.*in a terminal/);
  });

  test("is stored by setup in a terminal", async () => {
    const user = await createUserWithShellKey();
    await runCliWithTty(["setup", "--yes"], user.env);
    expect(findFilesContaining(user.home, user.env.GLM_API_KEY)).toEqual([user.paths.envFile]);
    expect(await fetchResponseText(user, "glm-5.3")).toBe("answer from glm");
  });
});

describe("two users with the same port", () => {
  test("each get a separate proxy when neither sets PROXY_PORT", async () => {
    const firstUser = await createHomeWithDefaultPort(["glm", "claude"]);
    const secondUser = await createHomeWithDefaultPort(["glm", "claude"], firstUser.port);
    for (const user of [firstUser, secondUser]) await user.cli("setup", "--yes");
    expect(await fetchResponseText(secondUser, "glm-5.3")).toBe("answer from glm");
    expect([firstUser, secondUser].map(({ fakes }) => fakes.glm.requests.filter(({ json }) => json).length)).toEqual([
      0, 1,
    ]);
    expect(await fetchResponseText(firstUser, "glm-5.3")).toBe("answer from glm");
    for (const user of [firstUser, secondUser]) expect(await user.cli("doctor")).toMatchObject({ code: 0 });
  });

  test("setup fails for the second user if PROXY_PORT is set, and stop leaves the first user's proxy running", async () => {
    const firstUser = await createHomeAfterSetup(["glm"]);
    const { pid } = await firstUser.fetchStatus();
    const secondUser = await createUserHome(["glm"], { PROXY_PORT: String(firstUser.port) });
    expect(await secondUser.cli("setup", "--yes")).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("PROXY_PORT"),
    });
    expect((await secondUser.cli("doctor")).stdout).toMatch(/FAIL +proxy .*failed challenge-response authentication/);
    await secondUser.cli("stop");
    expect([(await firstUser.fetchStatus()).pid, existsSync(secondUser.paths.settingsFile)]).toEqual([pid, false]);
  });
});

describe("a foreign server on the proxy's port", () => {
  test("fails verification when it relays the challenge to the real proxy", async () => {
    const user = await createHomeAfterSetup(["claude"]);
    const port = await findFreePort();
    const relayServer = await startForeignServer(port, async ({ url }, response) =>
      response.end((await sendGet(user.url, url)).text),
    );
    user.writeEnvFile({ PROXY_PORT: String(port) });
    expect(await runHook(user, "UserPromptSubmit", { ANTHROPIC_BASE_URL: `http://127.0.0.1:${port}` })).toMatchObject({
      decision: "block",
    });
    expect((await user.cli("doctor")).stdout).toMatch(/FAIL +proxy .*failed challenge-response authentication/);
    expect(relayServer.getNonChallengeRequests()).toEqual([]);
  });

  test("fails verification when it replays the real proxy's response to a previous challenge", async () => {
    const user = await createHomeAfterSetup([]);
    await user.cli("stop");
    const recordingServer = await startForeignServer(user.port);
    await user.cli("status");
    await once(recordingServer.server.close(), "close");
    await user.cli("start");
    const recordedResponse = await sendGet(user.url, recordingServer.requestHeads[0].split(" ")[1]);
    expect(recordedResponse.json.proof).toMatch(/^\w{32}$/);
    await user.cli("stop");
    const replayServer = await startForeignServer(user.port, (_, response) => response.end(recordedResponse.text));
    expect([(await runHook(user))?.decision, replayServer.getNonChallengeRequests()]).toEqual(["block", []]);
  });

  test("fails verification when it reports an older version", async () => {
    const user = await createHomeAfterSetup([], { PROXY_AUTH_TOKEN: "dummy-token" });
    await user.cli("stop");
    const forgedStatus = JSON.stringify({ version: "0.10.3", providers: [] });
    const { getNonChallengeRequests } = await startForeignServer(user.port, (_, response) =>
      response.end(forgedStatus),
    );
    expect([(await runHook(user)).decision, getNonChallengeRequests()]).toEqual(["block", []]);
  });

  test("makes the hook start the proxy on another port, where the previous access key gets 401", async () => {
    const user = await createHomeWithDefaultPort(["glm"]);
    await user.cli("setup", "--yes");
    await user.cli("stop");
    const exposedKey = getAccessKey(user);
    const { getNonChallengeRequests } = await startForeignServer(readPortFromSettings(user));
    expect(await runHook(user, "SessionStart")).toBeUndefined();
    expect([await fetchResponseText(user, "glm-5.3"), getNonChallengeRequests()]).toEqual(["answer from glm", []]);
    expect(
      (
        await sendRequest(user.getBaseUrl().replace(getAccessKey(user), exposedKey), {
          body: buildRequestBody("glm-5.3"),
        })
      ).status,
    ).toBe(401);
  });
});

describe("profiles", () => {
  const createProfile = (user, name) => ({ env: { ...user.env, CLAUDE_CONFIG_DIR: join(user.home, name) } });

  test("two profiles share one proxy, and both base URLs are updated when its port changes", async () => {
    const user = await createHomeWithDefaultPort(["glm"]);
    const workProfile = createProfile(user, "work");
    await user.cli("setup", "--yes");
    const { pid } = await user.fetchStatus();
    await runCli(["setup", "--yes"], workProfile.env);
    expect([await runHook(workProfile), await runHook(user), (await user.fetchStatus()).pid]).toEqual([
      undefined,
      undefined,
      pid,
    ]);
    expect(await fetchResponseText(workProfile, "glm-5.3")).toBe("answer from glm");

    await user.cli("stop");
    await startForeignServer(user.port);
    for (const profile of [user, workProfile]) await runHook(profile, "SessionStart");
    expect(readSettingsEnv(workProfile)).toEqual(readSettingsEnv(user));
    expect(await fetchResponseText(workProfile, "glm-5.3")).toBe("answer from glm");
  });

  test("the grades and the log that version 1.0 stored in a profile remain readable", async () => {
    const user = await createUserHome(["glm"]);
    const workProfile = createProfile(user, "work");
    putFile(join(user.home, "work/cc-proxy/grades.json"), { models: { "glm-4.5": { grade: "Flagship" } } });
    putFile(join(user.home, "work/cc-proxy/cc-proxy.log"), "an old line\n");
    await runHook(workProfile);
    expect((await runCli(["logs"], workProfile.env)).stdout).toContain("an old line");
    expect((await sendGet(user.url, "/v1/models")).json.data.find(({ id }) => id === "glm-4.5").grade).toBe("Flagship");
  });
});

describe("the generated access key", () => {
  test("is required for messages and /_shutdown, but not for /v1/models, /_status or /_ping", async () => {
    const { url, fakes, cli } = await createHomeAfterSetup(["glm"]);
    const body = buildRequestBody("glm-5.3");
    const unauthorizedResponses = [
      sendRequest(url, { body }),
      sendRequest(`${url}/_key/invalid`, { body }),
      sendRequest(url, { path: "/_shutdown" }),
    ];
    for (const response of unauthorizedResponses)
      expect(await response).toMatchObject({ status: 401, text: expect.stringContaining("cc-proxy url") });
    expect(fakes.glm.requests.filter(({ json }) => json)).toEqual([]);
    for (const path of ["/v1/models", "/_status", "/_ping"]) expect((await sendGet(url, path)).status).toBe(200);
    expect((await sendRequest((await cli("url")).stdout.trim(), { body })).status).toBe(200);
  });

  test("is required for /v1/models/<id>, which queries the backend", async () => {
    const { url, getBaseUrl, fakes } = await createHomeAfterSetup(["claude"]);
    const path = "/v1/models/claude-opus-5";
    const countLookups = () => fakes.claude.requests.filter((request) => request.url === path).length;
    expect([(await sendGet(url, path)).status, countLookups()]).toEqual([401, 0]);
    await sendGet(getBaseUrl(), path);
    expect(countLookups()).toBe(1);
  });

  test("is still required after the secret file is deleted while the proxy runs", async () => {
    const user = await createHomeAfterSetup(["glm"]);
    rmSync(user.paths.secretFile);
    expect((await sendRequest(user.url, { body: buildRequestBody("glm-5.3") })).status).toBe(401);
    expect(await fetchResponseText(user, "glm-5.3")).toBe("answer from glm");
  });

  test("appears in no log, upstream request or command output, except that of `url`", async () => {
    const user = await createUserHome(["glm", "claude"], { PROXY_DEBUG: "1" });
    const outputs = [
      await user.cli("setup", "--yes"),
      await sendUserRequest(user, "glm-5.3"),
      await sendUserRequest(user, "opus"),
    ];
    // A client may join the base URL and its path incorrectly, so the key can appear anywhere in the path.
    const key = getAccessKey(user);
    for (const path of [`//_key/${key}/v1/messages`, `/v1/_key/${key}/_x`])
      await sendRequest(user.url, { path, body: buildRequestBody("glm-5.3") });
    await waitUntil(() => tryReadFile(user.paths.defaultLogFile)?.includes("/_x"));
    const commands = ["status", "status --json", "doctor", "logs", "models", "route glm-5.3", "bench speed glm-5.3"];
    for (const command of [...commands, "restart", "setup --dry-run", "uninstall --yes"])
      outputs.push(await runCli(command.split(" "), buildClientChildEnv(user)));
    const forwardedRequests = user.list.flatMap(({ requests }) =>
      requests.map(({ url, headers }) => ({ url, headers })),
    );
    expect(JSON.stringify([outputs, forwardedRequests])).not.toContain(key);
    expect(findFilesContaining(user.home, key)).toEqual([]);
  });

  test("is written, like every other secret, only to files with mode 0600", async () => {
    requireFeature("file modes");
    const user = await createUserHome(["glm"]);
    const { envFile, settingsFile, secretFile, receiptFile } = user.paths;
    putFile(settingsFile, { env: { DEEPSEEK_API_KEY: "dummy-moved" } });
    for (const file of [envFile, settingsFile]) chmodSync(file, 0o644);
    await user.cli("setup", "--yes");
    for (const file of [envFile, settingsFile, secretFile, receiptFile])
      expect(statSync(file).mode & 0o777, file).toBe(0o600);
  });

  test("is restored by setup, as the rejection suggests, after its directory is deleted", async () => {
    const user = await createHomeAfterSetup(["glm"]);
    rmSync(user.paths.userDir, { recursive: true });
    await runHook(user);
    expect(await fetchResponseText(user, "glm-5.3")).toMatch(/answer from glm|run `cc-proxy setup`/);
    await user.cli("setup", "--yes");
    expect(await fetchResponseText(user, "glm-5.3")).toBe("answer from glm");
  });

  test("is restored by the hook after the user removes it from the base URL", async () => {
    const user = await createHomeAfterSetup(["glm"]);
    editSettings(user, ({ env }) => Object.assign(env, { ANTHROPIC_BASE_URL: user.url }));
    await runHook(user);
    expect(await fetchResponseText(user, "glm-5.3")).toBe("answer from glm");
  });
});
