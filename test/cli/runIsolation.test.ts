import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { writeClaudeStub } from "../support/claudeStub.ts";
import { createUserHome, putFile } from "../support/harness.ts";
import { getBundlePath, runCli } from "../support/processes.ts";

const STORED_KEY = "dummy-secret-stored-key";

/** Creates a user whose `claude` prints its arguments, and its environment with the settings applied. */
async function createStubUser() {
  const user = await createUserHome([], { MOONSHOT_API_KEY: STORED_KEY });
  writeClaudeStub(
    user.home,
    `const [, overlayPath, ...args] = process.argv.slice(2);
    console.log(JSON.stringify({ args, env: { ...process.env, ...require(overlayPath).env } }));`,
  );
  return { ...user, env: { ...user.env, PATH: user.home } };
}

test.each([
  ["the background proxy", {}],
  [
    "a per-run proxy",
    {
      GLM_API_KEY: "dummy-secret-1",
      PROXY_BACKEND_DEEPSEEK_API_KEY: "dummy-secret-2",
      proxy_backend_box_key: "dummy-secret-3",
      PROXY_BACKEND_OLLAMA_KEY: "ollama",
    },
  ],
])("run with %s passes no backend's key and no member's token to claude", async (_, keys) => {
  const { env } = await createStubUser();
  const { stdout } = await runCli(["run", "-p", "hi"], {
    ...env,
    ...keys,
    PROXY_AUTH_TOKEN_ANA: "dummy-secret-4",
    PROXY_AUTH_TOKEN_OLD: "dummy-secret-5",
    OTHER_TOOL_KEY: STORED_KEY,
    SERVICE_NAME: "ollama",
    GITHUB_TOKEN: "dummy-unrelated-token",
  });
  expect(stdout).not.toContain("dummy-secret");
  expect(JSON.parse(stdout).env).toMatchObject({ SERVICE_NAME: "ollama", GITHUB_TOKEN: "dummy-unrelated-token" });
});

test("run --only accepts a list separated by spaces, commas or repeated flags, and passes the prompt", async () => {
  const { env } = await createStubUser();
  for (const [flags, args] of [
    ["--only claude deepseek", ["-p", "hi"]],
    ["--only=claude, deepseek --replace", ["Fix the bug", "-p"]],
    ["--only claude --only deepseek --", ["glm"]],
    ["--only claude,deepseek", ["/review"]],
  ] as const) {
    const output = JSON.parse((await runCli(["run", ...flags.split(" "), ...args], env)).stdout);
    expect([output.args, output.env.ANTHROPIC_CUSTOM_HEADERS]).toEqual([
      args,
      expect.stringContaining("x-proxy-only: claude,deepseek@"),
    ]);
  }
});

test("run --only exits 1 without starting claude if the list is invalid or missing", async () => {
  const { env } = await createStubUser();
  for (const [names, expectedError] of [
    [["claude", "deepsek"], /Unknown backend "deepsek".*Put `--`/],
    [["claude", "and deepseek"], /Unknown backend "and"/],
    [[], /--only/],
  ] as const) {
    expect(await runCli(["run", "--only", ...names, "-p", "hi"], env)).toMatchObject({
      code: 1,
      stdout: expect.not.stringContaining('"args"'),
      stderr: expect.stringMatching(expectedError),
    });
  }
});

test("run exits 1 if the hook blocks a prompt because of a foreign listener, and removes its files", async () => {
  const { env, home, paths } = await createStubUser();
  const hookScript = `${home}/runHook.cjs`;
  putFile(
    hookScript,
    `const server = require("node:http").createServer((_, response) => response.end("{}"));
    server.listen(0, "127.0.0.1", () => {
      const env = { ...process.env, ANTHROPIC_BASE_URL: "http://127.0.0.1:" + server.address().port + "/_key/a" };
      require("node:child_process")
        .execFile(process.execPath, [${JSON.stringify(getBundlePath("hook"))}], { env }, () => process.exit(0))
        .stdin.end('{"hook_event_name":"UserPromptSubmit","session_id":"a"}');
    });`,
  );
  writeClaudeStub(home, `require(${JSON.stringify(hookScript)})`);
  expect(await runCli(["run", "-p", "hi"], env)).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/not sent.*could not be authenticated/),
  });
  expect(readdirSync(paths.stateDir).filter((name) => name.startsWith("run-"))).toEqual([]);
});
