import * as Effect from "effect/Effect";
import { expect, test } from "vitest";
import { scanJson } from "../../src/domain/json/scanner.ts";
import { runSteps, STEP_SIZE, type Steps } from "../../src/domain/json/steps.ts";
import { editRequest } from "../../src/domain/request/edit.ts";
import { moveImagesRule } from "../../src/domain/request/media.ts";
import { sanitizeToolIdsRule } from "../../src/domain/request/toolIds.ts";
import { inlineSystemMessagesRule } from "../../src/domain/request/turns.ts";
import { runRemainingSlices } from "../../src/http/timeSlices.ts";
import { PATHOLOGICAL_BODIES } from "../support/pathologicalBodies.ts";

const RULES = [sanitizeToolIdsRule, moveImagesRule, inlineSystemMessagesRule];

test.each(["types with escapes", "ids to repair", "messages to merge", "results with images"])(
  "editRequest yields in proportion to the size of %s, and produces one message",
  (shape) => {
    const json = scanJson([Buffer.from(`{${PATHOLOGICAL_BODIES[shape](1e6)}}`)]);
    expect([...editRequest(json, RULES)].length).toBeGreaterThan(json.countNodes(0) / 8 / STEP_SIZE);
    const edited = scanJson(runSteps(editRequest(json, RULES)).buffers);
    expect(edited.getItems(edited.get(0, "messages"))).toHaveLength(1);
  },
);

test("runRemainingSlices runs timers between slices, and completes one computation before the next", async () => {
  const events: string[] = [];
  function* waitForTimer(name: string): Steps {
    let hasFired = false;
    events.push(`start ${name}`);
    setTimeout(() => {
      hasFired = true;
    }, 50);
    for (const deadlineMs = Date.now() + 10_000; !hasFired && Date.now() < deadlineMs;) yield;
    events.push(`${hasFired ? "end" : "timeout"} ${name}`);
  }
  await Promise.all(["a", "b"].map((name) => Effect.runPromise(runRemainingSlices(waitForTimer(name)))));
  expect(events).toEqual(["start a", "end a", "start b", "end b"]);
});
