import { matchesQuery } from "./query.ts";

export const PAGE_STYLE = `
:root { color-scheme: light dark; --background: #fbfaf7; --foreground: #1d2126; --muted: #5f6670; --border: #e2dfd7;
  --surface: #efece5; --accent: #1f6f5c; --warn: #9a4a00; }
@media (prefers-color-scheme: dark) { :root { --background: #14171a; --foreground: #e8e6e1; --muted: #9aa1aa; --border: #2a2f35;
  --surface: #20252a; --accent: #62c4a9; --warn: #f0b060; } }
* { box-sizing: border-box; }
[hidden] { display: none !important; }
body { margin: 0 auto; max-width: 78rem; padding: 1.5rem 1.25rem; background: var(--background); color: var(--foreground);
  font: 15px/1.45 system-ui, sans-serif; overflow-wrap: break-word; }
h1 { margin: 0; font-size: 1.6rem; }
p, small { color: var(--muted); }
small { display: block; }
summary { width: fit-content; padding: .2rem 0; color: var(--muted); cursor: pointer; }
dl { display: grid; grid-template-columns: auto 1fr; gap: .1rem 1rem; margin: .25rem 0 .5rem; font-size: .85rem; }
dt, b { font-weight: 600; }
dd { margin: 0; color: var(--muted); }
.warning, .unavailable { color: var(--warn); }
tr:has(.unavailable) :is(.name, .copy) { color: var(--muted); }
input { width: 100%; margin: .25rem 0 .75rem; padding: .6rem .8rem; border: 1px solid var(--border); border-radius: 8px;
  background: var(--surface); color: inherit; font: inherit; }
button { padding: 0; border: 0; background: none; color: inherit; font: inherit; text-align: left; cursor: pointer; }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 2px; }
table { width: 100%; border-collapse: collapse; table-layout: fixed; }
th, td { padding: .55rem .75rem .55rem 0; text-align: left; }
tr { border-bottom: 1px solid var(--border); }
th { position: sticky; top: 0; padding-block: 0; background: var(--background); color: var(--muted); font-size: .85rem; }
th button { width: 100%; min-height: 44px; }
/* The columns of single words have absolute widths, so that a narrow table does not break those words. */
th:first-child { width: 22%; }
th:nth-child(2) { width: 7.5rem; }
th:nth-child(3) { width: 16%; }
th:nth-child(4), th:nth-child(5) { width: 5.75rem; }
th[aria-sort] { color: var(--accent); }
th[aria-sort=ascending] button::after { content: " ↑"; }
th[aria-sort=descending] button::after { content: " ↓"; }
.name { font-weight: 600; }
.bar { display: block; width: 100%; height: 6px; margin-top: .2rem; border-radius: 3px; background: var(--surface); }
.bar rect { height: 100%; fill: var(--accent); }
.note { color: var(--accent); }
.part { display: inline-block; max-width: 100%; white-space: pre-wrap; vertical-align: top; }
/* The margin keeps a focused button clear of the sticky header. */
.copy { max-width: 100%; padding: .3rem .55rem; border-radius: 6px; background: var(--surface);
  font: .82rem ui-monospace, monospace; scroll-margin-block: 5rem; }
.copy:hover, .copied { color: var(--accent); }
.copied::after { content: " ✓" / ""; }
.empty { padding: 1.5rem 0; color: var(--foreground); }
.empty button { min-height: 44px; color: var(--accent); text-decoration: underline; }
#copy-result { position: fixed; inset: auto 1rem 1rem; width: fit-content; max-width: calc(100% - 2rem); margin: 0 auto;
  border-radius: 8px; background: var(--foreground); color: var(--background); pointer-events: none; }
#copy-result:not(:empty) { padding: .5rem .9rem; }
@media (max-width: 52rem) {
  body { padding: 1rem; }
  table, thead, tbody, dl { display: block; }
  summary { padding: .7rem 0; }
  dd { margin-bottom: .4rem; }
  tr { display: grid; grid-template-columns: repeat(2, minmax(0, 1fr)); padding: .5rem 0; }
  thead tr { display: flex; flex-wrap: wrap; gap: .4rem; }
  th, th:nth-child(n) { position: static; flex: auto; width: auto; padding: 0; }
  th:last-child { display: none; }
  th button { padding: 0 .7rem; border-radius: 8px; background: var(--surface); text-align: center; }
  td { padding-block: .2rem; }
  td:first-child, td:last-child { grid-column: 1 / -1; padding-right: 0; }
  .copy { width: 100%; min-height: 44px; }
}
`;

// The script only shows, hides and reorders existing rows, so provider-supplied text is never parsed as HTML or code.
export const PAGE_SCRIPT = `
const matchesQuery = ${matchesQuery};
const body = document.querySelector("tbody");
const rows = [...body.rows];
const search = document.querySelector("input");
const noMatch = document.querySelector(".empty");
const copyResult = document.querySelector("#copy-result");
const collator = new Intl.Collator("en", { numeric: true });

// Collapse the legend on narrow screens, where it would fill the viewport.
if (matchMedia("(max-width: 52rem)").matches) document.querySelector("details").open = false;

const applySearch = () => {
  for (const row of rows) row.hidden = !matchesQuery(row.dataset.search, search.value);
  const visibleCount = rows.filter((row) => !row.hidden).length;
  document.querySelector("output").textContent = visibleCount + " of " + rows.length + " models";
  noMatch.hidden = visibleCount > 0;
};
applySearch();
search.addEventListener("input", applySearch);
// After back navigation, the browser restores the search field asynchronously and may not fire an input event.
addEventListener("pageshow", () => setTimeout(applySearch));
noMatch.querySelector("button").addEventListener("click", () => {
  search.value = "";
  applySearch();
  search.focus();
});

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const header = button.parentElement;
    const isDescending = header.ariaSort ? header.ariaSort === "ascending" : "bestFirst" in header.dataset;
    for (const cell of header.parentElement.cells) cell.ariaSort = null;
    header.ariaSort = isDescending ? "descending" : "ascending";
    const compare = "numeric" in header.dataset ? (a, b) => a - b : collator.compare;
    const getSortKey = (row) => row.cells[header.cellIndex].dataset.key;
    const sortableRows = rows.filter((row) => getSortKey(row) !== undefined);
    sortableRows.sort((a, b) => compare(getSortKey(a), getSortKey(b)) * (isDescending ? -1 : 1));
    // Reordering thousands of rows is much faster after they are detached from the DOM.
    body.replaceChildren();
    body.append(...sortableRows, ...rows.filter((row) => getSortKey(row) === undefined));
    scrollTo({ top: 0 });
  });
}

let hideResultTimer;
body.addEventListener("click", async ({ target }) => {
  const button = target.closest(".copy");
  if (!button) return;
  clearTimeout(hideResultTimer);
  document.querySelector(".copied")?.classList.remove("copied");
  try {
    await navigator.clipboard.writeText(button.textContent);
    button.classList.add("copied");
    copyResult.textContent = "Copied " + button.textContent;
    hideResultTimer = setTimeout(() => copyResult.replaceChildren(), 5000);
  } catch {
    getSelection().selectAllChildren(button);
    copyResult.textContent = "Clipboard access failed. The command is selected: press Ctrl+C or ⌘C.";
  }
});
`;
