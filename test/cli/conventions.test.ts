import { join } from "node:path";
import { expect, test } from "vitest";
import { createUserHome, putFile, readJson } from "../support/harness.ts";
import { getBundlePath, runNode } from "../support/processes.ts";
import { createHomeAfterSetup } from "../support/user.ts";

test.each([
  ["stauts", 'Unknown command "stauts". Did you mean "status"?', "cc-proxy"],
  ["doc", 'Unknown command "doc". Did you mean "doctor"?', "cc-proxy"],
  ["ensur", 'Unknown command "ensur".', "cc-proxy"],
  ["help bench sped", 'Unknown command "sped". Did you mean "speed"?', "cc-proxy bench"],
  ["models --jsno", 'Unknown flag "--jsno". Did you mean "--json"?', "cc-proxy models"],
  ["stop -\x1b", 'Unknown flag "-\\u001b".', "cc-proxy stop"],
  ["route", "Missing required argument: model.", "cc-proxy route"],
  ["usage --by modle", expect.stringMatching(/--by: "modle".* Did you mean "model"\?$/), "cc-proxy usage"],
])("the usage error in %j is three lines on stderr", async (commandLine, expectedMessage, commandPath) => {
  const { code, stdout, stderr } = await (await createUserHome([])).cli(...commandLine.split(" "));
  expect([code, stdout]).toEqual([1, ""]);
  expect(stderr.replace(/^cc-proxy: /, "").split("\n")).toEqual([
    expectedMessage,
    expect.stringContaining(`Usage: ${commandPath} `),
    `Run \`${commandPath} --help\` for details.`,
    "",
  ]);
});

test("help <command> prints the same text as --help", async () => {
  const { cli } = await createUserHome([]);
  for (const names of [[], ["run"], ["bench", "speed"]])
    expect(await cli("help", ...names)).toEqual({
      code: 0,
      stderr: "",
      stdout: (await cli(...names, "--help")).stdout,
    });
});

test("the help of every listed command has an example of that command", async () => {
  const { cli } = await createUserHome([]);
  const commandPaths: string[][] = [[]];
  const commandsWithoutExample: string[] = [];
  for (const names of commandPaths) {
    const { stdout } = await cli("help", ...names);
    const commandLine = ["cc-proxy", ...names].join(" ");
    if (!stdout.split("\nEXAMPLES\n")[1]?.includes(commandLine)) commandsWithoutExample.push(commandLine);
    const subcommandSection = stdout.match(/^SUBCOMMANDS\n((?: {2}.*\n)+)/m)?.[1] ?? "";
    for (const [, name] of subcommandSection.matchAll(/^ {2}([\w-]+)/gm)) commandPaths.push([...names, name]);
  }
  expect(commandPaths).toEqual(expect.arrayContaining([["setup"], ["help"], ["bench", "speed"]]));
  expect(commandsWithoutExample).toEqual([]);
}, 120_000);

test("-y confirms setup and uninstall without a terminal", async () => {
  const { cli, paths } = await createUserHome(["glm"]);
  expect((await cli("setup", "-y")).code).toBe(0);
  expect(readJson(paths.settingsFile).env).toHaveProperty("ANTHROPIC_BASE_URL");
  expect(await cli("uninstall", "-y")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("Setup was reverted"),
  });
});

test("doctor --json lists each check, and exits with 1 if one fails", async () => {
  const { code, stdout } = await (await createUserHome(["glm"])).cli("doctor", "--json");
  const { ok, checks } = JSON.parse(stdout);
  expect([code, ok]).toEqual([1, false]);
  expect(checks).toContainEqual({ name: "config", ok: true, text: "all values are valid" });
  expect(checks).toContainEqual({ name: "base URL", ok: false, text: expect.stringContaining("ANTHROPIC_BASE_URL") });
});

test("route --json and only --json print one JSON document", async () => {
  const { cli, fakes, home } = await createHomeAfterSetup(["glm", "deepseek"]);
  const runJson = async (...args: string[]) => JSON.parse((await cli(...args, "--json")).stdout);
  expect(await runJson("only")).toEqual({ allowed: null, from: [], warnings: [] });
  expect(await runJson("only", "glm")).toEqual({
    allowed: ["glm"],
    from: [{ source: join(home, ".cc-proxy-only"), backends: ["glm"] }],
    warnings: [expect.stringContaining("The default model is unavailable")],
  });
  expect(await runJson("route", "glm:glm-5.3")).toEqual({
    requestedModel: "glm:glm-5.3",
    routes: [
      {
        model: "glm:glm-5.3",
        backend: "glm",
        url: fakes.glm.baseUrl,
        upstreamModel: "glm-5.3",
        reason: expect.any(String),
      },
    ],
    allowed: ["glm"],
    warnings: [],
  });
  expect(await cli("route", "deepseek-v4-pro", "--json")).toMatchObject({
    code: 1,
    stdout: "",
    stderr: expect.stringContaining("allowlist"),
  });
});

test("route --json reports the direct destination if Claude Code bypasses the proxy", async () => {
  const { stdout } = await (await createUserHome(["glm"])).cli("route", "glm-5.3", "--json");
  expect(JSON.parse(stdout).routes).toMatchObject([{ backend: "glm", directDestination: expect.any(String) }]);
});

test("a list accepts commas, spaces and a repeated flag", async () => {
  const { cli, home } = await createHomeAfterSetup(["glm", "deepseek", "lmstudio"]);
  const [first, second] = ["glm-5.3", "deepseek-v4-pro"];
  for (const [args, expectedIds] of [
    [
      ["--when-spent", first, second],
      [first, second],
    ],
    [
      ["--when-spent", second, "--when-spent", first],
      [second, first],
    ],
    [
      [`--when-spent=${first},`, second],
      [first, second],
    ],
  ]) {
    const { roles } = JSON.parse((await cli("roles", ...args, "-y", "--json")).stdout);
    expect(roles["when-spent"].map(({ id }) => id.replace("[1m]", ""))).toEqual(expectedIds);
  }
  expect((await cli("roles", "--plan", first, "--plan", second, "-y")).code).toBe(1);
  expect((await cli("bench", "speed", `${first},${second}`)).stdout).toContain(`[2/2] ${second}`);

  putFile(join(home, ".cc-proxy-only"), "claude");
  expect((await cli("only", "not glm")).stderr).toContain('Unknown backend "not"');
  const { stdout } = await cli("only", "claude glm,", "LM Studio", "--json");
  expect(JSON.parse(stdout).allowed).toEqual(["claude", "glm", "lmstudio"]);
});

test.each([
  ["doctor", "stdout", "\x1b[31mFAIL"],
  ["models", "stdout", "\x1b[1mMODEL"],
  ["stauts", "stderr", "\x1b[31mcc-proxy:"],
])("%s uses colour only if %s is a terminal and NO_COLOR is unset", async (command, streamName, expectedText) => {
  const { cli, env } = await createUserHome([]);
  const preload = `data:text/javascript,import tty from "node:tty";Object.assign(process.${streamName},{isTTY:true,getColorDepth:tty.WriteStream.prototype.getColorDepth})`;
  const runOnTerminal = (extraEnv = {}) =>
    runNode(["--import", preload, getBundlePath("cc-proxy"), command], { ...env, TERM: "xterm", ...extraEnv });
  expect((await runOnTerminal())[streamName]).toContain(expectedText);
  for (const { stdout, stderr } of [await runOnTerminal({ NO_COLOR: "1" }), await cli(command)])
    expect(stdout + stderr).not.toContain("\x1b");
});
