import { rmSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import { createCapableBehaviour } from "../support/fakes/capableModel.ts";
import { exhaustClaudeQuota } from "../support/fakes/providers/claude.ts";
import { createUserHome, putFile } from "../support/harness.ts";
import { runNode, spawnProcess } from "../support/processes.ts";
import { installWithNpm, NPM_OFFLINE, publishRepository, registerMarketplaceUrl } from "../support/repository.ts";
import { ensureProjectDirectory, runClaude, runPluginCommand, runPrompt } from "./claude.ts";

async function packTarball({ env }, clone: string) {
  const { stdout } = await spawnProcess("npm", ["pack", "--silent"], { ...env, ...NPM_OFFLINE }, { cwd: clone })
    .finished;
  return join(clone, stdout.trim());
}

const createNpmInstaller = (resolveSource) => async (user, clone: string) => {
  const source = await resolveSource(user, clone);
  const cli = await installWithNpm(user.env, source);
  // npm installs a directory as a symlink, so the clone must stay.
  if (source !== clone) rmSync(clone, { recursive: true });
  return { setupResult: await cli("setup", "--yes"), cli };
};

async function installAsPlugin({ env, home, fakes, paths }, clone: string) {
  await runPluginCommand(env, "marketplace", "add", registerMarketplaceUrl(home, clone));
  await runPluginCommand(env, "install", "cc-proxy@cc-proxy");
  rmSync(clone, { recursive: true });
  return {
    setupResult: await runClaude(["-p", "/cc-proxy:setup"], { ...env, ANTHROPIC_BASE_URL: fakes.claude.baseUrl }),
    cli: (...args: string[]) => runNode([join(paths.binDir, "cc-proxy.mjs"), ...args], env),
  };
}

test.each([
  ["from a tarball", createNpmInstaller(packTarball)],
  ["from a git URL", createNpmInstaller((_, clone) => `git+${pathToFileURL(clone)}`)],
  ["from a clone", createNpmInstaller((_, clone) => clone)],
  ["as a plugin", installAsPlugin],
])("cc-proxy installed %s completes a tool loop, a failover and a probe", async (_, installAndSetUp) => {
  const user = await createUserHome(["claude", "glm"], { PROXY_WHEN_SPENT: "glm-5.3" });
  const { setupResult, cli } = await installAndSetUp(user, publishRepository(join(user.home, "a clone")));
  expect(setupResult).toMatchObject({ code: 0, stderr: "" });
  const notes = join(ensureProjectDirectory(user.env), "notes.txt");
  putFile(notes, "the kite is green");
  for (const { behaviour } of user.list) behaviour.toolCall = { name: "Read", input: { file_path: notes } };
  /** Returns each request since the last call: its status, and whether it contained the tool result. */
  const takeRequests = () =>
    user.list.map(({ requests }) =>
      requests.splice(0).flatMap(({ json, status, body }) => (json?.messages ? [[status, body.includes("kite")]] : [])),
    );
  const toolLoop = [
    [200, false],
    [200, true],
  ];

  expect([(await runPrompt(user.env, "opus")).result, takeRequests()]).toEqual(["answer from claude", [toolLoop, []]]);
  exhaustClaudeQuota(user.fakes.claude);
  const failoverRequests = [[[429, false]], toolLoop];
  expect([(await runPrompt(user.env, "opus")).result, takeRequests()]).toEqual(["answer from glm", failoverRequests]);

  user.fakes.glm.behaviour = createCapableBehaviour();
  expect(await cli("probe", "glm", "--yes")).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/OK +tool call.*OK +tool result.*Passed\./s),
  });
});
