import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { ROOT } from "../scripts/lib/root.ts";
import { createUserHome } from "./support/harness.ts";

const pages = [".", "docs"].flatMap((directory) =>
  readdirSync(join(ROOT, directory))
    .filter((name) => name.endsWith(".md"))
    .map((name) => join(directory, name)),
);

const readHeadingAnchors = (file) =>
  Array.from(readFileSync(file, "utf8").matchAll(/^#+ (.*)/gm), ([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

test.each(pages)("every relative link in %s resolves to an existing file and anchor", (page) => {
  const pagePath = join(ROOT, page);
  const brokenLinks = [...readFileSync(pagePath, "utf8").matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].filter(
    ([, path, anchor]) => {
      const file = path ? join(dirname(pagePath), path) : pagePath;
      return !existsSync(file) || (anchor && !readHeadingAnchors(file).includes(anchor));
    },
  );
  expect(brokenLinks.map(([link]) => link)).toEqual([]);
});

test.each(pages)("every link in %s that is labeled with a source file name targets that file", (page) => {
  const mislabeledLinks = [...readFileSync(join(ROOT, page), "utf8").matchAll(/\[`([^`]+\.ts)`\]\(([^)]+)\)/g)].filter(
    ([, label, path]) => !`/${path}`.endsWith(`/${label}`),
  );
  expect(mislabeledLinks.map(([link]) => link)).toEqual([]);
});

test("docs/CLI.md names every command and flag in the completion script", async () => {
  const { stdout } = await (await createUserHome([])).cli("--completions", "fish");
  const commands = Array.from(stdout.matchAll(/__fish_use_subcommand' -f -a '([\w-]+)'/g), ([, name]) => name);
  const flags = Array.from(stdout.matchAll(/ -l (?!no-|help )([\w-]+)/g), ([, name]) => `--${name}`);
  expect([commands, flags]).toEqual([expect.arrayContaining(["probe"]), expect.arrayContaining(["--key-command"])]);
  const page = readFileSync(join(ROOT, "docs/CLI.md"), "utf8");
  const documentedNames = new Set(page.match(/--[\w-]+|(?<=cc-proxy )\w+/g));
  expect([...new Set([...commands, ...flags]).difference(documentedNames)]).toEqual([]);
});
