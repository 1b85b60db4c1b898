// npm run bench [-- section...]: compares the bundle with its baselines on loopback, and prints Markdown.

import { cpus } from "node:os";
import buildFreshPlugin from "../../test/support/freshPlugin.ts";
import { benchmarkAllowlist } from "./allowlist.ts";
import { benchmarkBackends } from "./backends.ts";
import { benchmarkCommands } from "./commands.ts";
import { benchmarkDay } from "./day.ts";
import { benchmarkDiscovery } from "./discovery.ts";
import { benchmarkGrowth, benchmarkIdleMemory, benchmarkRoutes, benchmarkShapes, benchmarkSizes } from "./latency.ts";
import { benchmarkUploads } from "./link.ts";
import { benchmarkLocalCache } from "./local.ts";
import { benchmarkLogs } from "./logs.ts";
import { benchmarkProbe } from "./probe.ts";
import { benchmarkPreflight } from "./prompt.ts";
import { benchmarkStreams } from "./streams.ts";
import { benchmarkTls } from "./tls.ts";
import { benchmarkUsage } from "./usage.ts";

const SECTIONS = new Map(
  Object.entries({
    sizes: benchmarkSizes,
    routes: benchmarkRoutes,
    shapes: benchmarkShapes,
    growth: benchmarkGrowth,
    idle: benchmarkIdleMemory,
    streams: benchmarkStreams,
    allowlist: benchmarkAllowlist,
    discovery: benchmarkDiscovery,
    usage: benchmarkUsage,
    commands: benchmarkCommands,
    backend: benchmarkBackends,
    logs: benchmarkLogs,
    prompt: benchmarkPreflight,
    probe: benchmarkProbe,
    tls: benchmarkTls,
    link: benchmarkUploads,
    local: benchmarkLocalCache,
    day: benchmarkDay,
  }),
);
const requestedSections = process.argv.slice(2);
if (!requestedSections.every((name) => SECTIONS.has(name))) {
  console.error(`The sections are: ${[...SECTIONS.keys()].join(", ")}.`);
  process.exit(1);
}

await buildFreshPlugin();
console.log(`Node ${process.version}, ${process.platform}, ${cpus().length} cores of ${cpus()[0]?.model}`);
for (const [name, runSection] of SECTIONS)
  if (requestedSections.length === 0 || requestedSections.includes(name)) await runSection();
process.exit();
