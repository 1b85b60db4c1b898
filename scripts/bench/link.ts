import { once } from "node:events";
import * as https from "node:https";
import type { AddressInfo } from "node:net";
import * as zlib from "node:zlib";
import { buildBackendEnv } from "../../test/support/sandbox.ts";
import { createCertificate } from "../../test/support/tls.ts";
import { generateHeldOutBody } from "./heldOutBodies.ts";
import { formatMinRatio, formatNumber, measureMedians, printHeading, printRow } from "./report.ts";
import { benchHome, startBenchProxy, timeRequest } from "./servers.ts";
import { type LinkOptions, startLink } from "./throttledLink.ts";

const LINKS = [
  { name: "20 Mbit/s", bitsPerSecond: 20e6, roundTripMs: 30, rounds: 5 },
  { name: "1 Gbit/s", bitsPerSecond: 1e9, roundTripMs: 30, rounds: 11 },
];
const SIZES = [
  { name: "250 kB", bytes: 250e3, speedUp: 1.8 },
  { name: "1 MB", bytes: 1e6, speedUp: 2.4 },
  { name: "4 MB", bytes: 4e6, speedUp: 2.7 },
];
const PATH = "/v1/messages";

/** Starts a fake Claude that responds only after it has decoded the whole body, so that decoding time is included. */
const startClaude = async (certificate: https.ServerOptions) => {
  const server = https.createServer({ ...certificate, keepAliveTimeout: 60_000 }, (request, response) => {
    const decoder = request.headers["content-encoding"] && zlib.createGunzip({ chunkSize: 2 ** 20 });
    claude.lastBytes = Number(request.headers["content-length"]);
    (decoder ? request.pipe(decoder) : request).resume().on("end", () => response.end());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const claude = { server, port: (server.address() as AddressInfo).port, lastBytes: 0 };
  return claude;
};

export const benchmarkUploads = async () => {
  const certificate = createCertificate(benchHome);
  const claude = await startClaude(certificate);
  const agent = new https.Agent({ keepAlive: true, ca: certificate.cert });
  const cases = [false, true].flatMap((images) =>
    SIZES.map((size) => ({ ...size, images, body: generateHeldOutBody(size.bytes, images) })),
  );

  const measureLink = async (linkOptions: LinkOptions & { readonly name: string; readonly rounds: number }) => {
    const throttledLink = await startLink(claude.port, linkOptions);
    const proxy = await startBenchProxy("cc-proxy", {
      ...buildBackendEnv([{ providerId: "claude", baseUrl: `https://127.0.0.1:${throttledLink.port}`, key: "" }]),
      NODE_EXTRA_CA_CERTS: certificate.certFile,
      PROXY_COMPRESS: "claude",
    });
    const createTimers = (body: Buffer) => [
      () => timeRequest(throttledLink.port, PATH, body, agent),
      () => timeRequest(proxy.port, PATH, body),
    ];
    // Warms both connections, as they are on every turn but the first.
    await measureMedians(3, createTimers(cases[0].body));
    for (const { name, speedUp, images, body } of cases) {
      const [directMs, proxyMs] = await measureMedians(linkOptions.rounds, createTimers(body));
      const added = (proxyMs - directMs) / (body.length / 1e6);
      const ratio = images ? `${formatNumber(directMs / proxyMs)}×` : formatMinRatio(directMs / proxyMs, speedUp);
      const cost = `${formatNumber(added)} ms/MB added`;
      const sentPercent = `${Math.round((100 * claude.lastBytes) / body.length)}%`;
      const result = linkOptions.bitsPerSecond < 1e9 ? ratio : cost;
      printRow(
        linkOptions.name,
        images ? `${name}, half images` : name,
        sentPercent,
        formatNumber(directMs),
        formatNumber(proxyMs),
        result,
      );
    }
    proxy.child.kill("SIGKILL");
    throttledLink.close();
  };

  const title = "Time to first byte from Claude in ms, on a simulated link with TLS and a 30 ms round trip";
  printHeading(title, "Upload", "Body", "Sent", "No proxy", "cc-proxy", "Result");
  for (const linkOptions of LINKS) await measureLink(linkOptions);
  agent.destroy();
  claude.server.close();
};
