// Parsing and editing of the `~/.env` file format.

import { parse } from "dotenv";
import type { Env } from "./config.ts";
import { normalizeVariableName } from "./config.ts";

export interface EnvFile {
  /** Absent if the file is missing or unreadable. */
  readonly text?: string | undefined;
  /** The parsed variables. Absent if the file's content is unknown. */
  readonly values?: Env;
  readonly error?: string;
}

/**
 * Returns the lines before the first NUL byte. PowerShell 5 appends UTF-16, and the preceding lines are still valid.
 */
const getUtf8Prefix = (text: string): string =>
  text.includes("\0") ? text.slice(0, text.lastIndexOf("\n", text.indexOf("\0")) + 1) : "";

export const formatEncodingError = (path: string, text: string): string => {
  const lineNumber = getUtf8Prefix(text).split("\n").length;
  return lineNumber === 1
    ? `${path} is not UTF-8 encoded. Save it as UTF-8.`
    : `${path} is not UTF-8 encoded from line ${lineNumber}, which PowerShell's >> operator can cause. Retype those lines in an editor.`;
};

/**
 * Parses `text`, and expands a key or URL that references another variable in the file, as in `GLM_API_KEY=${ZAI_KEY}`.
 */
const parseVariables = (text: string): Env => {
  const variables = parse(text);
  for (const [name, value] of Object.entries(variables)) {
    const referencedName = /_(KEY|URL)$/i.test(name) ? /^\$\{?(\w+)\}?$/.exec(value)?.[1] : undefined;
    if (referencedName && Object.hasOwn(variables, referencedName))
      variables[name] = variables[referencedName] ?? value;
  }
  return variables;
};

export const parseEnvFile = (path: string, text: string | undefined): EnvFile => {
  if (!text?.includes("\0")) return { text, values: parseVariables(text ?? "") };
  const utf8Prefix = getUtf8Prefix(text);
  return {
    text,
    error: formatEncodingError(path, text),
    ...(utf8Prefix !== "" && { values: parseVariables(utf8Prefix) }),
  };
};

/**
 * Returns whether the file may be partially written: a variable in `previousValues` is missing, or a value changed and
 * the final newline is missing.
 */
export const isPossiblyPartialWrite = ({ text = "", values }: EnvFile, previousValues: Env): boolean =>
  values !== undefined &&
  (Object.keys(previousValues).some((name) => values[name] === undefined) ||
    (!text.endsWith("\n") && Object.keys(values).some((name) => values[name] !== previousValues[name])));

const normalizeName = (name: string): string => name.replace(/[^a-z]/gi, "").toUpperCase();

/**
 * Returns a warning for each malformed or misspelled assignment to one of `knownNames`. Omits the value, which may be
 * an API key.
 */
export const findIgnoredLines = ({ text = "", values = {} }: EnvFile, knownNames: ReadonlyArray<string>): string[] =>
  text.split("\n").flatMap((line, index) => {
    const name = /^\s*(?:export\s+|set\s+|\$env:)?([\w-]+)/.exec(line)?.[1] ?? "";
    const expectedName = knownNames.find((variable) => normalizeName(variable) === normalizeName(name));
    if (expectedName === undefined || (name in values && normalizeVariableName(name) === expectedName)) return [];
    return `Line ${index + 1} is ignored. Write it as ${expectedName}=value.`;
  });

/**
 * Quotes `value` unless both a dotenv parser and a shell accept it unquoted. Uses the first quote character with which
 * dotenv returns `value` unchanged: in double quotes it expands `\n` and `\r`, which Windows paths contain.
 */
const quoteValue = (value: string): string => {
  if (/^[\w.,:/@+=-]*$/.test(value)) return value;
  const candidates = [...(value.includes("'") ? ['"'] : []), "'", "`"].map((quote) => quote + value + quote);
  return candidates.find((quotedValue) => parse(`NAME=${quotedValue}`).NAME === value) ?? `'${value}'`;
};

const PREVIOUS_VALUE_PREFIX = "# Before cc-proxy setup: ";

/** Builds a pattern that matches an assignment to `name`, in any spelling that normalizes to `name`. */
const buildAssignmentPattern = (name: string, suffixPattern = ""): RegExp => {
  const isCaseInsensitive = normalizeVariableName(name.toLowerCase()) === name;
  const namePattern = isCaseInsensitive ? name.replaceAll("_", "[_-]") : name;
  return new RegExp(
    `^(\\uFEFF?[ \\t]*(?:export[ \\t]+)?${namePattern})[ \\t]*[=:][ \\t]*(.*)$${suffixPattern}`,
    isCaseInsensitive ? "gim" : "gm",
  );
};

/**
 * Sets `variables` in the dotenv text `fileContent`. Keeps each replaced value as a comment, and preserves all other
 * lines.
 */
export const setEnvFileVariables = (fileContent: string, variables: Readonly<Record<string, string>>): string => {
  const newline = fileContent.includes("\r\n") ? "\r\n" : "\n";
  let text = fileContent;
  for (const [name, value] of Object.entries(variables)) {
    const assignment = buildAssignmentPattern(name);
    const separator = text === "" || text.endsWith("\n") ? "" : newline;
    text = assignment.test(text)
      ? text.replace(
          assignment,
          (_, assignmentPrefix, previousValue) =>
            `${assignmentPrefix}=${quoteValue(value)}${previousValue && `${newline}${PREVIOUS_VALUE_PREFIX}${name}=${previousValue}`}`,
        )
      : `${text}${separator}${name}=${quoteValue(value)}${newline}`;
  }
  return text;
};

/** Sets a variable, and keeps no previous value as a comment. An empty `value` removes the line. */
export const overwriteEnvFileVariable = (fileContent: string, name: string, value: string): string => {
  const text = fileContent.replace(new RegExp(`^${PREVIOUS_VALUE_PREFIX}${name}=.*\\r?\\n?`, "gm"), "");
  return value === ""
    ? text.replace(buildAssignmentPattern(name, "\\r?\\n?"), "")
    : setEnvFileVariables(text.replace(buildAssignmentPattern(name), "$1="), { [name]: value });
};
