import { ROOT } from "../json/document.ts";
import { scanJson } from "../json/scanner.ts";
import { applySplices, buildReplacement } from "../json/splice.ts";
import type { ResponseContext, ResponseRule } from "./rule.ts";

export const nameProviderRule: ResponseRule = {
  name: "provider name",
  description:
    "Appends `(error from <provider>)` to an error's message, unless cc-proxy wrote it or Claude Code recovers from it.",
  rationale: "Claude Code shows every error as `API Error`, and a session can use several providers.",
};

const EXEMPT_MESSAGE_PATTERN = /^cc-proxy: |^prompt is too long|exceed context limit: \d|capability_rejected: /;

/** Returns the error `body` with the provider's name after its message, or `undefined` if it needs no edit. */
export const appendProviderName = (body: Buffer, { backend, isEdited }: ResponseContext): Buffer | undefined => {
  if (isEdited) return undefined;
  const suffix = ` (error from ${backend.provider.name})`;
  const json = scanJson([body]);
  if (json === undefined) return Buffer.concat([body, Buffer.from(suffix)]);
  const error = json.get(ROOT, "error");
  const node = [
    json.get(error, "message"),
    error,
    ...["message", "msg", "detail"].map((key) => json.get(ROOT, key)),
  ].find((candidate) => json.isString(candidate));
  const message = json.getString(node);
  if (node === undefined || message === undefined || EXEMPT_MESSAGE_PATTERN.test(message)) return undefined;
  return Buffer.concat(applySplices(json.bytes, [buildReplacement(json, node, message + suffix)]));
};
