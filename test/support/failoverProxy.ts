import { buildRequestBody } from "./client.ts";
import { startProxy } from "./harness.ts";

export const buildAgentHeaders = (session: string, agent?: string) => ({
  "x-claude-code-session-id": session,
  "x-claude-code-agent-id": agent,
});

export async function startFailoverProxy(failoverModels = "glm-5.3,deepseek-v4-pro", extraEnv = {}) {
  const proxy = await startProxy(["claude", "glm", "deepseek"], { PROXY_WHEN_SPENT: failoverModels, ...extraEnv });
  return {
    ...proxy,
    sendRequest: (model: string, headers: object = {}) =>
      proxy.post(buildRequestBody(model), { headers: { ...buildAgentHeaders("a"), ...headers } }),
    queryFailover: async (query: Record<string, string>, headers: object = {}) =>
      (
        await proxy.get(`/_handover?${new URLSearchParams(query)}`, {
          headers: { ...buildAgentHeaders("a"), ...headers },
        })
      ).json,
    listCooldowns: async () => (await proxy.get("/_spent")).json.spent,
  };
}
