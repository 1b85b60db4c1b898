// Reads from a request body which paths its session has worked in or loaded. Claude Code states them in the prompt.

import { asString, parseJson } from "../json/accessors.ts";
import { type JsonDocument, type NodeIndex, ROOT } from "../json/document.ts";

const REMINDER_PREFIX = "<system-reminder>";
const SUMMARY_PREFIX = "This session is being continued";
// The patterns match JSON source text, in which a line break is `\n`, so that a long text need not be decoded.
const ENVIRONMENT_LINE_PATTERN = /\\n - Primary working directory: ((?:[^\\"]|\\[^nr]){1,4096})/g;
/** With `--bare`, the directory is a line of the system prompt. */
const BARE_LINE_PATTERN = /(?:^"|\\n)CWD: ((?:[^\\"]|\\[^nr]){1,4096})/g;
const CD_COMMAND_PATTERN = /working directory has changed to ((?:[^\\"]|\\[^nr]){1,4096}?) \(via \/cd\)/g;
/** A `CLAUDE.md`, or a file that it imports. */
const INSTRUCTION_FILE_PATTERN =
  /\\nContents of ((?:[^\\"]|\\[^nr]){1,4096}?) \((?:user's private )?project instructions/g;
/** The client lists the skills of each `--add-dir` directory in every request. */
const ADDED_DIRECTORIES_PATTERN = / - Additional working directories:((?:\\n {2}- (?:[^\\"]|\\[^nr]){1,4096}){1,256})/g;
/** The client expands an `@directory` mention to a Bash call with this description, without a module event. */
const LISTED_DIRECTORY_PATTERN = /\\"description\\":\\"Lists files in ((?:[^\\"]|\\\\){1,4096})\\"/g;
const MODEL_LINE_PATTERN =
  /You are powered by the model (?:named [^\\"]{1,200}? The exact model ID is )?([^\\" ]{1,256})\.(?=[\\" ])/g;
/** Every match of the path patterns above contains one of these. */
const PATH_MARKERS = ["working director", "CWD: ", "Contents of ", "Lists files in "];
/** A longer text is decoded only if it contains a marker, because the copies are outside the memory budget. */
const MAX_UNCHECKED_TEXT_BYTES = 1_000_000;
const DIRECTORY_CHANGE_PATTERN = /^(?=.*\)$)(.+?) \(was ((?:\/|[a-z]:[/\\]|\\\\).*)\)$/i;
const EXCERPT_PATTERN = /^.{1,2000}/su;

/** Returns the string nodes of `content`, which is a string or a list of blocks. Tool results are not included. */
const listTextNodes = (json: JsonDocument, content: NodeIndex | undefined): NodeIndex[] => {
  if (json.isString(content)) return [content];
  const nodes: NodeIndex[] = [];
  for (const block of json.getItems(content)) {
    const text = json.get(block, "text");
    if (json.isString(text)) nodes.push(text);
  }
  return nodes;
};

// Latin-1 decodes several times faster than UTF-8, and converts back to the same bytes.
const readSourceText = (json: JsonDocument, node: NodeIndex): string =>
  json.bytes.decodeText(json.getStart(node), json.getEnd(node), "latin1");

const matchValues = (sourceText: string, pattern: RegExp): string[] =>
  [...sourceText.matchAll(pattern)].map(
    ([, source = ""]) => asString(parseJson(`"${Buffer.from(source, "latin1")}"`)) ?? "",
  );

/**
 * Returns the texts that the client wrote into `messages`: system messages, and the reminders that replace them for
 * older models. Tool results and the user's prompts are omitted, because they can quote any line.
 */
const listClientTextNodes = (json: JsonDocument): NodeIndex[] => {
  const nodes: NodeIndex[] = [];
  for (const message of json.getItems(json.get(ROOT, "messages"))) {
    const role = json.get(message, "role");
    if (json.equalsString(role, "assistant")) continue;
    const isSystem = json.equalsString(role, "system");
    for (const node of listTextNodes(json, json.get(message, "content")))
      if (isSystem || json.bytes.matchesAt(json.getStart(node) + 1, REMINDER_PREFIX)) nodes.push(node);
  }
  return nodes;
};

/** Returns the model that the user last selected for the agent. A fallback request still states that model. */
export const findStatedModel = (json: JsonDocument): string | undefined => {
  const nodes = [...listTextNodes(json, json.get(ROOT, "system")), ...listClientTextNodes(json)];
  for (const node of nodes.reverse()) {
    if (json.getEnd(node) - json.getStart(node) > MAX_UNCHECKED_TEXT_BYTES) continue;
    const model = matchValues(readSourceText(json, node), MODEL_LINE_PATTERN).at(-1);
    if (model) return model;
  }
  return undefined;
};

export interface StatedPaths {
  /** Every working directory, including those from before a `cd`, a fork or a compaction. */
  readonly directories: string[];
  /** The instruction files, skill directories and listings that the client loads without a tool call. They may not exist. */
  readonly loadedPaths: string[];
}

/** Returns the paths that the client states in the system prompt and in `messages`. */
export const findStatedPaths = (json: JsonDocument): StatedPaths => {
  const paths: StatedPaths = { directories: [], loadedPaths: [] };
  let markerOffsets: number[] | undefined;
  const addPaths = (node: NodeIndex, directoryPatterns: ReadonlyArray<RegExp>) => {
    const [start, end] = [json.getStart(node), json.getEnd(node)];
    if (end - start > MAX_UNCHECKED_TEXT_BYTES) {
      markerOffsets ??= PATH_MARKERS.flatMap((marker) => json.bytes.findOffsets(marker));
      if (!markerOffsets.some((offset) => offset > start && offset < end)) return;
    }
    const text = readSourceText(json, node);
    // Most texts state no path, and a substring search is several times faster than the patterns.
    if (!PATH_MARKERS.some((marker) => text.includes(marker))) return;
    for (const line of directoryPatterns.flatMap((pattern) => matchValues(text, pattern)))
      paths.directories.push(...(DIRECTORY_CHANGE_PATTERN.exec(line)?.slice(1) ?? [line]));
    for (const pattern of [INSTRUCTION_FILE_PATTERN, LISTED_DIRECTORY_PATTERN])
      for (const path of matchValues(text, pattern)) paths.loadedPaths.push(path);
    for (const list of matchValues(text, ADDED_DIRECTORIES_PATTERN))
      for (const directory of list.split("\n  - ").slice(1)) paths.loadedPaths.push(`${directory}/.claude/skills`);
  };
  for (const node of listTextNodes(json, json.get(ROOT, "system")))
    addPaths(node, [ENVIRONMENT_LINE_PATTERN, BARE_LINE_PATTERN]);
  for (const node of listClientTextNodes(json)) addPaths(node, [ENVIRONMENT_LINE_PATTERN, CD_COMMAND_PATTERN]);
  return paths;
};

/**
 * Returns excerpts of the first prompt and the first response as JSON source text, which identify the transcript that a
 * history was forked from. Returns none if the request has no history.
 */
export const extractHistoryExcerpts = (json: JsonDocument): string[] => {
  const messages = json.getItems(json.get(ROOT, "messages"));
  const findText = (message: NodeIndex | undefined) =>
    listTextNodes(json, json.get(message, "content"))
      .map((node) => json.getString(node)?.trim())
      .find((text) => text && !text.startsWith(REMINDER_PREFIX));
  const response = messages.find((message) => json.equalsString(json.get(message, "role"), "assistant"));
  const toolId = json.getString(json.get(json.getItems(json.get(response, "content")).at(-1), "id"));
  const prompt = findText(messages[0]);
  if (response === undefined && !prompt?.startsWith(SUMMARY_PREFIX)) return [];
  return [prompt, toolId ?? findText(response)].flatMap((text) =>
    text ? JSON.stringify(EXCERPT_PATTERN.exec(text)?.[0]).slice(1, -1) : [],
  );
};
