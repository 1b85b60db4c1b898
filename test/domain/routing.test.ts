import { expect, test } from "vitest";
import { parseConfig } from "../../src/domain/config.ts";
import { buildRoutingTable } from "../../src/domain/providers/backends.ts";
import { BUILT_IN_PROVIDERS } from "../../src/domain/providers/builtIn/index.ts";
import { getBackendBaseUrl, getEnablingVariable, getUrlOverrideVariable } from "../../src/domain/providers/provider.ts";
import { resolveRoute } from "../../src/domain/routing/route.ts";
import cases from "./routing.cases.json" with { type: "json" };

const buildTable = (env, defaultBackend?: string) =>
  buildRoutingTable(
    { ...env, DEFAULT_BACKEND: defaultBackend },
    { port: 4000, defaultBackend: defaultBackend ?? "claude" },
  );

const buildBackendEnv = (backendIds) =>
  Object.fromEntries(
    backendIds.map((backendId) => {
      const provider = BUILT_IN_PROVIDERS.find(({ id }) => id === backendId);
      return [provider ? getEnablingVariable(provider) : getUrlOverrideVariable(backendId), "127.0.0.1:1"];
    }),
  );

test.each(cases)("routes or rejects $model with the backends $configuredBackends", (testCase) => {
  const outcome = resolveRoute(
    buildTable(buildBackendEnv(testCase.configuredBackends), testCase.defaultBackend),
    testCase.model,
  );
  if (testCase.isRejected) expect(outcome.message).toMatch(/[A-Z]+_(API_KEY|URL)/);
  else expect([outcome.backend.provider.id, outcome.model]).toEqual([testCase.expectedBackend, testCase.expectedModel]);
});

test("rejects a selector without a model instead of routing it to Claude", () => {
  expect(resolveRoute(buildTable({ LMSTUDIO_BASE_URL: "localhost:1234" }), "lmstudio:").message).toContain("no model");
});

test.each([
  ["localhost:1234", "http://localhost:1234"],
  ["http://192.168.1.50:1234/v1/", "http://192.168.1.50:1234"],
  ["HTTPS://Gateway.example/team/v1", "https://gateway.example/team"],
  ["api.vendor.example/anthropic", "https://api.vendor.example/anthropic"],
  ["203.0.113.7:8443", "https://203.0.113.7:8443"],
  ["http://vendor.example", "http://vendor.example"],
  ["attic.local:1234", "http://attic.local:1234"],
  ["192.168.1.50:1234", "http://192.168.1.50:1234"],
  ["[::1]:8000/", "http://[::1]:8000"],
])("normalizes the backend URL %s to %s", (inputUrl, expectedUrl) => {
  expect(getBackendBaseUrl(buildTable({ LMSTUDIO_BASE_URL: inputUrl }).backends.get("lmstudio"))).toBe(expectedUrl);
});

test.each(["ftp://host", "http:/host", "two words", "http://user:secret@host", "http://host?x=1", "localhost:4000"])(
  "the invalid URL %s disables only its backend, whose requests are rejected with the reason",
  (url) => {
    const env = { DEEPSEEK_API_KEY: "k", DASHSCOPE_API_KEY: "k", PROXY_BACKEND_DEEPSEEK_URL: url };
    const table = buildTable(env, "qwen");
    for (const model of ["deepseek-v4-pro", "deepseek-chat"]) {
      expect(resolveRoute(table, model).message).toContain("PROXY_BACKEND_DEEPSEEK_URL");
      expect(resolveRoute(table, model).message).not.toContain("secret");
    }
    expect(resolveRoute(table, "qwen3.7-max").backend.provider.id).toBe("qwen");
  },
);

test("rejects a request and names the variable when the API key has curly quotes", () => {
  expect(resolveRoute(buildTable({ GLM_API_KEY: "“key”" }), "glm-5.3").message).toContain("GLM_API_KEY holds");
});

