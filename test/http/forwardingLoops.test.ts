import { once } from "node:events";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { expect, onTestFinished, test } from "vitest";
import { canBeProxy } from "../../src/domain/headers.ts";
import { BUILT_IN_PROVIDERS } from "../../src/domain/providers/builtIn/index.ts";
import { isCustomProvider } from "../../src/domain/providers/provider.ts";
import { buildRequestBody, sendGet, sendRequest } from "../support/client.ts";
import { createSandbox, serveBundle, startProxy } from "../support/harness.ts";

const MAX_RELAYED_REQUESTS = 30;

/** Starts two proxies that each have the other as the backend `peer`, through a relay that records the paths. */
async function startProxyPair(buildPeerEnv: (url: string) => Record<string, string>) {
  const sandboxes = [await createSandbox(["glm"]), await createSandbox(["glm"])];
  const relayedPaths: string[] = [];
  for (const [index, { env }] of sandboxes.entries()) {
    const peerUrl = new URL(sandboxes[1 - index].url);
    const relay = createServer((inbound, response) => {
      const { method, headers, url: path = "" } = inbound;
      if (relayedPaths.push(path) > MAX_RELAYED_REQUESTS) return void response.destroy();
      const outbound = request(peerUrl, { method, headers, path }, (peerResponse) =>
        peerResponse.pipe(response.writeHead(peerResponse.statusCode ?? 502, peerResponse.headers)),
      );
      inbound.pipe(outbound.on("error", () => response.destroy()));
    });
    await once(relay.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => relay.close().closeAllConnections());
    await serveBundle({
      ...env,
      ...buildPeerEnv(`http://127.0.0.1:${(relay.address() as AddressInfo).port}${peerUrl.pathname}`),
    });
  }
  return {
    ...sandboxes[0],
    countRequests: (path: string) => relayedPaths.filter((item) => item.includes(path)).length,
  };
}

const buildGatewayEnv = (url: string) => ({
  PROXY_BACKEND_PEER_URL: url,
  PROXY_BACKEND_PEER_KIND: "gateway",
  DEFAULT_BACKEND: "peer",
});

test("two gateways that name each other list their models with two calls, and allow a finite route back", async () => {
  const { url, countRequests } = await startProxyPair(buildGatewayEnv);
  const ids = (await sendGet(url, "/v1/models?limit=1000")).json.data.map(({ id }) => id);
  expect(countRequests("/v1/models")).toBe(2);
  expect(ids).toContain("peer:glm-5.3");
  expect(ids.filter((id) => id.startsWith("peer:peer:"))).toEqual([]);
  expect((await sendRequest(url, { body: buildRequestBody("peer:peer:glm-5.3") })).status).toBe(200);
});

test.each([
  ["the default backend", "unknown-model", buildGatewayEnv],
  ["Claude's URL", "claude-opus-5", (url: string) => ({ PROXY_BACKEND_CLAUDE_URL: url })],
  ["a provider's URL", "glm-5.3", (url: string) => ({ PROXY_BACKEND_GLM_URL: url })],
])("a forwarding loop through %s ends with 508 and no retry", async (_, model, buildPeerEnv) => {
  const { url, countRequests } = await startProxyPair(buildPeerEnv);
  expect(await sendRequest(url, { body: buildRequestBody(model) })).toMatchObject({
    status: 508,
    headers: { "x-should-retry": "false" },
    text: expect.stringContaining("Forwarding loop"),
  });
  expect(countRequests("/v1/messages")).toBe(4);
});

test("no built-in provider receives x-proxy-via at its default URL", () => {
  const backends = BUILT_IN_PROVIDERS.filter((provider) => !isCustomProvider(provider)).flatMap((provider) =>
    provider.plans.flatMap((plan): any => {
      const origin = URL.parse(plan.baseUrl ?? "");
      return origin ? { provider, plan, origin, basePath: origin.pathname } : [];
    }),
  );
  expect(backends.length).toBeGreaterThan(20);
  expect(backends.filter(canBeProxy)).toEqual([]);
});

test("x-proxy-via does not reach Claude, and a gateway receives only proxy ids in it", async () => {
  const { post, fakes } = await startProxy(["claude", "glm"]);
  const headers = { "x-proxy-via": "secret, 0123456789ab-4000" };
  for (const model of ["claude-opus-5", "glm-5.3"]) await post(buildRequestBody(model), { headers });
  expect([fakes.claude, fakes.glm].map(({ requests }) => requests[0].headers["x-proxy-via"])).toEqual([
    undefined,
    expect.stringMatching(/^0123456789ab-4000,[0-9a-f]{12}-\d+$/),
  ]);
});
