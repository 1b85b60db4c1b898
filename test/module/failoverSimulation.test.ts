// Runs the module's retry loop for 20 concurrent agents against the real proxy and three backends, over real sockets.
// The seed determines the events of each round. The order of the requests within a round is not controlled.

import { readFileSync } from "node:fs";
import type { ServerResponse } from "node:http";
import * as Effect from "effect/Effect";
import * as Layer from "effect/Layer";
import * as ManagedRuntime from "effect/ManagedRuntime";
import { expect, onTestFinished, test, vi } from "vitest";
import { resolvePaths } from "../../src/host/paths.ts";
import { Listener } from "../../src/http/listener.ts";
import { ServerLive } from "../../src/http/server.ts";
import { makeEnvironmentLayer, makeProxyLayer } from "../../src/layers/app.ts";
import { UserFilesLive } from "../../src/layers/UserFiles.ts";
import { UpstreamLive } from "../../src/layers/upstream/index.ts";
import { RequestLog } from "../../src/services/RequestLog.ts";
import { buildRequestBody, SSE_HEADERS, sendRequest, serializeSse } from "../support/client.ts";
import { sendJson } from "../support/fakes/wire.ts";
import { createSandbox, putFile } from "../support/harness.ts";
import { Random } from "../support/random.ts";
import { type Env, withKnownSecret } from "../support/sandbox.ts";
import { createFakeClient, SESSION_ID } from "./fakeClient.ts";

