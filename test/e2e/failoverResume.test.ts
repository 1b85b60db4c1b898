import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { exhaustClaudeQuota } from "../support/fakes/providers/claude.ts";
import { getBundlePath, spawnProcess } from "../support/processes.ts";
import { editSettings } from "../support/user.ts";
import { writeManagedSettings } from "./claude.ts";
import { createUserWithFailover } from "./failoverUser.ts";

const SONNET = "claude-sonnet-5-6";

/** Creates a user whose last session failed over from GLM to Sonnet. GLM's quota has since been reset. */
async function createUserAfterFailover() {
  const user = await createUserWithFailover(SONNET);
  editSettings(user, (settings) => (settings.model = "glm-5.3[1m]"));
  user.fakes.glm.behaviour.quotaExhausted = true;
  const { result, stdout } = await user.runPrompt();
  expect(result).toBe("answer from claude");
  user.fakes.glm.behaviour.quotaExhausted = false;
  await user.cli("restart");
  return { ...user, sessionId: /"session_id":"([\w-]+)"/.exec(stdout)[1] };
}

test("--continue returns to the first model with its 1M context and a notice, also with managed settings", async () => {
  const user = await createUserAfterFailover();
  writeManagedSettings(user);
  expect(await user.runPrompt("--continue")).toMatchObject({
    result: "answer from glm",
    notices: [`Resuming on glm-5.3, which this session used before its failover to ${SONNET}.`],
  });
  expect(user.getMessageRequests("glm").at(-1).headers["anthropic-beta"]).toContain("context-1m");
  expect(await user.runPrompt("--continue")).toMatchObject({ result: "answer from glm", notices: [] });
});

test("--continue stays on the failover model if --model names it", async () => {
  const { runPrompt } = await createUserAfterFailover();
  expect(await runPrompt("--continue", "--model", SONNET)).toMatchObject({ result: "answer from claude", notices: [] });
  expect(await runPrompt("--continue")).toMatchObject({ result: "answer from claude", notices: [] });
});

test("--continue returns to a first model that is not the default, after a failover to a non-Claude model", async () => {
  const { fakes, runPrompt, cli } = await createUserWithFailover("deepseek-v4-pro");
  fakes.glm.behaviour.quotaExhausted = true;
  expect((await runPrompt("--model=glm-5.3")).result).toBe("answer from deepseek");
  fakes.glm.behaviour.quotaExhausted = false;
  await cli("restart");
  expect((await runPrompt("--continue")).result).toBe("answer from glm");
});

test("a resumed session compacts on the first model", async () => {
  const { runClient, getMessageRequests } = await createUserAfterFailover();
  await runClient("-p", "/compact", "--continue");
  expect(getMessageRequests("glm").at(-1).body.toString()).toContain("CRITICAL: Respond with TEXT ONLY");
});

test("a resumed session runs a subagent on the first model", async () => {
  const { fakes, runPrompt, getStatuses, getMessageRequests } = await createUserAfterFailover();
  const input = { description: "Look", prompt: "Look.", subagent_type: "general-purpose", run_in_background: false };
  const [claudeStatuses] = getStatuses();
  fakes.glm.behaviour.toolCall = { name: "Agent", input };
  expect((await runPrompt("--continue", "--permission-mode=default")).result).toBe("answer from glm");
  expect(getMessageRequests("glm").some(({ headers }) => "x-claude-code-agent-id" in headers)).toBe(true);
  expect(getStatuses()[0]).toEqual(claudeStatuses);
});

test("in a terminal, a resumed session uses the first model until /model selects the failover model", async () => {
  const { openSession, sessionId } = await createUserAfterFailover();
  const terminal = await openSession("--resume", sessionId);
  await terminal.submitText("Second.");
  await terminal.waitForScreen(/Resuming on glm-5.3.*answer from glm.*glm-5.3 replaces claude-sonnet/s);
  await terminal.submitText(`/model ${SONNET}`);
  await terminal.waitForScreen(/Set model to|Kept model/);
  await terminal.submitText("Third.");
  await terminal.waitForScreen(/Third\..*answer from claude/s);
  expect(terminal.readScreen()).not.toContain("replaces");
});

test("`cc-proxy run` reports a failover and its end on stderr, and session registration prints nothing", async () => {
  const { fakes, env, project, paths, cli } = await createUserWithFailover(SONNET);
  editSettings({ env }, (settings) => (settings.model = "opus"));
  const runWithProxy = (...args: string[]) =>
    spawnProcess(process.execPath, [getBundlePath("cc-proxy"), "run", "--", "-p", "Go on.", ...args], env, {
      cwd: project,
    }).finished;
  exhaustClaudeQuota(fakes.claude, { claim: "seven_day_opus" });
  const noticePattern = /^cc-proxy: Claude usage limit reached .* Failing over to claude-sonnet-5-6 \(Claude\)\.\n$/;
  expect(await runWithProxy()).toMatchObject({
    stdout: "answer from claude\n",
    stderr: expect.stringMatching(noticePattern),
  });
  // During a cooldown, a new process registers its login.
  expect((await runWithProxy()).stderr).toMatch(noticePattern);
  fakes.claude.intercept = undefined;
  await cli("restart");
  expect((await runWithProxy("--continue")).stderr).toMatch(/^cc-proxy: Resuming on claude-opus/);
  expect(readdirSync(paths.userDir).filter((name) => name.startsWith("run-"))).toEqual([]);
});
