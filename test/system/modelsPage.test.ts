import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { pathToFileURL } from "node:url";
import { type Browser, chromium, type Page } from "playwright-core";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { generateModelFiles } from "../../scripts/generate/models.ts";
import { createTempHome, createUserHome, putFile, stubResponse } from "../support/harness.ts";

const XSS_PAYLOAD = `"><img src=x onerror="document.title='owned'"></script><script>document.title='owned'</script>&amp;`;

let browser: Browser;
beforeAll(async () => {
  const executablePath = process.env.PATH.split(delimiter)
    .map((directory) => join(directory, "chromium"))
    .find(existsSync);
  expect(executablePath, "chromium must be on the PATH").toBeDefined();
  browser = await chromium.launch({ executablePath });
}, 60_000);
afterAll(() => browser?.close());

const renderLivePage = async (cli, ...filterTerms: string[]) => (await cli("models", "--html", ...filterTerms)).stdout;

async function openPage(html: string) {
  const file = join(createTempHome(), "models.html");
  putFile(file, html);
  const page = await browser.newPage({
    permissions: ["clipboard-read", "clipboard-write"],
    viewport: { width: 1280, height: 720 },
  });
  onTestFinished(() => page.close());
  const [requests, errors] = [[], []];
  page.on("request", (request) => requests.push(request.url()));
  page.on("console", (message) => errors.push(message.text())).on("pageerror", (error) => errors.push(error));
  await page.goto(pathToFileURL(file).href);
  const getVisibleTexts = (selector: string) => page.locator(`tbody tr:not([hidden]) ${selector}`).allTextContents();
  return {
    page,
    requests,
    errors,
    getVisibleTexts,
    getModelNames: () => getVisibleTexts(".name"),
    searchModels: (query: string) => page.locator("input").fill(query),
    sortByColumn: (column: string) => page.locator("th button", { hasText: column }).click(),
    getRowText: (id: string) =>
      page
        .locator("tr", { hasText: `/model ${id}` })
        .first()
        .textContent(),
  };
}

const findWrappedWords = (page: Page) =>
  page.evaluate(() => {
    const splitWords = [];
    const textWalker = document.createTreeWalker(document.querySelector("tbody"), NodeFilter.SHOW_TEXT);
    while (textWalker.nextNode()) {
      for (const { 0: word, index } of textWalker.currentNode.textContent.matchAll(/[\w.]+/g)) {
        const range = new Range();
        range.setStart(textWalker.currentNode, index);
        range.setEnd(textWalker.currentNode, index + word.length);
        if (range.getClientRects().length > 1) splitWords.push(word);
      }
    }
    return splitWords;
  });

test("the models page supports search, sorting, copying, dark mode and a 360 px viewport, and escapes provider text", async () => {
  const { cli, fakes } = await createUserHome(["glm", "openrouter"]);
  stubResponse(fakes.openrouter, 200, {
    data: [{ id: "a/unknown" }, { id: `evil/${XSS_PAYLOAD}`, name: XSS_PAYLOAD, context_length: 500_000 }],
  });
  const { page, getModelNames, requests, errors } = await openPage(await renderLivePage(cli));

  expect(await getModelNames()).toContain(XSS_PAYLOAD);
  expect([await page.title(), await page.locator("img").count()]).toEqual(["cc-proxy models", 0]);
  expect(await page.locator("tr", { hasText: "evil/" }).locator("rect").getAttribute("width")).toBe("50%");

  await page.getByRole("button", { name: "Context" }).click();
  const getSampleNames = async () =>
    (await getModelNames()).filter((name) => /^(GLM-5.3|GLM-4.6|a.unknown)$/.test(name));
  expect(await getSampleNames()).toEqual(["GLM-5.3", "GLM-4.6", "a/unknown"]);
  await page.getByRole("button", { name: "Context" }).click();
  expect(await getSampleNames()).toEqual(["GLM-4.6", "GLM-5.3", "a/unknown"]);

  await page.getByRole("searchbox").fill("glm FLAGSHIP");
  expect(await getModelNames()).toEqual(["GLM-5.4"]);
  await page.locator(".copy:visible").click();
  await page.locator(".copied").waitFor();
  expect(await page.evaluate(() => navigator.clipboard.readText())).toBe("/model glm-5.4[1m]");
  await page.getByRole("searchbox").fill("");

  const getBackgroundColor = async (colorScheme) => {
    await page.emulateMedia({ colorScheme });
    return page.evaluate(() => getComputedStyle(document.body).backgroundColor);
  };
  expect(await getBackgroundColor("dark")).not.toBe(await getBackgroundColor("light"));
  await page.setViewportSize({ width: 360, height: 700 });
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBeLessThanOrEqual(360);
  expect([requests.length, errors]).toEqual([1, []]);
});