const MODELS = { claude: "claude-opus-5-6", glm: "glm-5.3", deepseek: "deepseek-v4-pro" };
type BackendId = keyof typeof MODELS;
const BACKEND_IDS = Object.keys(MODELS) as BackendId[];
const AGENTS_PER_CLIENT = 10;
const ROUND_COUNT = 16;
const MINUTE_MS = 60_000;
const MAX_RETRY_INTERVAL_MS = 15 * MINUTE_MS;
const INVALID_PROMPT = "invalid";
const RESPONSE_PREFIX = "response from ";
const CONTENT_EVENTS = serializeSse(
  { type: "message_start", message: { content: [] } },
  { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
);

/** The quota of one backend. It is only replenished between rounds. */
class Quota {
  remainingRequests = Number.POSITIVE_INFINITY;
  /** Whether a rejection arrives in the body of a 200. */
  hasLateErrors = false;
  /** A balance has no reset time. */
  resetsAtMs = Number.POSITIVE_INFINITY;
  lastRejectionMs = Number.NEGATIVE_INFINITY;

  sendRejection(backendId: BackendId, response: ServerResponse, isStream: boolean): void {
    this.lastRejectionMs = Date.now();
    const message = backendId === "deepseek" ? "Insufficient Balance" : "Your weekly quota is exhausted.";
    const body = { type: "error", error: { type: "api_error", message } };
    if (backendId === "claude") {
      const headers = { status: "rejected", reset: this.resetsAtMs / 1000, "representative-claim": "seven_day" };
      for (const [name, value] of Object.entries(headers))
        response.setHeader(`anthropic-ratelimit-unified-${name}`, value);
      sendJson(response, body, 429);
    } else if (this.hasLateErrors && isStream) {
      response.writeHead(200, SSE_HEADERS).write(CONTENT_EVENTS);
      setTimeout(() => response.end(serializeSse(body)), 5);
    } else sendJson(response, body, this.hasLateErrors ? 200 : backendId === "glm" ? 429 : 402);
  }
}

/** Runs the proxy in this process. A restart keeps the port, and loses all of the proxy's memory. */
async function startRestartableProxy(env: Env) {
  // `/_status` identifies a process by its start time.
  const timeOriginSpy = vi.spyOn(performance, "timeOrigin", "get");
  onTestFinished(() => timeOriginSpy.mockRestore());
  let startCount = 0;
  const startServer = async () => {
    timeOriginSpy.mockReturnValue(++startCount);
    const runtime = ManagedRuntime.make(
      ServerLive.pipe(
        Layer.provide([makeProxyLayer({ overrides: env }), Layer.succeed(RequestLog, { write: () => Effect.void })]),
        Layer.provide([UpstreamLive, UserFilesLive, makeEnvironmentLayer(env)]),
      ),
    );
    onTestFinished(() => runtime.dispose());
    return { runtime, listener: await runtime.runPromise(Listener) };
  };
  let pendingServer = startServer();
  await pendingServer;
  return {
    waitUntilListening: () => pendingServer,
    restart: (isGraceful: boolean) => {
      pendingServer = pendingServer.then(async ({ runtime, listener }) => {
        await (isGraceful ? listener.drain() : runtime.dispose());
        return startServer();
      });
    },
  };
}

type Proxy = Awaited<ReturnType<typeof startRestartableProxy>>;

/** Starts a client whose module uses the proxy at `url`, and returns a function that runs one agent's step. */
async function startClient(url: string, proxy: Proxy, secret: string, allowedIds: BackendId[]) {
  const client = await createFakeClient();
  const sessionId = `${SESSION_ID}-${allowedIds.length}`;
  putFile(client.paths.secretFile, secret);
  Object.assign(client.env, { ANTHROPIC_BASE_URL: url, ANTHROPIC_CUSTOM_HEADERS: `x-proxy-only: ${allowedIds}` });
  client.$.session.id = async () => sessionId;
  client.$.http.fetch.mockImplementation(async (target, { headers }) => {
    const { origin, pathname, search } = new URL(target);
    const { status, text } = await sendRequest(origin, { method: "GET", path: pathname + search, headers });
    return { status, headers: {}, text };
  });
  // The command hook returns when the proxy is running.
  client.$.process.run.mockImplementation(async () => {
    await proxy.waitUntilListening();
    return { exitCode: 0, stdout: "", stderr: "" };
  });

  /** Like Claude Code, retries after a connection error, and without streaming after an error event. */
  async function* sendStep({ model, agentId, prompt }) {
    const headers = {
      "x-claude-code-session-id": sessionId,
      "x-claude-code-agent-id": agentId,
      "x-proxy-only": allowedIds.join(),
    };
    for (let stream = true; ;) {
      const body = buildRequestBody(model, { stream, messages: [{ role: "user", content: prompt }] });
      const response = await sendRequest(url, { body, headers }).catch(() => undefined);
      if (!response) {
        await proxy.waitUntilListening();
        continue;
      }
      if (response.status !== 200) {
        yield { kind: "engine" };
        return { stopReason: null };
      }
      yield { kind: "text", index: 0, text: RESPONSE_PREFIX + model };
      if (!response.text.includes("event: error")) return { stopReason: "end_turn" };
      stream = false;
    }
  }

  return async (agentId: string | undefined, index: number, prompt: string): Promise<boolean> => {
    const step = { turnId: "turn-1", index, model: MODELS.claude, agentId, prompt };
    const chunks: any[] = await Array.fromAsync(client.emitEvent("turn.step", step, sendStep));
    return chunks.at(-1).text?.startsWith(RESPONSE_PREFIX) === true;
  };
}

test.each([1, 2, 3, 4])(
  "with seed %i, no agent fails while an allowed model is available, and no request moves without an exhausted quota",
  async (seed) => {
    const random = new Random(seed);
    vi.useFakeTimers({ toFake: ["Date"], now: Date.UTC(2030, 0) });
    onTestFinished(() => void vi.useRealTimers());
    const { fakes, env, url } = await createSandbox(BACKEND_IDS, { PROXY_WHEN_SPENT: "glm-5.3,deepseek-v4-pro" });
    const proxy = await startRestartableProxy(withKnownSecret(env));
    const secret = readFileSync(resolvePaths(env).secretFile, "utf8");
    const clients = [];
    for (const allowedIds of [BACKEND_IDS, ["claude", "deepseek"] satisfies BackendId[]])
      clients.push({ allowedIds, runStep: await startClient(url, proxy, secret, allowedIds) });

    const quotas = { claude: new Quota(), glm: new Quota(), deepseek: new Quota() };
    const violations: string[] = [];
    const counts = { failovers: 0, lateErrors: 0, restarts: 0, topUps: 0 };
    let round = 0;
    let restartPlan = { remainingRequests: 0, isGraceful: true };

    for (const backendId of BACKEND_IDS)
      fakes[backendId].intercept = ({ json }, response) => {
        const quota = quotas[backendId];
        const prompt: string = json.messages[0].content;
        const { allowedIds } = clients[Number.parseInt(prompt, 10)];
        if (!allowedIds.includes(backendId)) violations.push(`Round ${round}: ${backendId} is not in the allowlist.`);
        // A model receives a request only if each allowed model before it was recently rejected.
        for (const id of allowedIds.slice(0, allowedIds.indexOf(backendId)))
          if (Date.now() - quotas[id].lastRejectionMs >= MAX_RETRY_INTERVAL_MS)
            violations.push(`Round ${round}: ${backendId} received a request, but ${id} has no recent rejection.`);
        if (backendId !== "claude") counts.failovers++;
        if (--restartPlan.remainingRequests === 0) {
          counts.restarts++;
          proxy.restart(restartPlan.isGraceful);
        }

        if (quota.remainingRequests === 0) {
          if (quota.hasLateErrors && backendId !== "claude") counts.lateErrors++;
          quota.sendRejection(backendId, response, json.stream);
        } else if (prompt.endsWith(INVALID_PROMPT)) {
          sendJson(response, { type: "error", error: { type: "invalid_request_error", message: "Bad input" } }, 400);
        } else {
          quota.remainingRequests--;
          response.writeHead(200, SSE_HEADERS).end(CONTENT_EVENTS + serializeSse({ type: "message_stop" }));
        }
        return true;
      };

    for (; round < ROUND_COUNT; round++) {
      vi.setSystemTime(Date.now() + random.pick([1, 1, 2, 10, 20]) * MINUTE_MS);
      for (const backendId of BACKEND_IDS) {
        const quota = quotas[backendId];
        const isTopUp = quota.remainingRequests === 0 && random.nextBoolean(4);
        if (isTopUp) counts.topUps++;
        if (isTopUp || quota.resetsAtMs <= Date.now())
          quota.remainingRequests = quota.resetsAtMs = Number.POSITIVE_INFINITY;
        else if (quota.remainingRequests === Number.POSITIVE_INFINITY && random.nextBoolean(2)) {
          quota.remainingRequests = random.nextInt(AGENTS_PER_CLIENT * 2);
          if (backendId !== "deepseek") quota.resetsAtMs = Date.now() + random.pick([5, 30, 10_000]) * MINUTE_MS;
        }
        quota.hasLateErrors = random.nextBoolean(2);
      }
      restartPlan = {
        remainingRequests: random.nextBoolean(3) ? 1 + random.nextInt(30) : 0,
        isGraceful: random.nextBoolean(2),
      };

      const steps = clients.flatMap(({ allowedIds, runStep }, clientIndex) =>
        Array.from({ length: AGENTS_PER_CLIENT }, async (_, agentIndex) => {
          const isInvalid = random.nextBoolean(10);
          const prompt = `${clientIndex} ${isInvalid ? INVALID_PROMPT : "hello"}`;
          const isSuccess = await runStep(agentIndex === 0 ? undefined : `agent-${agentIndex}`, round, prompt);
          const availableIds = allowedIds.filter((id) => quotas[id].remainingRequests > 0);
          if (!isSuccess && !isInvalid && availableIds.length > 0)
            violations.push(`Round ${round}: an agent failed, but ${availableIds} had quota.`);
        }),
      );
      await Promise.all(steps);
      await proxy.waitUntilListening();
    }

    expect([...new Set(violations)]).toEqual([]);
    for (const [name, count] of Object.entries(counts)) expect(count, name).toBeGreaterThan(0);
  },
);
