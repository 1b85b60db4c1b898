// The model that last answered each recent session. The proxy writes the file, and the statusline reads it.

import { writeFileSync } from "node:fs";
import { setBounded } from "../domain/boundedMap.ts";
import { asArray, asString, getField } from "../domain/json/accessors.ts";
import type { Paths } from "../domain/paths.ts";
import { tryOrUndefined, tryReadJson } from "./fs.ts";

const MAX_SESSIONS = 100;

/** The labels that this process has written, by session id. */
const savedLabels = new Map<string, string>();

const readEntries = ({ sessionModelsFile }: Paths) => asArray(tryReadJson(sessionModelsFile));

/** Returns the label of the model that last answered `session`, such as `glm-5.3 via glm`. */
export const readSessionModel = (paths: Paths, session: string): string | undefined =>
  asString(
    getField(
      readEntries(paths).find((entry) => getField(entry, "session") === session),
      "label",
    ),
  );

/** Accesses the file only if `label` differs from the previous one of `session`. */
export const saveSessionModel = (paths: Paths, session: string, label: string): void => {
  if (savedLabels.get(session) === label) return;
  setBounded(savedLabels, session, label, MAX_SESSIONS);
  const otherEntries = readEntries(paths).filter((entry) => getField(entry, "session") !== session);
  const entries = [...otherEntries, { session, label }].slice(-MAX_SESSIONS);
  tryOrUndefined(() => writeFileSync(paths.sessionModelsFile, JSON.stringify(entries), { mode: 0o600 }));
};
