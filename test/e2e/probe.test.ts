import { expect, onTestFinished, test } from "vitest";
import { createUserHome } from "../support/harness.ts";
import { startLlamaCpp } from "../support/localServers.ts";

test("probe passes on the real llama.cpp, with a model that only calls a tool", async () => {
  const server = await startLlamaCpp(32_768, { tool: { output: "tool" } });
  onTestFinished(server.stop);
  const { cli } = await createUserHome([], { PROXY_BACKEND_BOX_URL: server.url });
  const { code, stdout, stderr } = await cli("probe", "box", "--yes", "--json");
  expect(code, stderr).toBe(0);
  expect(Object.fromEntries(JSON.parse(stdout).results.map(({ check, result }) => [check, result]))).toEqual({
    "tool call": "OK",
    "tool result": "INFO",
    thinking: "INFO",
    "prompt cache": "OK",
    image: "INFO",
    "foreign history": "OK",
    count_tokens: "OK",
  });
});