describe.each([
  ["the generated page", async () => generateModelFiles()["docs/models.html"]],
  [
    "the live page",
    async () => renderLivePage((await createUserHome(["glm", "deepseek", "qwen", "openrouter", "lmstudio"])).cli),
  ],
])("%s", (_, renderHtml) => {
  test("marks the cheapest route and the route of an unqualified id, and has a glossary", async () => {
    const { page, getRowText } = await openPage(await renderHtml());
    expect(await getRowText("deepseek-v4-pro")).toMatch(/unqualified deepseek-v4-pro routes here.*\$1.32 \/ \$3.96/);
    expect(await getRowText("deepseek-v4-pro")).not.toMatch(/cheapest|lowest/);
    expect(await getRowText("qwen:deepseek-v4-pro")).toContain("in your plan cheapest until the quota is exhausted");
    expect(await getRowText("qwen:deepseek-v4-pro")).not.toMatch(/routes here|free|\$0/);
    expect(await getRowText("deepseek/deepseek-v4-pro")).not.toMatch(/routes here|cheapest|1\.32/);
    expect(await page.locator("dt:visible").allTextContents()).toEqual(["Tiers", "Prices", "Grades", "[1m]"]);
  });

  test("sorts unknown values last in both directions", async () => {
    const { getVisibleTexts, sortByColumn } = await openPage(await renderHtml());
    for (const [column, columnNumber] of Object.entries({ Price: 3, Context: 4, Grade: 5 })) {
      for (const _direction of [1, 2]) {
        await sortByColumn(column);
        const isUnknown = (await getVisibleTexts(`td:nth-child(${columnNumber})`)).map((text) =>
          /unknown|ungraded/.test(text),
        );
        expect(isUnknown, column).toEqual(isUnknown.toSorted());
      }
    }
  });

  test("keeps the focused element below the sticky header", async () => {
    const { page } = await openPage(await renderHtml());
    await page.locator(".copy").last().focus();
    for (let pressCount = 0; pressCount < 20; pressCount++) {
      await page.keyboard.press("Shift+Tab");
      const gapPx = await page.evaluate(
        () =>
          document.activeElement.getBoundingClientRect().top -
          document.querySelector("th").getBoundingClientRect().bottom,
      );
      expect(gapPx).toBeGreaterThanOrEqual(0);
    }
  });

  test("matches normalized queries, offers a reset for an empty result, and restores the query after Back", async () => {
    const { page, getModelNames, searchModels, getVisibleTexts } = await openPage(await renderHtml());
    const allNames = await getModelNames();
    await searchModels("1M");
    expect(new Set(await getVisibleTexts("td:nth-child(4)"))).toEqual(new Set(["1M"]));
    for (const query of ["glm5.3", "z.ai"]) {
      await searchModels(query);
      expect(await getModelNames()).toContain("GLM-5.3");
      expect((await getModelNames()).filter((name) => !/glm/i.test(name))).toEqual([]);
    }
    const matchingNames = await getModelNames();
    await page.goto("about:blank");
    await page.goBack();
    await expect.poll(getModelNames).toEqual(matchingNames);
    expect(await page.locator("input").inputValue()).toBe("z.ai");

    await searchModels("no-such");
    expect(await page.getByText("No model matches").isVisible()).toBe(true);
    await page.getByRole("button", { name: "Show all models" }).click();
    expect([await getModelNames(), await page.locator("input:focus").inputValue()]).toEqual([allNames, ""]);
  });

  test("announces a successful and a denied clipboard write in the status region", async () => {
    const { page } = await openPage(await renderHtml());
    const getStatusText = () => page.locator("[role=status]").textContent();
    await page.locator(".copy").first().click();
    await expect.poll(getStatusText).toMatch(/^Copied \/model /);
    await page.evaluate(() => {
      navigator.clipboard.writeText = () => Promise.reject(new Error("refused"));
    });
    const secondButton = page.locator(".copy").nth(1);
    await secondButton.click();
    await expect.poll(getStatusText).toContain("Clipboard access failed");
    expect(await page.locator(".copied").count()).toBe(0);
    expect(await page.evaluate(() => getSelection().toString())).toBe(await secondButton.textContent());
  });

  test("finds a model by its id with the [1m] suffix, and by a pasted /model command", async () => {
    const { getModelNames, searchModels } = await openPage(await renderHtml());
    await searchModels("glm-5.4");
    const expectedNames = await getModelNames();
    expect(expectedNames).toContain("GLM-5.4");
    for (const query of ["glm-5.4[1m]", "/model GLM-5.4[1M]"]) {
      await searchModels(query);
      expect(await getModelNames(), query).toEqual(expectedNames);
    }
  });

  test("scrolls to the top after a click on the sticky header", async () => {
    const { page } = await openPage(await renderHtml());
    await page.evaluate(() => scrollTo(0, 1000));
    expect(await page.evaluate(() => scrollY)).toBe(1000);
    const { x, y } = await page.locator("th button", { hasText: "Price" }).boundingBox();
    await page.mouse.click(x + 10, y + 10);
    expect([await page.locator("th[aria-sort]").textContent(), await page.evaluate(() => scrollY)]).toEqual([
      "Price",
      0,
    ]);
  });

  test("wraps no word between 833 and 1024 px", async () => {
    const { page } = await openPage(await renderHtml());
    for (const width of [833, 900, 1024]) {
      await page.setViewportSize({ width, height: 700 });
      const scrollWidth = await page.evaluate(() => document.documentElement.scrollWidth);
      expect([await findWrappedWords(page), scrollWidth]).toEqual([[], width]);
    }
  });

  test("at 320 px, wraps no word and has tap targets of at least 44 px", async () => {
    const { page } = await openPage(await renderHtml());
    await page.setViewportSize({ width: 320, height: 700 });
    const wrappedWords = await findWrappedWords(page);
    expect([wrappedWords, await page.evaluate(() => document.documentElement.scrollWidth)]).toEqual([[], 320]);
    for (const button of await page.locator("th button").all()) {
      const { width, height } = await button.boundingBox();
      expect(Math.min(width, height)).toBeGreaterThanOrEqual(44);
    }
  });
});

