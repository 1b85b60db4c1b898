// Fixtures of home directories written by previous releases, one text file each. scripts/recordHomes.ts records them.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { readReleasedFile } from "../../scripts/lib/releases.ts";
import { deriveAccessKey } from "../../src/domain/secret.ts";
import type { Fake } from "./fakes/index.ts";

export interface HomeVariant {
  readonly version: string;
  readonly install: "npm" | "plugin";
  readonly profiles: 1 | 2;
}

export const HOME_VARIANTS: HomeVariant[] = ["1.0.0", "1.1.0", "1.2.0"].flatMap((version) =>
  (["npm", "plugin"] as const).flatMap((install) =>
    ([1, 2] as const).map((profiles) => ({ version, install, profiles })),
  ),
);

export const HOME_PROVIDER_IDS = ["glm", "claude"] as const;

/** Whether the release has the `roles` and `only` commands. */
export const hasRolesAndAllowlists = ({ version }: HomeVariant): boolean => !["1.0.0", "1.1.0"].includes(version);

/** The recorded session whose project, relative to the home, has an allowlist of only `glm`. */
export const RESTRICTED_SESSION = { id: "00000000-0000-4000-8000-000000000001", directory: "restricted project" };

/** The fixture directory that holds expected values rather than the user's files. */
export const EXPECTED_DIRECTORY = "expected";

/** Lists each profile's directory, relative to `home`, and the variables that select it. */
export const listProfiles = ({ profiles }: HomeVariant, home: string) =>
  [
    { directory: ".claude", variables: {} },
    { directory: ".claude-work", variables: { CLAUDE_CONFIG_DIR: join(home, ".claude-work") } },
  ].slice(0, profiles);

export const getFixturePath = ({ version, install, profiles }: HomeVariant): string =>
  join(import.meta.dirname, `../fixtures/homes/${version}-${install}-${profiles}.txt`);

/** Returns the values that differ between runs. A fixture stores each as `{{NAME}}`. */
export const buildPlaceholders = (home: string, port: number, fakes: ReadonlyArray<Fake>, secret?: string) => ({
  HOME: home.replaceAll("\\", "/"),
  NODE: process.execPath,
  ...(secret && { KEY: deriveAccessKey(secret.trim(), port) }),
  ...Object.fromEntries(fakes.map(({ providerId, origin }) => [providerId.toUpperCase(), origin])),
  PORT: String(port),
});

/** A fixture stores this marker in place of a file that is identical to the release's file `name`. */
export const formatCopyMarker = (name: string): string => `(a copy of ${name})`;

export const serializeFixture = (files: ReadonlyArray<readonly [name: string, text: string]>): string =>
  files.map(([name, text]) => `==> ${name} <==\n${text}\n`).join("");

/** Returns each file's content by its path relative to the home, with the placeholders not yet substituted. */
export function readFixture(variant: HomeVariant): Map<string, string> {
  const parts = readFileSync(getFixturePath(variant), "utf8").matchAll(/==> (.+?) <==\n(.*?)\n(?===> |$)/gs);
  return new Map(
    parts.map(([, name, text]) => {
      const original = /^\(a copy of (.+)\)$/.exec(text)?.[1];
      return [name, original ? readReleasedFile(variant.version, original) : text];
    }),
  );
}
