// npm run record:homes [-- version]: sets up a home with each previous release, or only with `version`, and the real
// client, on fakes, and saves it as a fixture.
import { globSync, mkdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import { tryReadFile } from "../src/host/fs.ts";
import { resolvePaths } from "../src/host/paths.ts";
import { CLAUDE_PATH, CLIENT_ENV, ensureProjectDirectory, runPluginCommand } from "../test/e2e/claude.ts";
import { startFake } from "../test/support/fakes/index.ts";
import { putFile, stubResponse } from "../test/support/harness.ts";
import {
  buildPlaceholders,
  EXPECTED_DIRECTORY,
  formatCopyMarker,
  getFixturePath,
  HOME_PROVIDER_IDS,
  HOME_VARIANTS,
  type HomeVariant,
  hasRolesAndAllowlists,
  listProfiles,
  RESTRICTED_SESSION,
  serializeFixture,
} from "../test/support/homeFixture.ts";
import { spawnProcess, waitUntil } from "../test/support/processes.ts";
import { commitAll, installWithNpm, registerMarketplaceUrl } from "../test/support/repository.ts";
import {
  buildBackendEnv,
  buildSandboxEnv,
  type Env,
  findFreePort,
  serializeEnvFile,
  UNREACHABLE_BACKENDS,
  UNREACHABLE_URL,
} from "../test/support/sandbox.ts";
import { readReleasedFiles, unpackRelease } from "./lib/releases.ts";
import { createScriptHome } from "./lib/tempHome.ts";

const USER_SETTINGS = `{
    "theme": "dark",
    "env": { "MINE": "1" },
    "hooks": { "SessionStart": [{ "hooks": [{ "type": "command", "command": "true" }] }] }
}
`;
const ROLE_FLAGS = "--yes --plan claude --build glm-5.3 --subagents glm-5.2 --agents glm-5.4 --when-spent glm-5.3";
// Of Claude Code's files, only those that list its plugins are recorded.
const RECORDED_GLOBS = [
  ".env",
  `${RESTRICTED_SESSION.directory}/.cc-proxy-only`,
  `${EXPECTED_DIRECTORY}/{*,.claude*/*}`,
  ".claude*/{settings.json,cc-proxy/**,cc-proxy/bin/.claude-plugin/*,plugins/*.json}",
  ".claude*/plugins/cache/*/*/*/{**,.claude-plugin/*}",
];

/** Runs `program` in `env.PWD`, or in the default project directory if that is unset. */
async function runProgram(env: Env, program: string, ...args: string[]): Promise<string> {
  const cwd = env.PWD ?? ensureProjectDirectory(env);
  const { code, stdout, stderr } = await spawnProcess(program, args, env, { cwd }).finished;
  if (code !== 0) throw new Error(`${program} ${args.join(" ")} failed:\n${stdout}${stderr}`);
  return stdout;
}

async function recordHome(variant: HomeVariant) {
  const [home, port] = [createScriptHome(), await findFreePort()];
  const fakes = await Promise.all(HOME_PROVIDER_IDS.map((providerId) => startFake(providerId)));
  const scores = await startFake("lmstudio");
  const prices = await startFake("openrouter");
  stubResponse(scores, 200, { models: [{ model: "GLM-5.3", overallScore: 61.5 }] });
  const envFileValues = { ...UNREACHABLE_BACKENDS, PROXY_PORT: String(port), ...buildBackendEnv(fakes) };
  const gradesEnv = { PROXY_SCORES_URL: scores.origin, PROXY_BACKEND_OPENROUTER_URL: prices.baseUrl };
  const unset = Object.fromEntries(Object.keys(envFileValues).map((name) => [name, undefined]));
  const shell = buildSandboxEnv(home, { ...unset, ...CLIENT_ENV, CLAUDE_CODE_MAX_RETRIES: "0" });
  const { envFile, secretFile } = resolvePaths(shell);
  putFile(envFile, serializeEnvFile({ ...envFileValues, ...gradesEnv }));

  const repository = commitAll(unpackRelease(variant.version, join(home, "a clone")));
  if (variant.install === "npm") await installWithNpm(shell, `git+${pathToFileURL(repository)}`);
  const bundle = join(home, variant.install === "npm" ? "a prefix/bin/cc-proxy" : "a clone/plugin/dist/cc-proxy.mjs");
  const runReleasedCli = (env: Env, ...args: string[]) => runProgram(env, process.execPath, bundle, ...args);

  try {
    for (const { directory, variables } of listProfiles(variant, home)) {
      const env = { ...shell, ...variables };
      const { settingsFile } = resolvePaths(env);
      const runClient = (...args: string[]) => runProgram(env, CLAUDE_PATH, ...args);
      const writeExpected = (name: string, text: string | Buffer) =>
        putFile(join(home, EXPECTED_DIRECTORY, directory, name), text);
      putFile(settingsFile, USER_SETTINGS);
      if (variant.install === "plugin") {
        await runPluginCommand(env, "marketplace", "add", registerMarketplaceUrl(home, repository));
        await runPluginCommand(env, "install", "cc-proxy@cc-proxy");
      }
      writeExpected("settings.json", readFileSync(settingsFile));
      // The second profile has no statusline.
      const flags = directory === ".claude" ? ["--statusline"] : [];
      if (variant.install === "npm") await runReleasedCli(env, "setup", "--yes", ...flags);
      else await runClient("-p", ["/cc-proxy:setup", ...flags].join(" "));
      // 1.0 logs to the directory of the profile that started the proxy.
      await runReleasedCli(env, "restart");
      await runClient("-p", "Go on.", "--model", "glm-5.3");
      await runReleasedCli(env, "bench", "speed", "glm-5.3");
      await runReleasedCli(env, "bench", "grades");
      writeExpected("timings.txt", await runReleasedCli(env, "bench", "speed", "--report"));
      if (!hasRolesAndAllowlists(variant)) continue;
      await runReleasedCli(env, "roles", ...ROLE_FLAGS.split(" "));
      const { roles } = JSON.parse(await runReleasedCli(env, "roles", "--json"));
      // `goesTo` is prose that contains a fake's port.
      const omitDescription = (key: string, value: unknown) => (key === "goesTo" ? undefined : value);
      writeExpected("roles.json", JSON.stringify({ roles }, omitDescription));
    }
    if (hasRolesAndAllowlists(variant)) {
      const env = { ...shell, PWD: join(home, RESTRICTED_SESSION.directory) };
      mkdirSync(env.PWD);
      await runReleasedCli(env, "only", "glm");
      await runProgram(env, CLAUDE_PATH, "-p", "Go on.", "--model", "glm-5.3", "--session-id", RESTRICTED_SESSION.id);
    }
  } finally {
    await runReleasedCli(shell, "stop");
  }
  await waitUntil(() =>
    fetch(`http://127.0.0.1:${port}/_ping`).then(
      () => false,
      () => true,
    ),
  );
  if (variant.version !== "1.0.0")
    putFile(join(home, EXPECTED_DIRECTORY, "usage.json"), await runReleasedCli(shell, "usage", "--json"));
  await Promise.all([...fakes, scores, prices].map((fake) => fake.close()));

  const shipped = new Map(
    readReleasedFiles(variant.version)
      .entries()
      .map(([name, text]) => [text, formatCopyMarker(name)]),
  );
  const placeholders = Object.entries(buildPlaceholders(home, port, fakes, tryReadFile(secretFile)));
  const insertPlaceholders = (text: string) =>
    placeholders
      .reduce((result, [name, value]) => result.replaceAll(value, `{{${name}}}`), text)
      .replaceAll(scores.origin, UNREACHABLE_URL)
      .replaceAll(prices.origin, UNREACHABLE_URL);
  const files = globSync(RECORDED_GLOBS, { cwd: home })
    .filter((name) => statSync(join(home, name)).isFile())
    .sort()
    .map((name) => {
      const text = readFileSync(join(home, name), "utf8");
      return [name, shipped.get(text) ?? insertPlaceholders(text)] as const;
    });
  mkdirSync(dirname(getFixturePath(variant)), { recursive: true });
  writeFileSync(getFixturePath(variant), serializeFixture(files));
  console.log(`Wrote ${getFixturePath(variant)}`);
}

const [requestedVersion] = process.argv.slice(2);
for (const variant of HOME_VARIANTS)
  if (!requestedVersion || variant.version === requestedVersion) await recordHome(variant);
