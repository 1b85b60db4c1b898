import { hash } from "node:crypto";
import { TIER, TIER_NAMES } from "../providers/provider.ts";
import type { RoutingTable } from "../routing/route.ts";
import { escapeControlCharacters, formatContextWindow } from "../text.ts";
import { PRICES_DATE } from "../usage/prices.ts";
import type { UnavailableReasons } from "./availability.ts";
import { GRADES } from "./catalog.ts";
import { BASE_CONTEXT_WINDOW, EXTENDED_CONTEXT_WINDOW, withContextSuffix } from "./id.ts";
import { isPrepaid, type ModelOffer, sumPrices, toModelOffers } from "./offers.ts";
import { PAGE_SCRIPT, PAGE_STYLE } from "./pageAssets.ts";
import type { ModelListing } from "./query.ts";
import { buildSearchText, getBackendDisplayName } from "./query.ts";
import type { CatalogError } from "./schema.ts";

export interface PageListing extends ModelListing {
  /** Absent for the page in the documentation, which describes no particular user. */
  readonly unavailableReasons?: UnavailableReasons;
}

const LEGEND_HTML = `<dl>
<dt>Tiers</dt><dd>The billing type: <b>your login</b> and a <b>prepaid plan</b> consume a quota, <b>metered</b> and <b>reseller</b> backends bill per token, and <b>local</b> models run on your machine. For <b>billing unknown</b>, set the billing mode in <code>~/.env</code>, such as <code>PROXY_BILLING=glm:plan,claude:metered</code>.</dd>
<dt>Prices</dt><dd>US dollars per million tokens, input / output. Model authors' list prices are as of ${PRICES_DATE}.</dd>
<dt>Grades</dt><dd>A model's rank among its author's models: <b>Flagship</b>, then <b>Strong</b>, then <b>Specialist</b>. Grades are not comparable across authors.</dd>
<dt><code>[1m]</code></dt><dd>Lets Claude Code use more than ${formatContextWindow(BASE_CONTEXT_WINDOW)} tokens of context. The Context column shows the model's actual context window.</dd>
</dl>`;

const CHEAPEST_LABELS = {
  prepaid: "cheapest until the quota is exhausted",
  "lowest price": "lowest price",
  "lowest known price": "lowest known price",
};

const escapeHtml = (text: string): string =>
  escapeControlCharacters(text).replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);

/** Renders `id` so that it wraps after `/` or `:`, and inside a segment only if that segment is wider than the line. */
const renderWrappableId = (id: string): string =>
  id
    .split(/(?<=[/:])/)
    .map((part) => `<span class="part">${escapeHtml(part)}</span>`)
    .join("");

const toCspHash = (source: string): string => `'sha256-${hash("sha256", source, "base64")}'`;

/** Renders a table cell. A cell whose `sortKey` is `undefined` has an unknown value and sorts last. */
const renderCell = (sortKey: string | number | undefined, html: string): string =>
  `<td${sortKey === undefined ? "" : ` data-key="${escapeHtml(String(sortKey))}"`}>${html}</td>`;

const renderContextWindowBar = (tokens: number): string =>
  `${formatContextWindow(tokens)}<svg class="bar" aria-hidden="true"><rect width="${Math.min(100, Math.round((100 * tokens) / EXTENDED_CONTEXT_WINDOW))}%"/></svg>`;

const formatDollars = (amount: number): string =>
  `$${amount.toLocaleString("en", { minimumFractionDigits: 2, maximumFractionDigits: 4 })}`;

const renderPriceCell = ({ entry, price, cheapestReason }: ModelOffer): string => {
  const label = cheapestReason ? ` <small class="note">${CHEAPEST_LABELS[cheapestReason]}</small>` : "";
  // Negative keys sort local and prepaid models, which have no marginal cost, before every price.
  if (entry.tier === TIER.local) return renderCell(-2, "your machine");
  if (isPrepaid(entry)) return renderCell(-1, `in your plan${label}`);
  if (price === undefined) return renderCell(undefined, "<small>price unknown</small>");
  const offPeak = price.isHalvedOffPeak ? " <small>half off-peak</small>" : "";
  return renderCell(
    sumPrices(price),
    `${formatDollars(price.input)} / ${formatDollars(price.output)}${offPeak}${label}`,
  );
};

