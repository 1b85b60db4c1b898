import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseJson } from "../../src/domain/json/accessors.ts";
import { putFile } from "../support/harness.ts";
import { buildClientCommand, createNewUser, ensureProjectDirectory } from "./claude.ts";
import { spawnInTerminal } from "./terminal.ts";

/** Selects a dialog's second option. A dialog ignores keys just after it opens. */
export async function selectSecondOption(terminal) {
  await sleep(500);
  terminal.pressKey("Down");
  await terminal.waitForScreen(/❯ 2\./);
  await terminal.submitText("");
}

/**
 * Creates a Claude user after a default setup, with PROXY_WHEN_SPENT set to `list`. Each fake reads a file before it
 * responds.
 */
export async function createUserWithFailover(list = "glm-5.3,deepseek-v4-pro") {
  const user = await createNewUser(["glm", "deepseek"], { PROXY_WHEN_SPENT: list || undefined });
  user.logIn();
  await user.cli("setup", "--yes");
  const project = ensureProjectDirectory(user.env);
  putFile(join(project, "notes.txt"), "the kite is green");
  const toolCall = { name: "Read", input: { file_path: join(project, "notes.txt") } };
  for (const fake of user.list) fake.behaviour.toolCall = toolCall;
  const getMessageRequests = (providerId) => user.fakes[providerId].requests.filter(({ json }) => json?.messages);
  return {
    ...user,
    project,
    getMessageRequests,
    getStatuses: () =>
      ["claude", "glm", "deepseek"].map((providerId) => getMessageRequests(providerId).map(({ status }) => status)),
    async openSession(...args) {
      const projects = { [project]: { hasTrustDialogAccepted: true } };
      putFile(join(user.home, ".claude.json"), { hasCompletedOnboarding: true, projects });
      const terminal = spawnInTerminal(
        [...buildClientCommand(user.env), "--permission-mode=default", ...args],
        user.env,
        project,
      );
      await terminal.waitForScreen(/shift\+tab|for shortcuts/);
      return terminal;
    },
    async runPrompt(...args) {
      const { code, stdout, stderr } = await user.runClient(
        "-p",
        "Go on.",
        "--output-format=stream-json",
        "--verbose",
        ...args,
      );
      const lines: any[] = stdout.split("\n").flatMap((line) => parseJson(line) ?? []);
      const notices = lines.filter(({ subtype }) => subtype === "ui_log").map(({ text }) => text);
      return { code, result: lines.findLast(({ type }) => type === "result")?.result, notices, stdout, stderr };
    },
  };
}
