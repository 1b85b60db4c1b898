import { expect, test } from "vitest";
import { stubResponse } from "../support/harness.ts";
import { createNewUser } from "./claude.ts";

test("a 400 that names the tool `mcp__billing__list_overdue_invoices` fails over no session", async () => {
  const user = await createNewUser(["glm", "deepseek"], { PROXY_WHEN_SPENT: "deepseek-v4-pro" });
  user.logIn();
  await user.cli("setup", "--yes");
  const { glm, deepseek } = user.fakes;
  const runPrompt = async () => (await user.runClient("-p", "Go on.", "--model=glm-5.3")).stdout;
  const message = "Invalid schema for function 'mcp__billing__list_overdue_invoices'";
  stubResponse(glm, 400, { type: "error", error: { type: "invalid_request_error", message } });
  expect(await runPrompt()).toContain(message);

  glm.intercept = undefined;
  expect(await runPrompt()).toBe("answer from glm\n");
  expect(deepseek.requests.filter(({ json }) => json?.messages)).toEqual([]);
});