const renderRow = (offer: ModelOffer): string => {
  const { id, display_name, provider, tier, grade, context_window: contextWindow } = offer.entry;
  const backend = getBackendDisplayName(provider);
  const unqualifiedIdNote = offer.unqualifiedId
    ? ` <small class="note">unqualified <code>${renderWrappableId(offer.unqualifiedId)}</code> routes here</small>`
    : "";
  const unavailableNote = offer.unavailableReason
    ? ` <small class="unavailable">${escapeHtml(offer.unavailableReason)}</small>`
    : "";
  const cells = [
    renderCell(
      display_name,
      `<span class="name">${renderWrappableId(display_name)}</span>${unavailableNote}${unqualifiedIdNote}`,
    ),
    renderCell(`${tier} ${backend}`, `${escapeHtml(backend)} <small>${TIER_NAMES[tier]}</small>`),
    renderPriceCell(offer),
    renderCell(contextWindow, contextWindow ? renderContextWindowBar(contextWindow) : "<small>context unknown</small>"),
    renderCell(grade && GRADES.length - GRADES.indexOf(grade), grade ?? "<small>ungraded</small>"),
    `<td><button class="copy" title="Copy">/model ${renderWrappableId(withContextSuffix(id, contextWindow))}</button></td>`,
  ];
  return `<tr data-search="${escapeHtml(buildSearchText(offer.entry))}">${cells.join(" ")}</tr>`;
};

const renderWarning = ({ provider, message }: CatalogError): string =>
  `<p class="warning">${escapeHtml(getBackendDisplayName(provider))} error: ${escapeHtml(message)}. Its models may be missing from this list. Run <code>cc-proxy doctor</code> for details.</p>\n`;

const NO_MODELS_HTML = `<p class="empty">No models are available. Run <code>cc-proxy setup</code> to add a backend, or <code>cc-proxy doctor</code> to check the configured backends.</p>`;

const renderModelTable = (
  offers: ReadonlyArray<ModelOffer>,
  query: string,
): string => `<details open><summary>How to read this page</summary>${LEGEND_HTML}</details>
<input type="search" aria-label="Search" placeholder="Search: glm, z.ai, 1M, flagship" value="${escapeHtml(query)}">
<small><output></output></small>
<table>
<thead><tr><th><button>Model</button></th><th><button>Backend</button></th><th data-numeric><button>Price</button></th><th data-numeric data-best-first><button>Context</button></th><th data-numeric data-best-first><button>Grade</button></th><th>In Claude Code</th></tr></thead>
<tbody>
${offers.map(renderRow).join("\n")}
</tbody>
</table>
<p class="empty" hidden>No model matches all search terms. <button>Show all models</button></p>
<p id="copy-result" role="status"></p>
<script>${PAGE_SCRIPT}</script>`;

/** Renders the model list as a self-contained HTML page. `query` is the initial value of the search field. */
export const renderModelsPage = (
  table: RoutingTable,
  { entries, errors, unavailableReasons }: PageListing,
  source: string,
  query = "",
): string => {
  const usableEntries = entries.filter((entry) => entry.usable !== false);
  return `<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="content-security-policy" content="default-src 'none'; style-src ${toCspHash(PAGE_STYLE)}; script-src ${toCspHash(PAGE_SCRIPT)}">
<title>cc-proxy models</title>
<style>${PAGE_STYLE}</style>
<h1>Choose a model</h1>
<p>${escapeHtml(source)} Click a <code>/model</code> command to copy it, then paste it into Claude Code.</p>
${errors.map(renderWarning).join("")}${usableEntries.length > 0 ? renderModelTable(toModelOffers(table, usableEntries, unavailableReasons), query) : NO_MODELS_HTML}
</html>
`;
};
