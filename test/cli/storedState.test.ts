import { readdirSync, utimesSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { MAX_SESSION_RECORDS } from "../../src/host/recordDirectory.ts";
import { readSessionModel, saveSessionModel } from "../../src/host/sessionModels.ts";
import { createUserHome, putFile, readJson } from "../support/harness.ts";
import { getBundlePath, runNode } from "../support/processes.ts";
import { buildClientChildEnv, createHomeAfterSetup } from "../support/user.ts";

test("a session start deletes the oldest failover and unused-login records above the limit", async () => {
  const user = await createHomeAfterSetup(["claude"]);
  const directories = [user.paths.failoversDir, user.paths.unusedLoginsDir];
  const fileNames = Array.from({ length: MAX_SESSION_RECORDS + 2 }, (_, index) => `${index}.json`);
  for (const directory of directories)
    for (const [index, name] of fileNames.entries()) {
      putFile(join(directory, name), "{}");
      utimesSync(join(directory, name), index, index);
    }
  const input = JSON.stringify({ hook_event_name: "SessionStart", session_id: "new" });
  await runNode([getBundlePath("hook")], buildClientChildEnv(user), input);
  for (const directory of directories) expect(readdirSync(directory).sort()).toEqual(fileNames.slice(2).sort());
});

test("session-models.json retains the latest 100 sessions", async () => {
  const { paths } = await createUserHome([]);
  putFile(paths.sessionModelsFile, "[]");
  for (let index = 0; index <= 100; index++) saveSessionModel(paths, `session-${index}`, "glm-5.3");
  expect(readJson(paths.sessionModelsFile)).toHaveLength(100);
  expect(["session-0", "session-100"].map((id) => readSessionModel(paths, id))).toEqual([undefined, "glm-5.3"]);
});
