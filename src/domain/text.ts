const MAX_QUOTE_LENGTH = 200;

const isInsideSurrogatePair = (text: string, index: number): boolean => (text.codePointAt(index - 1) ?? 0) > 0xffff;

/** Returns the first `maxLength` UTF-16 code units of `text`, or one fewer if that would split a surrogate pair. */
export const takePrefix = (text: string, maxLength: number): string =>
  text.slice(0, maxLength - Number(isInsideSurrogatePair(text, maxLength)));

/** Returns the last `maxLength` UTF-16 code units of `text`, or one fewer if that would split a surrogate pair. */
export const takeSuffix = (text: string, maxLength: number): string => {
  const startIndex = Math.max(text.length - maxLength, 0);
  return text.slice(startIndex + Number(isInsideSurrogatePair(text, startIndex)));
};

/** Truncates untrusted `text` to `MAX_QUOTE_LENGTH` characters, for a log line or a message. */
export const truncateText = (text: string): string =>
  text.length > MAX_QUOTE_LENGTH ? `${takePrefix(text, MAX_QUOTE_LENGTH)}…` : text;

/** Escapes control and bidirectional characters in untrusted `text`, so that a terminal does not interpret them. */
export const escapeControlCharacters = (text: string): string =>
  text.replace(
    // biome-ignore lint/suspicious/noControlCharactersInRegex: the pattern must match control characters
    /[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

/** Like `escapeControlCharacters`, but keeps line breaks. Serialized JSON stays valid, and keeps its value. */
export const escapeLines = (text: string): string => text.split(/\r?\n/).map(escapeControlCharacters).join("\n");

export const quoteText = (text: string): string => `"${escapeControlCharacters(truncateText(text))}"`;

/**
 * Formats `rows` as aligned columns, with every cell escaped. `rightAligned` lists the indexes of right-aligned
 * columns.
 */
export const formatColumns = (
  rows: ReadonlyArray<ReadonlyArray<string>>,
  rightAligned: ReadonlyArray<number> = [],
): string => {
  const cells = rows.map((row) => row.map(escapeControlCharacters));
  const widths: number[] = [];
  for (const row of cells) {
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  }
  const padCell = (cell: string, column: number) =>
    cell[rightAligned.includes(column) ? "padStart" : "padEnd"](widths[column] ?? 0);
  return cells.map((row) => row.map(padCell).join("  ").trimEnd()).join("\n");
};

export const formatContextWindow = (tokens: number): string =>
  tokens >= 1e6 ? `${Math.round(tokens / 1e6)}M` : `${Math.round(tokens / 1e3)}K`;

export const formatDuration = (milliseconds: number): string => {
  if (!(milliseconds > 0)) return "now";
  const minutes = Math.floor(milliseconds / 60_000);
  if (minutes < 60) return `${minutes}m`;
  const hours = Math.floor(minutes / 60);
  if (hours < 48) return `${hours}h${minutes % 60 === 0 ? "" : `${minutes % 60}m`}`;
  return `${Math.floor(hours / 24)}d${hours % 24 === 0 ? "" : `${hours % 24}h`}`;
};

export const serializeJsonFile = (value: unknown): string => `${JSON.stringify(value, null, 2)}\n`;

/** Returns a case-insensitive pattern that matches any of `patterns`. */
export const combinePatterns = (...patterns: RegExp[]): RegExp =>
  new RegExp(patterns.map(({ source }) => source).join("|"), "i");

/** Returns the number of insertions, deletions, substitutions and adjacent transpositions from `source` to `target`. */
const computeEditDistance = (source: string, target: string): number => {
  let secondPreviousRow: number[] = [];
  let previousRow = Array.from({ length: target.length + 1 }, (_, column) => column);
  for (let index = 0; index < source.length; index++) {
    const row = [index + 1];
    for (let column = 0; column < target.length; column++) {
      const isTransposition = source[index] === target[column - 1] && source[index - 1] === target[column];
      row.push(
        Math.min(
          (row[column] ?? 0) + 1,
          (previousRow[column + 1] ?? 0) + 1,
          (previousRow[column] ?? 0) + Number(source[index] !== target[column]),
          isTransposition ? (secondPreviousRow[column - 1] ?? 0) + 1 : Infinity,
        ),
      );
    }
    [secondPreviousRow, previousRow] = [previousRow, row];
  }
  return previousRow[target.length] ?? 0;
};

const MAX_EDIT_DISTANCE = 3;

/**
 * Returns the first of `candidates` with the lowest case-insensitive edit distance to `text`, or `undefined` if each
 * needs more than one edit per three characters or `MAX_EDIT_DISTANCE` edits. Lengths are compared first, so the cost
 * does not depend on the length of an untrusted `text`.
 */
export const findClosestMatch = (text: string, candidates: Iterable<string>): string | undefined => {
  let maxDistance = Math.min(Math.floor(text.length / 3), MAX_EDIT_DISTANCE);
  let closestMatch: string | undefined;
  for (const candidate of candidates) {
    if (Math.abs(candidate.length - text.length) > maxDistance) continue;
    const distance = computeEditDistance(text.toLowerCase(), candidate.toLowerCase());
    if (distance <= maxDistance) [closestMatch, maxDistance] = [candidate, distance - 1];
  }
  return closestMatch;
};
