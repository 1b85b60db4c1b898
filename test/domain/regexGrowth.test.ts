import { globSync, readFileSync } from "node:fs";
import { stripTypeScriptTypes } from "node:module";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { runInNewContext } from "node:vm";
import { expect, test, vi } from "vitest";
import { parseAst } from "vitest/node";
import { Random } from "../support/random.ts";
import { findSuperlinearInput } from "../support/regexGrowth.ts";

// Only exponential backtracking reaches this timeout. Vitest's own timeout cannot interrupt synchronous code.
const SEARCH_TIMEOUT_MS = 30_000;

const searchPattern = (pattern: RegExp) =>
  runInNewContext(
    "search()",
    { search: () => findSuperlinearInput(pattern, new Random(1)) },
    { timeout: SEARCH_TIMEOUT_MS },
  );

const collectLiterals = (node: unknown, patterns: RegExp[] = []): RegExp[] => {
  if (node instanceof RegExp) patterns.push(node);
  else if (typeof node === "object" && node) for (const child of Object.values(node)) collectLiterals(child, patterns);
  return patterns;
};

/** Returns the regexes that `action` creates with `new RegExp`. */
const collectConstructed = async (action: () => unknown): Promise<RegExp[]> => {
  const patterns: RegExp[] = [];
  const construct = (target: RegExpConstructor, [source, flags]: string[]) => {
    const pattern = new target(source, flags);
    if (new Error().stack?.split("\n")[2].includes(resolve("src"))) patterns.push(pattern);
    return pattern;
  };
  vi.stubGlobal("RegExp", new Proxy(RegExp, { construct }));
  try {
    await action();
  } finally {
    vi.unstubAllGlobals();
  }
  return patterns;
};

const describeFailures = (label: string, patterns: RegExp[]) =>
  patterns.flatMap((pattern) => {
    const input = searchPattern(pattern);
    return input ? [`${label}: ${pattern} on ${JSON.stringify(input)}`] : [];
  });

test.each([/^x-anthropic-billing-header:.*\s*$/, / \([^)]*\)$/, /quota.*exceeded/])(
  "the search finds a superlinear input for %s",
  (pattern) => expect(searchPattern(pattern)).toBeDefined(),
);

test("every regex literal in src/ takes linear time", () => {
  const files = globSync("src/**/*.ts").map((path) => ({
    path,
    patterns: collectLiterals(parseAst(stripTypeScriptTypes(readFileSync(path, "utf8")))),
  }));
  expect(files.flatMap(({ patterns }) => patterns).length).toBeGreaterThan(100);
  expect(files.flatMap(({ path, patterns }) => describeFailures(path, patterns)).join("\n")).toBe("");
});

test("every regex that src/domain/ constructs on import or for a dotenv file takes linear time", async () => {
  const patterns = await collectConstructed(async () => {
    // The query evaluates the module again, because another file in this worker may have imported it.
    for (const path of globSync("src/domain/**/*.ts"))
      if (/new RegExp|\.source\b|domain\/response/.test(path + readFileSync(path, "utf8")))
        await import(`${pathToFileURL(path)}?fresh`);
    (await import("../../src/domain/envFile.ts")).setEnvFileVariables("GLM_API_KEY=a\n", { GLM_API_KEY: "b" });
  });
  expect(patterns.length).toBeGreaterThan(5);
  expect(describeFailures("new RegExp", patterns).join("\n")).toBe("");
});
