import * as Console from "effect/Console";
import * as Command from "effect/cli/Command";
import * as Effect from "effect/Effect";
import * as Redacted from "effect/Redacted";
import { parseHttpUrl } from "../../domain/address.ts";
import { getField, parseJson } from "../../domain/json/accessors.ts";
import type { Grade } from "../../domain/models/catalog.ts";
import { SCORES_ATTRIBUTION, type ScoreRow, scoreModels } from "../../domain/models/grades.ts";
import { buildGradesFile, parseManualGrades } from "../../domain/models/gradesFile.ts";
import { getUpstreamModelId } from "../../domain/models/identity.ts";
import { openrouter } from "../../domain/providers/builtIn/openrouter.ts";
import { getUrlOverrideVariable } from "../../domain/providers/provider.ts";
import { formatColumns, serializeJsonFile } from "../../domain/text.ts";
import { createInvalidResponseError, fetchJson } from "../../layers/upstream/fetchJson.ts";
import { BackendTable, CurrentConfig } from "../../services/ConfigStore.ts";
import { Discovery } from "../../services/Discovery.ts";
import { UserFiles } from "../../services/UserFiles.ts";
import { CommandError, getUserPaths, withBackends } from "../runtime.ts";

const SOURCE_TIMEOUT_MS = 10_000;

const fetchRows = (url: URL, fieldName: string) =>
  Console.error(`Fetching ${url.host}${url.pathname} …`).pipe(
    Effect.andThen(
      fetchJson({ origin: new URL(url.origin), path: url.pathname + url.search, timeoutMs: SOURCE_TIMEOUT_MS }),
    ),
    Effect.map(({ json }) => getField(json, fieldName)),
    Effect.filterOrFail(Array.isArray, createInvalidResponseError),
    Effect.mapError(
      (cause) =>
        new CommandError({
          reason: `${url.host}: ${cause.message}.`,
          hint: "Nothing was written. Try again later.",
          cause,
        }),
    ),
  );

const formatGradeRow = (
  id: string,
  grade: Grade | undefined,
  { score, evidence, input_price, output_price }: ScoreRow,
): string[] => [
  id,
  grade ?? "-",
  score === undefined ? "-" : `${evidence === "estimated" ? "~" : ""}${score}`,
  ...[input_price, output_price].map((price) => (typeof price === "number" ? `$${price}` : "-")),
];

/** Reads the manually set grades from `path`. Fails on invalid JSON, because overwriting the file could lose them. */
const readGradeOverrides = Effect.fnUntraced(function* (path: string) {
  const json = parseJson((yield* (yield* UserFiles).readFile(path))?.trim() || "{}");
  if (json !== undefined) return parseManualGrades(json);
  return yield* new CommandError({
    reason: `${path} is not valid JSON.`,
    hint: "Nothing was written. Fix or delete the file.",
  });
});

export const benchGradesCommand = Command.make("grades", {}, () =>
  Effect.gen(function* () {
    const { scoresUrl } = yield* CurrentConfig;
    const paths = yield* getUserPaths;
    // OpenRouter's catalog is public, so this request needs no API key.
    const backend = (yield* BackendTable).backends.get(openrouter.id);
    const baseUrlOverride = parseHttpUrl(
      Redacted.value((yield* CurrentConfig).env)[getUrlOverrideVariable(openrouter.id)] ?? "",
    );
    const pricesUrl = new URL(backend?.plan.listEndpoint?.path ?? "", baseUrlOverride ?? backend?.plan.baseUrl);
    const [scores, prices] = yield* Effect.all([fetchRows(scoresUrl, "models"), fetchRows(pricesUrl, "data")], {
      concurrency: "unbounded",
    });
    const { entries } = yield* (yield* Discovery).listModels();
    const modelScores = scoreModels(entries, scores, prices);
    const source = { capability: scoresUrl.href, price: pricesUrl.href };
    const metadata = { fetched_at: new Date().toISOString(), attribution: SCORES_ATTRIBUTION, source };
    const gradesJson = buildGradesFile(metadata, modelScores, yield* readGradeOverrides(paths.gradesFile));
    yield* (yield* UserFiles).writeFile(paths.gradesFile, serializeJsonFile(gradesJson));
    const grades = new Map(
      entries.flatMap((entry) => (entry.grade ? [[getUpstreamModelId(entry), entry.grade] as const] : [])),
    );
    const rows = Object.entries(modelScores).map(([id, row]) => formatGradeRow(id, grades.get(id), row));
    yield* Console.log(formatColumns([["MODEL", "GRADE", "SCORE", "IN/M", "OUT/M"], ...rows]));
    yield* Console.log(`\n${SCORES_ATTRIBUTION} (~ marks an estimate). Saved to ${paths.gradesFile}.`);
  }).pipe(withBackends),
).pipe(
  Command.withDescription("Show the model grades with public benchmark scores and prices. Uses no tokens."),
  Command.withExamples([{ command: "cc-proxy bench grades" }]),
);
