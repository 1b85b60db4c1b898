import { join } from "node:path";
import { markFileAsSaved } from "../../src/host/loadConfig.ts";
import { resolvePaths } from "../../src/host/paths.ts";
import { createUserHome, putFile } from "./harness.ts";
import {
  buildPlaceholders,
  EXPECTED_DIRECTORY,
  HOME_PROVIDER_IDS,
  type HomeVariant,
  listProfiles,
  readFixture,
} from "./homeFixture.ts";
import { runCli } from "./processes.ts";

/**
 * Restores the home that a previous release wrote after setup, a prompt and both benchmarks in each profile. No proxy
 * runs.
 */
export async function restorePreviousReleaseHome(
  variant: HomeVariant = { version: "1.0.0", install: "npm", profiles: 1 },
) {
  const user = await createUserHome([...HOME_PROVIDER_IDS]);
  const files = readFixture(variant);
  const values = buildPlaceholders(user.home, user.port, user.list, files.get(".claude/cc-proxy/secret"));
  const renderFile = (name: string) =>
    files.get(name)?.replace(/{{([A-Z]+)}}/g, (placeholder, key) => values[key] ?? placeholder);
  for (const name of files.keys())
    if (!name.startsWith(EXPECTED_DIRECTORY)) putFile(join(user.home, name), renderFile(name) ?? "");
  markFileAsSaved(user.paths.envFile);

  const profiles = listProfiles(variant, user.home).map(({ directory, variables }) => {
    const env = { ...user.env, ...variables };
    return {
      env,
      paths: resolvePaths(env),
      cli: (...args: string[]) => runCli(args, env),
      originalSettings: renderFile(`${EXPECTED_DIRECTORY}/${directory}/settings.json`),
      timings: renderFile(`${EXPECTED_DIRECTORY}/${directory}/timings.txt`),
      roles: renderFile(`${EXPECTED_DIRECTORY}/${directory}/roles.json`),
    };
  });
  return { ...user, profiles, usage: renderFile(`${EXPECTED_DIRECTORY}/usage.json`) };
}
