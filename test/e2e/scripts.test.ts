// Each snippet is read from docs/AUTOMATION.md, and run verbatim by the real client or the real SDK.
import { chmodSync, globSync, mkdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { tryReadFile } from "../../src/host/fs.ts";
import { readDocSnippet } from "../support/docSnippets.ts";
import { createTempHome, createUserHome, putFile, startFakes } from "../support/harness.ts";
import { getBundlePath, spawnProcess } from "../support/processes.ts";
import { buildBackendEnv, buildSandboxEnv, type Env } from "../support/sandbox.ts";
import { CLAUDE_PATH, ensureProjectDirectory, LOGGED_OUT_ENV } from "./claude.ts";

const EXPECTED_RESULT = { code: 0, stdout: "answer from deepseek\n" };

/** Returns `env` with cc-proxy and Claude Code on PATH, and no login. */
function withProgramsInstalled(env: Env): Env {
  const bin = createTempHome();
  putFile(join(bin, "cc-proxy"), `#!/bin/sh\nexec node "${getBundlePath("cc-proxy")}" "$@"\n`);
  chmodSync(join(bin, "cc-proxy"), 0o755);
  return { ...env, ...LOGGED_OUT_ENV, PATH: [bin, dirname(CLAUDE_PATH), env.PATH].join(":") };
}

/** Starts `command` in the project, without a terminal. It replaces the shell, so that signals reach it. */
function startCommand(command: string, env: Env) {
  const running = spawnProcess("sh", ["-c", `exec ${command}`], env, { cwd: ensureProjectDirectory(env) });
  onTestFinished(() => void running.child.kill());
  return running;
}
const runCommand = (command: string, env: Env) => startCommand(command, env).finished;

const listProcesses = (home: string) =>
  globSync("/proc/[0-9]*/environ").filter((file) => tryReadFile(file)?.includes(`HOME=${home}\0`));

const findFilesWithText = (text: string, home: string) =>
  globSync(["**", ".*", ".*/**"], { cwd: home }).filter(
    (file) => statSync(join(home, file)).isFile() && readFileSync(join(home, file)).includes(text),
  );

/** Creates a CI job's environment, with its own fake DeepSeek. */
async function createJob(home = createTempHome()) {
  const { list, fakes } = await startFakes(["deepseek"]);
  const env = withProgramsInstalled(buildSandboxEnv(home, buildBackendEnv(list)));
  putFile(join(ensureProjectDirectory(env), "notes.txt"), "the kite is green");
  fakes.deepseek.behaviour.toolCall = {
    name: "Read",
    input: { file_path: join(ensureProjectDirectory(env), "notes.txt") },
  };
  return { home, env, fake: fakes.deepseek };
}

async function createUserAfterSetup(envFileValues: Env = {}) {
  const user = await createUserHome(["deepseek", "glm", "claude"], envFileValues);
  const env = withProgramsInstalled(user.env);
  expect(await runCommand("cc-proxy setup --yes", env)).toMatchObject({ code: 0 });
  return {
    ...user,
    env,
    getMessageRequests: () => user.list.flatMap(({ requests }) => requests.filter(({ json }) => json?.messages)),
  };
}

test("two concurrent CI jobs in a new home complete a tool loop, and leave no process and no key on disk", async () => {
  const home = createTempHome();
  const jobs = [await createJob(home), await createJob(home)];
  expect(await Promise.all(jobs.map(({ env }) => runCommand(readDocSnippet("Run a CI job"), env)))).toMatchObject([
    EXPECTED_RESULT,
    EXPECTED_RESULT,
  ]);
  for (const { fake } of jobs) expect(fake.requests.at(-1).body.toString()).toContain("the kite is green");
  expect([listProcesses(home), findFilesWithText(jobs[0].fake.key, home)]).toEqual([[], []]);
  expect(findFilesWithText("deepseek-v4-pro", home)).toContain(".claude/cc-proxy/cc-proxy.log");
});

test.each(["SIGTERM", "SIGINT"] as const)(
  "%s during a request terminates every process of a CI job",
  async (signal) => {
    const { home, env, fake } = await createJob();
    const requestReceived = Promise.withResolvers<void>();
    fake.intercept = ({ json }) => Boolean(json?.messages) && (requestReceived.resolve() ?? true);
    const { child, finished } = startCommand(readDocSnippet("Run a CI job"), env);
    await requestReceived.promise;
    expect(listProcesses(home)).not.toEqual([]);
    child.kill(signal);
    expect([(await finished).code, listProcesses(home)]).toEqual([143, []]);
  },
);

test("a CI job without its key exits 1 and leaves no process", async () => {
  const home = createTempHome();
  const clean = Object.entries(buildSandboxEnv(home)).filter(([name]) => !name.startsWith("PROXY_"));
  const { code } = await runCommand(
    readDocSnippet("Run a CI job"),
    withProgramsInstalled({ ...Object.fromEntries(clean), DEEPSEEK_API_KEY: "" }),
  );
  expect([code, listProcesses(home)]).toEqual([1, []]);
});

test.each([
  ["DEEPSEEK_API_KEY", {}],
  ["PROXY_BACKEND_DEEPSEEK_KEY", { PROXY_AUTH_TOKEN: "dummy-token" }],
])(
  "a CI job's %s overrides the stored key, and leaves the user's proxy and files unchanged",
  async (variable, envFileValues) => {
    const { env, fakes, paths, fetchStatus } = await createUserAfterSetup({
      DEEPSEEK_API_KEY: "dummy-stored",
      ...envFileValues,
    });
    const readState = async () => [
      (await fetchStatus()).pid,
      ...[paths.settingsFile, paths.envFile, paths.addressFile].map(tryReadFile),
    ];
    const before = await readState();
    const jobEnv = { ...env, [variable]: fakes.deepseek.key };
    expect(await runCommand(readDocSnippet("Run a CI job"), jobEnv)).toMatchObject({
      ...EXPECTED_RESULT,
      stderr: expect.stringContaining(variable),
    });
    expect(await runCommand("cc-proxy run -p Hi --settings {}", jobEnv)).toMatchObject({
      code: 1,
      stderr: expect.stringContaining("--settings would replace"),
    });
    expect(await readState()).toEqual(before);
  },
);

test.each(["[]", '["project"]'])("the allowlist applies to the Agent SDK with settingSources: %s", async (sources) => {
  const { env, getMessageRequests } = await createUserAfterSetup();
  const project = ensureProjectDirectory(env);
  symlinkSync(join(import.meta.dirname, "node_modules"), join(project, "node_modules"));
  putFile(join(project, "agent.mjs"), readDocSnippet("The Agent SDK").replace("[]", sources));
  await runCommand("cc-proxy stop", env);
  await runCommand("cc-proxy only glm", env);
  expect([(await runCommand("node agent.mjs", env)).stdout, getMessageRequests()]).toEqual([
    expect.stringContaining("only glm"),
    [],
  ]);
  await runCommand("cc-proxy only deepseek", env);
  expect(await runCommand("node agent.mjs", env)).toMatchObject(EXPECTED_RESULT);
});

test("the Agent SDK in a CI job leaves no process running", async () => {
  const { home, env } = await createJob();
  symlinkSync(join(import.meta.dirname, "node_modules"), join(ensureProjectDirectory(env), "node_modules"));
  putFile(join(ensureProjectDirectory(env), "agent.mjs"), readDocSnippet("The Agent SDK"));
  expect([await runCommand("node agent.mjs", env), listProcesses(home)]).toMatchObject([EXPECTED_RESULT, []]);
});

test("`claude --bare` fails while the proxy is stopped, doctor explains it, and the manual's command succeeds", async () => {
  const { env, getMessageRequests } = await createUserAfterSetup();
  await runCommand("cc-proxy stop", env);
  const bare = await runCommand("claude --bare -p Hi", { ...env, CLAUDE_CODE_MAX_RETRIES: "0" });
  expect([bare.code, getMessageRequests()]).toEqual([1, []]);
  expect((await runCommand("cc-proxy doctor", env)).stdout).toMatch(/hook .*--bare.*cc-proxy run/);
  await runCommand("cc-proxy stop", env);
  expect(await runCommand(readDocSnippet("Run without hooks"), env)).toMatchObject(EXPECTED_RESULT);
});

test.each(["the same", "another"])(
  "a container with the mounted profile and HOME at %s path gets an error, and the manual's command succeeds",
  async (homeLocation) => {
    const { env, home, fakes, paths, fetchStatus } = await createUserAfterSetup();
    const readState = async () => [
      (await fetchStatus()).pid,
      ...[paths.settingsFile, paths.addressFile].map(tryReadFile),
    ];
    const before = await readState();
    const sharedDirectory = createTempHome();
    const containerHome = homeLocation === "another" ? createTempHome() : home;
    mkdirSync(join(sharedDirectory, "profile"));
    // A socket in the shared directory is the container's only connection, and it leads to the fake provider.
    const { port } = new URL(fakes.deepseek.baseUrl);
    const socketBridge = spawnProcess("socat", ["UNIX-LISTEN:out,fork", `TCP:127.0.0.1:${port}`], env, {
      cwd: sharedDirectory,
    });
    onTestFinished(() => void socketBridge.child.kill());
    putFile(
      join(sharedDirectory, "enter"),
      `set -e; cd "${sharedDirectory}"; ip link set lo up
    socat TCP-LISTEN:${port},bind=127.0.0.1,fork UNIX:out &
    mount --bind "${paths.claudeDir}" profile; mount -t tmpfs none "${home}"
    export HOME="${containerHome}"; mount -t tmpfs none "$HOME"; mkdir "$HOME/.claude"; mount --bind profile "$HOME/.claude"
    cd "$HOME"; eval "$COMMAND"`,
    );
    const runInContainer = (COMMAND: string, keys: Env = {}) =>
      runCommand(`unshare -rnmp --kill-child --mount-proc sh "${sharedDirectory}/enter"`, { ...env, ...keys, COMMAND });

    const plainRun = await runInContainer("claude -p Hi", { CLAUDE_CODE_MAX_RETRIES: "0" });
    // With HOME at another path, the hook's files are not found, so the hook cannot report the cause.
    expect(plainRun.stdout).toMatch(homeLocation === "another" ? /ECONNREFUSED/ : /not sent.*is a mounted directory/);
    expect(await runInContainer("cc-proxy doctor")).toMatchObject({
      code: 1,
      stderr: expect.stringMatching(/is a mounted directory.*has no listener.*cc-proxy run/),
    });
    expect(await runInContainer(readDocSnippet("Run in a container"), buildBackendEnv([fakes.deepseek]))).toMatchObject(
      EXPECTED_RESULT,
    );
    expect(await readState()).toEqual(before);
  },
);
