import { utimesSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { startMeasuredProcess } from "../../scripts/lib/measuredProcess.ts";
import { buildRequestBody, sendRequest } from "../support/client.ts";
import { createSandbox, createTempHome, interceptNextResponse } from "../support/harness.ts";
import { startTlsFake } from "../support/network.ts";
import { getBundlePath, waitUntil } from "../support/processes.ts";
import { buildBackendEnv, withKnownSecret } from "../support/sandbox.ts";
import { createCertificate } from "../support/tls.ts";

test("renewing the client certificate releases the previous sockets and TLS contexts, and completes in-flight requests", async () => {
  const { env, home, url } = await createSandbox([]);
  const [serverCertificate, clientCertificate] = [createCertificate(home), createCertificate(createTempHome())];
  const claude = await startTlsFake("claude", serverCertificate);
  const openSockets = new Set();
  claude.server.keepAliveTimeout = 300_000;
  claude.server.on("secureConnection", (socket) =>
    openSockets.add(socket.on("close", () => openSockets.delete(socket))),
  );
  const { child, getMetrics } = await startMeasuredProcess(
    ["--expose-gc", getBundlePath("cc-proxy"), "serve"],
    withKnownSecret({
      ...env,
      ...buildBackendEnv([claude]),
      NODE_EXTRA_CA_CERTS: serverCertificate.certFile,
      CLAUDE_CODE_CLIENT_CERT: clientCertificate.certFile,
      CLAUDE_CODE_CLIENT_KEY: clientCertificate.keyFile,
    }),
  );
  onTestFinished(() => void child.kill("SIGKILL"));
  const sendMessage = () => sendRequest(url, { body: buildRequestBody("claude-opus-5") });
  const nextResponse = interceptNextResponse(claude);
  const inFlightRequest = sendMessage();
  const inFlightResponse = await nextResponse;

  const residentSizes = [];
  for (let renewalCount = 1; renewalCount <= 20; renewalCount++) {
    utimesSync(clientCertificate.certFile, renewalCount, renewalCount);
    expect((await sendMessage()).status).toBe(200);
    residentSizes.push((await getMetrics()).residentBytes);
  }
  inFlightResponse.end("complete");
  expect(await inFlightRequest).toMatchObject({ status: 200, text: "complete" });
  expect(residentSizes[19] - residentSizes[4]).toBeLessThan(15e6);
  await waitUntil(() => openSockets.size === 1, 5000);
}, 60_000);
