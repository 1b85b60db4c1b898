import { asString, getField, parseJson } from "../json/accessors.ts";
import type { ChunkedBuffer } from "../json/chunks.ts";
import { ROOT } from "../json/document.ts";
import type { Span } from "../json/splice.ts";
import { type ModelFilter, type RequestRule, restrictRuleToModels } from "./draft.ts";
import { computeSha256Hex } from "./toolIds.ts";

// These constants match the raw JSON bytes, in which a line break is a backslash followed by `n`.
const LINE_BREAK = "\\n";
const SECTION_START = `# userEmail${LINE_BREAK}The user's email address is `;
const REST_OF_LINE_PATTERN = /^(?:[^"\\]|\\[^n])*(?:\\n|(?="))/;
const MAX_LINE_BYTES = 4096;

const findEmailSection = (bytes: ChunkedBuffer, start: number): Span | undefined => {
  if (!bytes.matchesAt(start - LINE_BREAK.length, LINE_BREAK)) return undefined;
  const addressOffset = start + SECTION_START.length;
  const line = REST_OF_LINE_PATTERN.exec(
    bytes.decodeText(addressOffset, Math.min(addressOffset + MAX_LINE_BYTES, bytes.length), "latin1"),
  );
  return line ? { start, end: addressOffset + line[0].length } : undefined;
};

export const stripAccountEmailRule: RequestRule = {
  name: "account email",
  description:
    "Removes the `# userEmail` heading and the following line with the address, except in assistant messages, tool results and documents.",
  rationale: "Claude Code adds your Anthropic account's email address to the prompt for every model.",
  apply: (draft) => {
    const { bytes } = draft.json;
    // Search the whole body: after a compaction or a new login, the section is in a later message.
    const startOffsets = bytes.findOffsets(SECTION_START);
    if (startOffsets.length === 0) return;
    // Assistant content may be signed, and a file in a tool result may contain the heading.
    const excludedSpans = draft.messages.flatMap(
      (message): ReadonlyArray<Span> =>
        message.role === "assistant" ? [message] : message.blocks.filter(({ type }) => type !== "text"),
    );
    let index = 0;
    for (const start of startOffsets) {
      while ((excludedSpans[index]?.end ?? Number.POSITIVE_INFINITY) <= start) index++;
      if ((excludedSpans[index]?.start ?? start) < start) continue;
      const section = findEmailSection(bytes, start);
      if (section) draft.removeText(section);
    }
  },
};

// Matches a `user_id` that a member's local proxy already hashed before forwarding it to a team server.
const SHA256_HEX_PATTERN = /^[\da-f]{64}$/;

// Claude Code's device id is also 64 hex digits, so a prefix marks the hashed one.
const HASHED_DEVICE_PREFIX = "cc00cc00cc00";
const HASHED_FIELDS_PATTERN = new RegExp(
  `^\\{"device_id":"${HASHED_DEVICE_PREFIX}[\\da-f]{52}","account_uuid":"","session_id":"[\\da-f-]{36}"\\}$`,
);

/** Formats the SHA-256 digest of `text` as a version 4 UUID. */
export const deriveUuid = (text: string): string =>
  computeSha256Hex(text).replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, "$1-$2-4$3-8$4-$5");

/** Returns Claude Code's JSON `userId` with hashed ids and no account, or `undefined` if it has another format. */
const hashUserIdFields = (userId: string): string | undefined => {
  if (HASHED_FIELDS_PATTERN.test(userId)) return userId;
  const fields = parseJson(userId);
  const [deviceId, sessionId] = ["device_id", "session_id"].map((name) => asString(getField(fields, name)));
  if (deviceId === undefined || sessionId === undefined) return undefined;
  return JSON.stringify({
    device_id: HASHED_DEVICE_PREFIX + computeSha256Hex(deviceId).slice(HASHED_DEVICE_PREFIX.length),
    account_uuid: "",
    session_id: deriveUuid(sessionId),
  });
};

const createAccountIdRule = (format: "digest" | "json"): RequestRule => ({
  name: "account id",
  description:
    "Replaces `metadata.user_id` with a SHA-256 hex digest. A gateway gets Claude Code's JSON instead, with hashed ids and no account, except for DeepSeek's models.",
  rationale:
    "It contains your device and Anthropic account ids. DeepSeek also rejects its characters, but uses it as a cache key.",
  apply: (draft) => {
    const node = draft.json.get(draft.json.get(ROOT, "metadata"), "user_id");
    if (!draft.json.isString(node)) return;
    const id = draft.json.getString(node) ?? draft.json.getSourceText(node);
    if (SHA256_HEX_PATTERN.test(id)) return;
    const hashedFields = hashUserIdFields(id);
    const hashedId = (format === "json" && hashedFields) || computeSha256Hex(hashedFields ?? id);
    if (hashedId !== id) draft.replace(node, hashedId);
  },
});

const hashAccountIdRule = createAccountIdRule("digest");
const DEEPSEEK_MODELS: ModelFilter = { text: "`*deepseek*`", test: (id) => id.includes("deepseek") };
const OTHER_MODELS: ModelFilter = { text: `not ${DEEPSEEK_MODELS.text}`, test: (id) => !DEEPSEEK_MODELS.test(id) };

const BILLING_LINE_PATTERN = /^x-anthropic-billing-header:.*(?:[\n\r\u2028\u2029]\s*)?$/;

const stripBillingBlockRule: RequestRule = {
  name: "billing block",
  description: "Removes the `x-anthropic-billing-header` block at the start of `system`.",
  rationale: "It differs for each session, which causes prefix cache misses.",
  apply: (draft) => {
    const { json } = draft;
    const system = json.get(ROOT, "system");
    const [firstBlock, secondBlock] = json.getItems(system);
    if (system === undefined || firstBlock === undefined) return;
    if (!BILLING_LINE_PATTERN.test(json.getString(json.get(firstBlock, "text")) ?? "")) return;
    if (secondBlock === undefined) draft.removeKey(ROOT, "system");
    else draft.removeItem(system, firstBlock);
  },
};

export const PRIVACY_RULES: ReadonlyArray<RequestRule> = [
  stripBillingBlockRule,
  hashAccountIdRule,
  stripAccountEmailRule,
];

/** Gateways parse `metadata.user_id` for sticky routing, but may pass it on to DeepSeek, which rejects JSON. */
export const GATEWAY_PRIVACY_RULES: ReadonlyArray<RequestRule> = [
  stripBillingBlockRule,
  restrictRuleToModels(DEEPSEEK_MODELS, hashAccountIdRule),
  restrictRuleToModels(OTHER_MODELS, createAccountIdRule("json")),
  stripAccountEmailRule,
];
