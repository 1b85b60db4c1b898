import { parseArgs } from "node:util";
import * as Effect from "effect/Effect";
import { runProbe } from "../../src/cli/probe/runner.ts";
import { escapeControlCharacters } from "../../src/domain/text.ts";
import { BackendServicesLive, makeEnvironmentLayer } from "../../src/layers/app.ts";
import { makeConfigLayer } from "../../src/layers/ConfigStore.ts";
import { UserFilesLive } from "../../src/layers/UserFiles.ts";
import { PROBE_MODELS } from "./case.ts";
import { type ProbeResult, runVendorCases } from "./runner.ts";

const USAGE = `Checks the claims about providers that routes and edit rules depend on. It uses your keys and spends real quota.

  npm run probe:vendors -- [--json] [--costly] [backend...]

Backends: ${Object.keys(PROBE_MODELS).join(", ")}. Claude needs ANTHROPIC_API_KEY.
--costly also sends prompts that exceed the models' context windows.
Exit code: 0 passed, 1 a mismatch or drift, 2 a provider was unreachable, 3 nothing ran.`;

const flag = { type: "boolean" } as const;
const options = { json: flag, costly: flag, help: flag };
const { values, positionals } = parseArgs({ options, strict: false });
const areArgumentsValid =
  Object.keys(values).every((name) => name in options) && positionals.every((name) => name in PROBE_MODELS);
if (values.help || !areArgumentsValid) {
  console.log(USAGE);
  process.exit(areArgumentsValid ? 0 : 3);
}

const printResult = ({ result, backend, supports, claim, confirmed, detail }: ProbeResult) => {
  const suffix = `${confirmed ? ` [${confirmed}]` : ""}${detail ? `: ${detail}` : ""}`;
  if (!values.json)
    console.log(escapeControlCharacters(`${result.padEnd(5)} ${backend} (${supports}) ${claim}${suffix}`));
};

const isSelected = (backend: string) => positionals.length === 0 || positionals.includes(backend);
const report = await runProbe(
  (result: ProbeResult) => Effect.sync(() => printResult(result)),
  (recordResult) => runVendorCases(isSelected, values.costly === true, recordResult),
).pipe(
  Effect.provide(BackendServicesLive),
  Effect.provide(makeConfigLayer({ overrides: process.env })),
  Effect.provide([makeEnvironmentLayer(process.env), UserFilesLive]),
  Effect.runPromise,
);
if (values.json) console.log(JSON.stringify(report, null, 2));