test.each([
  ["glm-5.3", "ollama"],
  ["deepseek-v4-flash-0731", "ollama"],
  ["deepseek-v4-pro", "ollama"],
  ["openai/gpt-oss-20b", "ollama"],
  ["qwen:glm-5.3", "qwen"],
  ["openrouter:openai/gpt-oss-20b", "openrouter"],
  ["qwen3.7-max", "qwen"],
  ["claude-opus-5", "claude"],
])(
  "prefers the model's author, then a local default backend, then a reseller: routes %s to %s",
  (model, expectedBackend) => {
    const table = buildTable(buildBackendEnv(["ollama", "qwen", "openrouter"]), "ollama");
    expect(resolveRoute(table, model).backend.provider.id).toBe(expectedBackend);
  },
);

test.each([
  ["ollama/qwen3:32b", "ollama:qwen3:32b"],
  ["Ollama_Chat/llama3", "ollama:llama3"],
  ["lm_studio/openai/gpt-oss-20b", "lmstudio:openai/gpt-oss-20b"],
  ["hosted_vllm/m", "PROXY_BACKEND_VLLM_URL"],
  ["attic/m", "attic:m"],
])("rejects %s, another tool's syntax for a local model, with the hint %s", (model, expectedHint) => {
  expect(resolveRoute(buildTable(buildBackendEnv(["ollama", "attic", "openrouter"])), model).message).toContain(
    expectedHint,
  );
});

test.each(["ollama", "llamacpp", "vllm"])(
  "rejects the selector of the unconfigured server %s with only the hint to set its URL",
  (server) => {
    const { message } = resolveRoute(buildTable(buildBackendEnv(["attic"])), `${server}:qwen3:32b`);
    expect(message).toContain(getUrlOverrideVariable(server));
    expect(message).not.toContain(`:${server}:`);
  },
);

test("passes a model id in another tool's syntax unchanged to a gateway that is the default backend", () => {
  const { backend, model } = resolveRoute(
    buildTable(buildBackendEnv(["litellm", "openrouter"]), "litellm"),
    "ollama/llama3",
  );
  expect([backend.provider.id, model]).toEqual(["litellm", "ollama/llama3"]);
});

test("defaults an HTTPS_PROXY without a scheme to http://, as other tools do", () => {
  expect(parseConfig({ HTTPS_PROXY: "proxy.corp.example:8080" }).values.httpsProxy.protocol).toBe("http:");
});

test.each([
  ["glm", "glm", "glm-5.4"],
  ["GLM[1m]", "glm", "glm-5.4"],
  ["claude", "claude", "claude-opus-5-6"],
  ["ollama:glm", "ollama", "glm"],
  ["claude-saga-9", "claude", "claude-saga-9"],
  ["claude:saga-9", "claude", "saga-9"],
])("with DEFAULT_BACKEND unset, routes %s to %s as %s", (requestedModel, expectedBackend, expectedModel) => {
  const { backend, model } = resolveRoute(buildTable(buildBackendEnv(["glm", "ollama"])), requestedModel);
  expect([backend.provider.id, model]).toEqual([expectedBackend, expectedModel]);
});

test.each([
  ["ollama", '"ollama:<model>"'],
  ["vllm", "PROXY_BACKEND_VLLM_URL"],
  ["deepseek", "DEEPSEEK_API_KEY"],
  ["gml-5.4[1m]", 'closest match is "glm-5.4"'],
  ["gml", 'closest match is "glm"'],
  ["llama3.3", '"ollama:llama3.3"'],
  ["constructor", '"claude:constructor"'],
])("with DEFAULT_BACKEND unset, rejects %s with the hint %s", (model, expectedHint) => {
  expect(resolveRoute(buildTable(buildBackendEnv(["glm", "ollama"])), model).message).toContain(expectedHint);
});

test("routes an unknown id to Claude when Claude's URL is a gateway", () => {
  const table = buildTable({ PROXY_BACKEND_CLAUDE_URL: "https://gateway.example" });
  expect(resolveRoute(table, "llama3.3").backend.provider.id).toBe("claude");
});

test("with a local default backend, rejects a configured backend's name, and keeps any other name local", () => {
  const table = buildTable(buildBackendEnv(["glm", "ollama"]), "ollama");
  expect(resolveRoute(table, "glm").message).toMatch(/"glm:<model>".*"ollama:glm"/);
  expect(resolveRoute(table, "deepseek").backend.provider.id).toBe("ollama");
});
