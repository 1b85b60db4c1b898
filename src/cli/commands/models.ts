import { join } from "node:path";
import { styleText } from "node:util";
import * as Console from "effect/Console";
import * as Argument from "effect/cli/Argument";
import * as Command from "effect/cli/Command";
import * as Effect from "effect/Effect";
import type { UnavailableReasons } from "../../domain/models/availability.ts";
import { type PageListing, renderModelsPage } from "../../domain/models/page.ts";
import { buildSearchText, type ModelListing, matchesQuery, toModelList } from "../../domain/models/query.ts";
import type { ModelEntry } from "../../domain/models/schema.ts";
import { formatBillingHint } from "../../domain/providers/hints.ts";
import { TIER, TIER_NAMES } from "../../domain/providers/provider.ts";
import { formatColumns, formatContextWindow, quoteText } from "../../domain/text.ts";
import { BackendTable } from "../../services/ConfigStore.ts";
import { Discovery } from "../../services/Discovery.ts";
import { Environment } from "../../services/Environment.ts";
import { UserFiles } from "../../services/UserFiles.ts";
import { printWarning } from "../color.ts";
import { makeBooleanFlag } from "../flags.ts";
import { listModelsWithAvailability } from "../modelAvailability.ts";
import { CommandError, printJson, withBackends } from "../runtime.ts";

const formatModelTable = (entries: ReadonlyArray<ModelEntry>, unavailableReasons: UnavailableReasons): string => {
  const notes = entries.map(({ id, usable }) => (usable === false ? "not for chat" : unavailableReasons.get(id)));
  const [header = "", ...lines] = formatColumns([
    ["MODEL", "ROUTE", "CONTEXT", "TIER", "GRADE", notes.some(Boolean) ? "NOTE" : ""],
    ...entries.map(({ id, provider, tier, context_window, grade }, index) => [
      id,
      provider,
      context_window ? formatContextWindow(context_window) : "-",
      TIER_NAMES[tier] ?? "-",
      grade ?? "-",
      notes[index] ?? "",
    ]),
  ]).split("\n");
  return [
    styleText("bold", header),
    ...lines.map((line, index) => (notes[index] ? styleText("dim", line) : line)),
  ].join("\n");
};

const filterEntries = ({ entries }: ModelListing, query: string): ModelEntry[] =>
  entries.filter((entry) => matchesQuery(buildSearchText(entry), query));

const outputModelsPage = Effect.fnUntraced(function* (listing: PageListing, query: string) {
  const page = renderModelsPage(yield* BackendTable, listing, "Models reported by your configured backends.", query);
  const { env, paths } = yield* Environment;
  // Slash command output (`CLAUDE_PLUGIN_ROOT` is set) is displayed to the user like TTY output, so save the HTML to a
  // file in both cases.
  if (!process.stdout.isTTY && !env.CLAUDE_PLUGIN_ROOT) return yield* Console.log(page.trimEnd());
  const path = join(paths.stateDir, "models.html");
  yield* (yield* UserFiles).writeFile(path, page);
  yield* Console.log(`Open ${path}`);
});

export const modelsCommand = Command.make(
  "models",
  {
    filterTerms: Argument.String("filter").pipe(
      Argument.withDescription("Search terms that each listed model must match."),
      Argument.variadic(),
    ),
    json: makeBooleanFlag("json", "Print the list in the format of GET /v1/models."),
    html: makeBooleanFlag(
      "html",
      "Generate an HTML page of the models. Saved to a file if stdout is a terminal, otherwise printed.",
    ),
  },
  Effect.fnUntraced(function* ({ filterTerms, json, html }) {
    const query = filterTerms.join(" ");
    if (json) {
      const listing = yield* (yield* Discovery).listModels();
      return yield* printJson(toModelList({ ...listing, entries: filterEntries(listing, query) }));
    }
    const listing = yield* listModelsWithAvailability;
    for (const { provider, message } of listing.errors)
      yield* printWarning(`${provider}: ${message}. Run \`cc-proxy doctor\` for details.`);
    if (html) return yield* outputModelsPage(listing, query);
    if (listing.entries.length === 0)
      return yield* new CommandError({
        reason: "No models are available.",
        hint: "Run `cc-proxy setup` to add a backend, or `cc-proxy doctor` to check the configured backends.",
      });
    const entries = filterEntries(listing, query);
    if (entries.length === 0) {
      return yield* new CommandError({
        reason: `No model matches ${quoteText(query)}.`,
        hint: "Only configured backends are listed.",
      });
    }
    yield* Console.log(formatModelTable(entries, listing.unavailableReasons));
    const unknownTierProviders = entries.filter(({ tier }) => tier === TIER.unknown).map(({ provider }) => provider);
    if (unknownTierProviders.length > 0) yield* Console.error(formatBillingHint(unknownTierProviders));
  }, withBackends),
).pipe(
  Command.withDescription("List the available models. Does not require a running proxy."),
  Command.withExamples([
    { command: "cc-proxy models glm 1M", description: "List GLM models with a context window of 1M tokens" },
    { command: "cc-proxy models --html", description: "Compare prices in a browser" },
  ]),
);
