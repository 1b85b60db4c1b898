import { readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../../scripts/lib/root.ts";
import { VERSION } from "../../src/domain/version.ts";
import { createUserHome, putFile, readJson } from "../support/harness.ts";
import { spawnProcess } from "../support/processes.ts";
import { NPM_OFFLINE, publishRepository } from "../support/repository.ts";

async function createClone() {
  const user = await createUserHome(["glm"]);
  const cloneDirectory = publishRepository(join(user.home, "a clone"));
  const env = { ...user.env, ...NPM_OFFLINE };
  const tryCommand = (command, ...args) => spawnProcess(command, args, env, { cwd: cloneDirectory }).finished;
  const runCommand = async (command, ...args) => {
    const { code, stdout, stderr } = await tryCommand(command, ...args);
    expect(code, stdout + stderr).toBe(0);
    return stdout.trim();
  };
  symlinkSync(join(ROOT, "node_modules"), join(cloneDirectory, "node_modules"));
  putFile(join(cloneDirectory, ".git/info/exclude"), "node_modules\n");
  await runCommand("git", "config", "user.name", "test");
  await runCommand("git", "config", "user.email", "test@example.test");
  // Tag the clone's current commit as the previous release.
  await runCommand("git", "tag", `v${VERSION}`);
  const acknowledgeDifferences = (...differences) =>
    putFile(join(cloneDirectory, "scripts/acknowledged.json"), { lastRelease: VERSION, differences });
  return { cloneDirectory, tryCommand, runCommand, acknowledgeDifferences };
}

test("`npm version` updates every manifest and bundle, and the release check rejects an incomplete release", async () => {
  const { cloneDirectory, tryCommand, runCommand, acknowledgeDifferences } = await createClone();
  const rejectedRelease = await tryCommand("npm", "version", "99.0.0");
  expect(rejectedRelease).toMatchObject({
    code: 1,
    stderr: expect.stringContaining('must start with a section "## 99.0.0"'),
  });
  expect(await runCommand("git", "tag", "-l", "v99*")).toBe("");
  await runCommand("git", "checkout", ".");

  putFile(join(cloneDirectory, "CHANGELOG.md"), `# Changelog\n\n## 99.0.0\n\n- New.\n\n## ${VERSION}\n\n- Old.\n`);
  acknowledgeDifferences();
  await runCommand("git", "commit", "-am", "Describe the release");
  expect(await runCommand("npm", "version", "99.0.0")).toMatch(/^- New\.$/m);
  expect([await runCommand("git", "tag", "-l", "v99*"), await runCommand("git", "status", "--short")]).toEqual([
    "v99.0.0",
    "",
  ]);
  expect(await runCommand("node", "plugin/dist/cc-proxy.mjs", "--version")).toContain("99.0.0");
  expect(readJson(join(cloneDirectory, "plugin/.claude-plugin/plugin.json")).version).toBe("99.0.0");
  expect(readJson(join(cloneDirectory, ".claude-plugin/marketplace.json")).plugins[0].version).toBe("99.0.0");

  const checkRelease = (tag) => tryCommand("npm", "run", "--silent", "release:check", "--", tag);
  expect(await checkRelease("v98.0.0")).toMatchObject({ code: 1, stderr: expect.stringContaining("says 99.0.0") });
  putFile(join(cloneDirectory, ".env.example"), `${readFileSync(join(cloneDirectory, ".env.example"))}#`);
  expect(await checkRelease("v99.0.0")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(".env.example is out"),
  });
  putFile(join(cloneDirectory, "scripts/acknowledged.json"), { lastRelease: "1.0.0", differences: [] });
  expect(await checkRelease("v99.0.0")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining(`release is ${VERSION}`),
  });
});

test("`release:compare` fails on a changed field, exit code or route, and on an obsolete acknowledgement", async () => {
  const { cloneDirectory, tryCommand, acknowledgeDifferences } = await createClone();
  const replaceInFile = (name: string, oldText: string, newText: string) =>
    putFile(join(cloneDirectory, name), readFileSync(join(cloneDirectory, name), "utf8").replace(oldText, newText));
  replaceInFile("src/http/endpoints.ts", "pid: process.pid,", 'pid: process.pid, addedField: "value", age: 1,');
  replaceInFile("src/domain/routing/route.ts", '"claude-haiku-"', '"opus"');
  replaceInFile("src/cli/commands/usage.ts", "Effect.fail(new CommandError({ reason }))", "Effect.succeed(0)");
  acknowledgeDifferences({ reason: "New.", lines: ["*.age: absent -> 1", "*.gone: absent -> 1"] });

  const { code, stderr } = await tryCommand("npm", "run", "--silent", "release:compare");
  expect([code, stderr.includes(".age")]).toEqual([1, false]);
  expect(stderr.split("\n")).toEqual(
    expect.arrayContaining([
      'Not acknowledged: set up: GET /_status.json.addedField: absent -> "value"',
      "Not acknowledged: set up: `usage --since never`.exit: 1 -> 0",
      'Not acknowledged: local default: route of opus: "lmstudio opus" -> "claude opus"',
      "No longer applies: *.gone: absent -> 1",
    ]),
  );
});
