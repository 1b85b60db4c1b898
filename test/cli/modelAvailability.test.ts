import { join } from "node:path";
import { expect, test } from "vitest";
import { findUnavailableReasons } from "../../src/domain/models/availability.ts";
import { createUserHome, putFile, stubResponse } from "../support/harness.ts";
import { createHomeAfterSetup, sendUserRequest } from "../support/user.ts";

test("models marks what the allowlist excludes, an unreachable backend and a cooldown", async () => {
  const user = await createHomeAfterSetup(["glm", "deepseek", "openrouter"]);
  user.fakes.deepseek.behaviour.quotaExhausted = true;
  expect((await sendUserRequest(user, "deepseek-v4-pro")).status).toBe(402);
  user.fakes.deepseek.behaviour.quotaExhausted = false;
  await user.fakes.glm.close();
  putFile(join(user.home, ".cc-proxy-only"), "glm,deepseek,openrouter");
  const { stdout } = await user.cli("models");
  expect(stdout).toMatch(/^MODEL .* NOTE$/m);
  expect(stdout).toMatch(/^claude-opus-5-6 .* excluded by the allowlist$/m);
  expect(stdout).toMatch(/^glm-5.4 .* backend unreachable$/m);
  expect(stdout).toMatch(/^deepseek-flash .* insufficient balance$/m);
  expect(stdout).toMatch(/^z-ai\/glm-5.4 .* Flagship$/m);
});

test("models marks an exhausted balance that the provider reports, without a running proxy", async () => {
  const { cli, fakes } = await createUserHome(["deepseek"]);
  stubResponse(fakes.deepseek, 200, {
    data: [{ id: "deepseek-v4-pro" }],
    is_available: false,
    balance_infos: [{ currency: "USD", total_balance: "0.00" }],
  });
  expect((await cli("models", "deepseek")).stdout).toMatch(/^deepseek-v4-pro .* insufficient balance$/m);
});

test("models recommends setup if no backend lists a model", async () => {
  const { cli } = await createUserHome([], { PROXY_BACKEND_CLAUDE_URL: "not a URL" });
  expect(await cli("models")).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("No models are available. Run `cc-proxy setup`"),
  });
});

test("findUnavailableReasons respects a cooldown's scope, a limit's reset time and free models", () => {
  const now = Date.parse("2027-01-01T00:00Z");
  const entries = [
    ["claude", "claude-opus-5-6"],
    ["claude", "claude-sonnet-5-6"],
    ["glm", "glm-5.4"],
    ["kimi", "kimi-k3"],
    ["openrouter", "a/b"],
    ["openrouter", "a/b:free"],
  ].map(([provider, id]) => ({ type: "model", id, display_name: id, provider, tier: 3 }));
  const reasons = findUnavailableReasons(entries, {
    excludedIds: new Set(),
    unreachableBackends: new Set(),
    cooldowns: [{ backend: "claude", name: "Claude", only: "opus", retryAt: "2027-01-01T00:10Z" }],
    quotasByBackend: new Map([
      ["glm", { kind: "window", windows: [{ name: "5h", usedPercent: 100, resetsAt: now + 3_600_000 }] }],
      ["kimi", { kind: "window", windows: [{ name: "5h", usedPercent: 100, resetsAt: now - 1 }] }],
      ["openrouter", { kind: "balance", amount: 0, currency: "USD" }],
    ]),
    now,
  });
  expect(Object.fromEntries(reasons)).toEqual({
    "claude-opus-5-6": expect.stringContaining("usage limit reached for opus"),
    "glm-5.4": "usage limit reached (resets in 1h)",
    "a/b": "insufficient balance",
  });
});
