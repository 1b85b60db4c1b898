// Keeps the content of a file from a backend that the file's own allowlist excludes. The proxy cannot do that alone,
// because it attributes only the session's directories to a request.

import { asArray, asString, getField } from "../domain/json/accessors.ts";
import { ALLOWLIST_PATH } from "../domain/routing/allowlist.ts";
import { escapeControlCharacters, quoteText } from "../domain/text.ts";
import type { ClientApi, EventInput, Next, On } from "./api.ts";
import { findBlockReason } from "./preflight.ts";
import { getSessionBaseUrl, getSessionHeaders, isProxyUrl, ROUTING_TIMEOUT_MS, verifyProxy } from "./proxyClient.ts";
import { state } from "./state.ts";
import { getHomeDirectory } from "./subprocess.ts";

/** The built-in tools whose result can reveal what is at a path. */
const FILE_TOOL_PATTERN = /^(Read|Edit|Write|NotebookEdit|LSP|Grep|Glob)$/;
const PATH_PARAMETERS = ["file_path", "notebook_path", "filePath", "path"];
// Keeps a path that is parsed from a line of search output within the URL length limit.
const MAX_RESULT_PATH_LENGTH = 1024;

const formatCheckFailure = (subject: string): string =>
  `cc-proxy: The proxy could not check the allowlist of ${subject}. Run \`cc-proxy doctor\`.`;

/** Expands `~` and resolves `path` against the calling agent's working directory, as the client does. */
const resolvePath = async ($: ClientApi, path: string): Promise<string> => {
  if (/^~($|[/\\])/.test(path)) return (await getHomeDirectory($)) + path.slice(1);
  return /^([a-z]:)?[/\\]/i.test(path) ? path : `${await $.session.cwd()}/${path}`;
};

/**
 * Returns the reason to withhold one of `paths` from `model`, or undefined if there is none. The proxy adds the
 * allowlist of each permitted path to the session.
 */
const findDenyReason = async (
  $: ClientApi,
  paths: ReadonlyArray<string>,
  model: string | undefined,
  agentId: string | undefined,
): Promise<string | undefined> => {
  if (paths.length === 0) return undefined;
  const url = await getSessionBaseUrl($);
  let [proxy, headers] = await Promise.all([verifyProxy($, url), getSessionHeaders($, agentId)]);
  if (!proxy && !(await isProxyUrl($, url))) return undefined;
  // Preflight restarts a proxy that has stopped since the last request.
  if (!proxy && !(await findBlockReason($, url))) proxy = await verifyProxy($, url);
  const init = { method: "POST", headers, timeoutMs: ROUTING_TIMEOUT_MS };
  const currentModel = model ?? (await $.session.model());
  for (const path of paths) {
    const query = new URLSearchParams({ path: await resolvePath($, path), model: currentModel });
    const response = await proxy?.query(`${ALLOWLIST_PATH}?${query}`, init);
    if (!response) return formatCheckFailure(quoteText(path));
    const reason = asString(getField(response, "blocked"));
    if (reason !== undefined) return `cc-proxy: Cannot access ${quoteText(path)}. ${escapeControlCharacters(reason)}`;
  }
  return undefined;
};

/** Returns the distinct directories in a Grep or Glob `result`. Each line of its `content` starts with `<path>:`. */
const listResultDirectories = (result: unknown): string[] => {
  const lines = asString(getField(result, "content"))?.split("\n") ?? [];
  const paths = [
    ...asArray(getField(result, "filenames")).map(String),
    ...lines.map((line) => line.slice(0, MAX_RESULT_PATH_LENGTH).replace(/(?<!^[a-z]):.*/is, "")),
  ];
  return [...new Set(paths.flatMap((path) => /^.*[/\\]/s.exec(path) ?? []))];
};

const guardToolCall = async ($: ClientApi, e: EventInput<"tool.call">, next: Next<"tool.call">) => {
  const model = state.stepModels.get(e.agentId);
  const paths = PATH_PARAMETERS.flatMap((name) => asString(getField(e, name))?.trim() || []);
  const inputReason = await findDenyReason($, paths, model, e.agentId);
  if (inputReason) return { deny: inputReason };
  const response = await next(e);
  if (e.tool !== "Grep" && e.tool !== "Glob") return response;
  // A search can descend from an unrestricted directory into a restricted one.
  const resultReason = await findDenyReason($, listResultDirectories(response.result), model, e.agentId);
  return resultReason ? { deny: resultReason } : response;
};

const guardMention = async ($: ClientApi, e: EventInput<"prompt.mention">, next: Next<"prompt.mention">) => {
  // The main agent's last step may precede a `/model` switch.
  const model = e.agentId && state.stepModels.get(e.agentId);
  const reason = await findDenyReason($, [e.path], model, e.agentId);
  if (!reason) return next(e);
  // The client writes a mention's `deny` only to its debug log.
  $.ui.log(reason);
  return { deny: reason };
};

/** Every client that has `tool.judge`, which the module already requires, also has these two events. */
export function registerFileAccessHooks(on: On): void {
  on("tool.call", { tool: FILE_TOOL_PATTERN }, ($, e, next) => guardToolCall($, e, next)).catch(async (_$, e) => ({
    deny: formatCheckFailure(`this ${e.tool} call`),
  }));
  on("prompt.mention", {}, ($, e, next) => guardMention($, e, next)).catch(async (_$, e) => ({
    deny: formatCheckFailure(quoteText(e.path)),
  }));
}
