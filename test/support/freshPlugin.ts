import { cpSync, globSync, rmSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { generatePluginFiles } from "../../scripts/generate/plugin.ts";
import { buildBundles } from "../../scripts/lib/bundler.ts";
import { ROOT } from "../../scripts/lib/root.ts";
import { COMPILE_CACHE_DIRECTORY, FRESH_PLUGIN, IS_MODULE_OFF } from "./processes.ts";

const MAX_COMPILE_CACHE_BYTES = 200_000_000;

/** Node keys the cache by path and evicts nothing, so each bundle in a temporary home directory adds an entry. */
function clearOversizedCompileCache() {
  const sizes = globSync("*/*", { cwd: COMPILE_CACHE_DIRECTORY }).map(
    (file) => statSync(join(COMPILE_CACHE_DIRECTORY, file), { throwIfNoEntry: false })?.size ?? 0,
  );
  if (sizes.reduce((total, size) => total + size, 0) > MAX_COMPILE_CACHE_BYTES)
    rmSync(COMPILE_CACHE_DIRECTORY, { recursive: true, force: true });
}

/** Builds the bundles from the working tree, so that tests do not run on the committed ones. */
export default async function buildFreshPlugin() {
  clearOversizedCompileCache();
  cpSync(join(ROOT, "plugin"), FRESH_PLUGIN, { recursive: true });
  writeFileSync(join(FRESH_PLUGIN, "hooks/hooks.json"), generatePluginFiles()["plugin/hooks/hooks.json"]);
  await buildBundles(join(FRESH_PLUGIN, "dist"));
  if (IS_MODULE_OFF) writeFileSync(join(FRESH_PLUGIN, "dist/module.js"), "export function register() {}\n");
}
