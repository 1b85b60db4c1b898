import { getField, parseJson } from "../json/accessors.ts";
import { type JsonDocument, type NodeIndex, ROOT } from "../json/document.ts";
import { scanJson } from "../json/scanner.ts";
import type { Splice } from "../json/splice.ts";
import { applySplices, buildReplacement } from "../json/splice.ts";
import type { Backend } from "../providers/provider.ts";
import { restoreToolIdsRule } from "../request/toolIds.ts";
import { shortenToolNamesRule } from "../request/toolNames.ts";
import { serializeErrorBody } from "./errorBody.ts";
import { buildEmptyOverflowEdit, ERROR_RULES, editUpstreamError } from "./errorRules.ts";
import { encodeLatin1 } from "./events.ts";
import { appendProviderName, nameProviderRule } from "./providerName.ts";
import { ApiKeyRedactor, REDACTED, redactApiKey } from "./redaction.ts";
import type { NamedEdit, ResponseContext, ResponseRule } from "./rule.ts";
import { OVERFLOW_STOP_REASON } from "./sizeErrors.ts";
import { isErrorBody, parseUpstreamError } from "./upstreamError.ts";

const restoreModelIdRule: ResponseRule = {
  name: "model echo",
  description: "If the proxy changed the model id, sets the response's `model` to the id that the client requested.",
  rationale: "Claude Code attributes thinking blocks to a model by that field, so a resumed session would lose them.",
};

export const redactApiKeyRule: ResponseRule = {
  name: "key echo",
  description: `Replaces the backend's API key, plain or JSON-escaped, with \`${REDACTED}\` in headers, errors and all other content that is not model output.`,
  rationale: "Errors are stored in transcripts, and a shared proxy returns them to members who do not have the key.",
};

const deduplicateToolIdsRule: ResponseRule = {
  name: restoreToolIdsRule.name,
  description: "Appends a suffix to a tool call id that already occurs in the session.",
  rationale: "Claude Code would run the tool, and then report to the model that the call was interrupted.",
};

const restoreToolNamesRule: ResponseRule = {
  name: shortenToolNamesRule.name,
  description: "Restores the original name in a call to a tool whose name was shortened.",
  rationale: "Claude Code recognizes only the original name.",
};

export const correctInputTokensRule: ResponseRule = {
  name: "cache hit once",
  description:
    "If a stream reports the whole prompt as input at its start and as cached at its end, sets the final `input_tokens` to the uncached count, with a minimum of 1.",
  rationale: "Claude Code would sum both counts, and compact at half the context window.",
};

export const rejectZeroCountRule: ResponseRule = {
  name: "zero token count",
  description: "Converts a `count_tokens` result below 1 for a request with messages to a 404.",
  rationale:
    "Claude Code then estimates the count. With a count of 0, it would read a file of any size into the context.",
};

export const RESPONSE_RULES: ReadonlyArray<ResponseRule> = [
  ...ERROR_RULES,
  nameProviderRule,
  redactApiKeyRule,
  restoreModelIdRule,
  deduplicateToolIdsRule,
  restoreToolNamesRule,
  correctInputTokensRule,
  rejectZeroCountRule,
];

export const editErrorResponse = (
  status: number,
  text: string,
  context: ResponseContext,
  retryAfter?: string,
): NamedEdit | undefined => {
  const redactedText = redactApiKey(text, context.backend);
  const redaction =
    redactedText === text ? undefined : { body: Buffer.from(redactedText), rule: redactApiKeyRule.name };
  const edit = editUpstreamError({ ...parseUpstreamError(redactedText), status, retryAfter }, context);
  const mergedEdit = edit ? { ...redaction, ...edit } : redaction;
  // An empty `text` may stand for a body that could not be decoded.
  const namedBody = text === "" ? undefined : appendProviderName(mergedEdit?.body ?? Buffer.from(text), context);
  return namedBody ? { rule: nameProviderRule.name, ...mergedEdit, body: namedBody } : mergedEdit;
};

