// Lists and bounds a directory that contains one record file for each session.

import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { getModifiedTime, tryOrUndefined } from "./fs.ts";

export const MAX_SESSION_RECORDS = 1000;

const listFiles = (directory: string): string[] =>
  (tryOrUndefined(() => readdirSync(directory)) ?? []).map((name) => join(directory, name));

const sortNewestFirst = (files: ReadonlyArray<string>): string[] =>
  files
    .map((file) => ({ file, writtenAt: getModifiedTime(file) ?? 0 }))
    .sort((a, b) => b.writtenAt - a.writtenAt)
    .map(({ file }) => file);

/** Lists the files in `directory`, the most recently written first. */
export const listRecordFiles = (directory: string): string[] => sortNewestFirst(listFiles(directory));

/** Deletes the oldest files in `directory`, other than `retainedFile`, until `MAX_SESSION_RECORDS` remain. */
export const pruneRecordFiles = (directory: string, retainedFile?: string): void => {
  const files = listFiles(directory);
  const excessCount = files.length - MAX_SESSION_RECORDS;
  if (excessCount <= 0) return;
  for (const file of sortNewestFirst(files.filter((file) => file !== retainedFile)).slice(-excessCount))
    tryOrUndefined(() => rmSync(file));
};