test("with no plan, marks the lowest price and uses the CLI filter as the search query", async () => {
  const { cli } = await createUserHome(["deepseek", "openrouter"]);
  const { getRowText, getModelNames } = await openPage(await renderLivePage(cli, "deepseek-v4-pro"));
  expect(await getRowText("deepseek/deepseek-v4-pro")).toContain("$0.40 / $1.60 lowest price");
  expect(await getModelNames()).toHaveLength(2);
});

test("shows that an unqualified id routes to a reseller's plan if the model author is not configured", async () => {
  const { getRowText } = await openPage(await renderLivePage((await createUserHome(["qwen", "openrouter"])).cli));
  expect(await getRowText("qwen:deepseek-v4-pro")).toContain("unqualified deepseek-v4-pro routes here");
});

test("shows a warning and the built-in models for a catalog that returns 500", async () => {
  const { cli, fakes } = await createUserHome(["glm"]);
  stubResponse(fakes.glm, 500, {});
  const { page, getModelNames } = await openPage(await renderLivePage(cli));
  expect(await page.locator(".warning").textContent()).toMatch(/GLM error: HTTP 500.*doctor/);
  expect(await getModelNames()).toContain("GLM-5.3");
});

test("with no models, the page recommends `cc-proxy setup`", async () => {
  const { cli } = await createUserHome([], { PROXY_BACKEND_CLAUDE_URL: "not a URL" });
  const { page, errors } = await openPage(await renderLivePage(cli));
  expect(await page.locator(".empty:visible").textContent()).toMatch(/No models are available.*cc-proxy setup/);
  expect([await page.locator("table").count(), errors]).toEqual([0, []]);
});

test("sorts and searches 4,000 rows within 20 s", async () => {
  const { cli, fakes } = await createUserHome(["openrouter"]);
  const data = Array.from({ length: 4000 }, (_, index) => ({
    id: `bulk/model-${index}`,
    context_length: 8000 + index,
  }));
  stubResponse(fakes.openrouter, 200, { data });
  const { getModelNames, searchModels, sortByColumn, errors } = await openPage(await renderLivePage(cli));
  const startedAtMs = performance.now();
  await sortByColumn("Context");
  await searchModels("bulk");
  const matchingNames = await getModelNames();
  expect([matchingNames.length, matchingNames[0], errors]).toEqual([4000, "bulk/model-3999", []]);
  expect(performance.now() - startedAtMs).toBeLessThan(20_000);
});

test("marks excluded and unreachable models, and labels only an available route as the cheapest", async () => {
  const { cli, home } = await createUserHome(["deepseek", "qwen", "openrouter"], { GLM_API_KEY: "dummy" });
  putFile(join(home, ".cc-proxy-only"), "deepseek,openrouter,glm");
  const { getRowText } = await openPage(await renderLivePage(cli));
  expect(await getRowText("qwen:deepseek-v4-pro")).toContain("excluded by the allowlist");
  expect(await getRowText("qwen:deepseek-v4-pro")).not.toContain("cheapest");
  expect(await getRowText("glm-5.4")).toContain("backend unreachable");
  expect(await getRowText("deepseek/deepseek-v4-pro")).toContain("lowest price");
});