/** Redacts the API key in a `body` that no other rule parses. `body` may be non-JSON or binary. */
export const redactBody = (body: Buffer, backend: Backend): NamedEdit | undefined => {
  const filter = new ApiKeyRedactor(backend);
  const redactedBody = encodeLatin1(filter.end(body.toString("latin1")));
  return filter.hasRedacted ? { body: redactedBody, rule: redactApiKeyRule.name } : undefined;
};

export type NamedSplice = Splice & { readonly rule: string };

/** Returns the splice that sets the `model` of `message` to the requested model, or none if they are equal. */
export const restoreModelId = (
  json: JsonDocument,
  message: NodeIndex | undefined,
  { requestedModel }: ResponseContext,
): NamedSplice[] => {
  const model = requestedModel === undefined ? undefined : json.get(message, "model");
  return json.isString(model) && json.getString(model) !== requestedModel
    ? [{ ...buildReplacement(json, model, requestedModel), rule: restoreModelIdRule.name }]
    : [];
};

/** Applies the response rules to the `body` of a non-streaming 200 response. */
export const editMessage = (body: Buffer, context: ResponseContext, retryAfter?: string): NamedEdit | undefined => {
  const json = scanJson([body]);
  if (json === undefined) return redactBody(body, context.backend);
  const isEmpty = json.getItems(json.get(ROOT, "content")).length === 0;
  const hasError = ["error", "message", "msg"].some((name) => json.get(ROOT, name) !== undefined);
  if (isEmpty && json.equalsString(json.get(ROOT, "stop_reason"), OVERFLOW_STOP_REASON))
    return buildEmptyOverflowEdit(context);
  const fields = isEmpty ? parseJson(body.toString()) : undefined;
  // After generation has begun, OpenRouter reports errors with status 200.
  if (isErrorBody(fields)) return editErrorResponse(200, body.toString(), context, retryAfter);
  const tokenCount = getField(fields, "input_tokens");
  if (typeof tokenCount === "number" && tokenCount < 1 && context.request?.hasMessages) {
    const message = `cc-proxy: ${context.backend.provider.name} does not count tokens: it returned input_tokens ${tokenCount} for a request with messages.`;
    const errorBody = Buffer.from(serializeErrorBody(404, message, context.requestId));
    return { status: 404, body: errorBody, rule: rejectZeroCountRule.name };
  }
  const toolCallSplices = json
    .getItems(json.get(ROOT, "content"))
    .flatMap((block) => editToolCall(json, block, context));
  const splices = [...restoreModelId(json, ROOT, context), ...toolCallSplices];
  const editedBody = splices.length === 0 ? undefined : Buffer.concat(applySplices(json.bytes, splices));
  // Model output is not redacted, because the model may be editing the file that contains the key.
  const redaction = isEmpty || hasError ? redactBody(editedBody ?? body, context.backend) : undefined;
  return redaction ?? (editedBody && { body: editedBody, rule: toolCallSplices[0]?.rule ?? restoreModelIdRule.name });
};

/** Returns the splices that give the tool call `block` a unique id and its original name. */
export const editToolCall = (
  json: JsonDocument,
  block: NodeIndex | undefined,
  { request }: ResponseContext,
): NamedSplice[] => {
  if (request === undefined || !json.equalsString(json.get(block, "type"), "tool_use")) return [];
  const mapField = (key: string, { name: rule }: ResponseRule, mapValue: (value: string) => string): NamedSplice[] => {
    const node = json.get(block, key);
    const value = json.getString(node);
    const mappedValue = value === undefined ? value : mapValue(value);
    return node === undefined || mappedValue === value ? [] : [{ ...buildReplacement(json, node, mappedValue), rule }];
  };
  return [
    ...mapField("id", deduplicateToolIdsRule, (id) => request.callIds.reserveId(id)),
    ...mapField("name", restoreToolNamesRule, (name) => request.originalToolNames.get(name) ?? name),
  ];
};
