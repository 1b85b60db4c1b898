import { getField, parseJson } from "../json/accessors.ts";
import { type JsonDocument, ROOT } from "../json/document.ts";
import { scanJson } from "../json/scanner.ts";
import { applySplices, buildReplacement } from "../json/splice.ts";
import { UsageAccumulator } from "../usage/tokens.ts";
import { serializeErrorBody } from "./errorBody.ts";
import { buildEmptyOverflowEdit, editUpstreamError } from "./errorRules.ts";
import type { EventVisitor } from "./events.ts";
import { encodeLatin1, getEventData, withEventData } from "./events.ts";
import { correctInputTokensRule, editToolCall, type NamedSplice, restoreModelId } from "./message.ts";
import { appendProviderName, nameProviderRule } from "./providerName.ts";
import { type ApiKeyRedactor, redactApiKey } from "./redaction.ts";
import type { ResponseContext } from "./rule.ts";
import { OVERFLOW_STOP_REASON } from "./sizeErrors.ts";
import { isErrorEvent, parseUpstreamError } from "./upstreamError.ts";

// Inside a JSON string these quotes and line breaks would be escaped, so model output cannot match.
const RELEVANT_EVENT_PATTERN = /"(?:tool_use|error)"|"input_tokens": ?[-0]|"status_code": ?[1-9]|^event: ?error/m;

// Model output is not redacted, because the model may be editing the file that contains the key.
const MODEL_OUTPUT_PATTERN = /^event: ?content_block_|"type": ?"content_block_/m;

/** Applies the response rules to each event of a stream. Preserves every byte that no rule edits. */
export class StreamEditor implements EventVisitor {
  /** Whether a rule has ended the stream. Nothing is relayed afterwards. */
  hasEnded = false;
  readonly edits = new Set<string>();
  private readonly context: ResponseContext;
  private readonly redactor: ApiKeyRedactor;
  /** Before the first content block there is no model output, and an error can still replace the whole response. */
  private isBeforeContent = true;
  private readonly usageAccumulator = new UsageAccumulator();

  constructor(context: ResponseContext, filter: ApiKeyRedactor) {
    this.context = context;
    this.redactor = filter;
  }

  shouldVisit(events: string): boolean {
    return this.isBeforeContent || RELEVANT_EVENT_PATTERN.test(events) || this.redactor.containsKey(events);
  }

  visitFragment(text: string, head = text): string {
    if (this.hasEnded) return "";
    return !this.isBeforeContent && MODEL_OUTPUT_PATTERN.test(head) ? text : this.redactor.push(text);
  }

  visitEvent(event: string): string {
    if (this.hasEnded) return "";
    const data = getEventData(event);
    const fields = parseJson(data);
    const type = getField(fields, "type");
    if (type === "content_block_start") {
      this.isBeforeContent = false;
      return (
        this.redactor.end() +
        this.editEventData(event, (json) => editToolCall(json, json.get(ROOT, "content_block"), this.context))
      );
    }
    const isError = isErrorEvent(event, fields);
    if (isError) {
      const error = parseUpstreamError(redactApiKey(encodeLatin1(data).toString(), this.context.backend));
      const edit = editUpstreamError({ ...error, status: 200 }, this.context);
      // Failover cannot replace a response that has content. After an `api_error`, Claude Code sends a new request.
      if (!this.isBeforeContent && (edit?.status === 402 || edit?.status === 429)) {
        const body = Buffer.from(serializeErrorBody(500, error.message, this.context.requestId));
        return this.endWithError({ body, rule: edit.rule });
      }
      // A stream cannot carry `retry-after`. Claude Code retries without streaming, and that response has the header.
      if (edit?.body && edit.status !== 429) return this.endWithError({ body: edit.body, rule: edit.rule });
      const namedData = fields === undefined ? undefined : appendProviderName(encodeLatin1(data), this.context);
      if (namedData) this.edits.add(nameProviderRule.name);
      return this.redactor.end(namedData ? withEventData(event, namedData.toString("latin1")) : event);
    }
    if (!this.isBeforeContent)
      return type === "content_block_delta" ? event : this.redactor.end(this.correctInputTokens(event, fields));

    if (getField(fields, "delta", "stop_reason") === OVERFLOW_STOP_REASON)
      return this.endWithError(buildEmptyOverflowEdit(this.context));

    if (type !== "message_start") return this.redactor.end(this.correctInputTokens(event, fields));
    this.usageAccumulator.recordUsage(getField(fields, "message", "usage"));
    return this.redactor.end(
      this.editEventData(event, (json) => restoreModelId(json, json.get(ROOT, "message"), this.context)),
    );
  }

  /**
   * Corrects a final `input_tokens` below 1, which Claude Code would ignore in favor of the count in `message_start`.
   */
  private correctInputTokens(event: string, fields: unknown): string {
    const reportedTokens = getField(fields, "usage", "input_tokens");
    if (typeof reportedTokens !== "number" || reportedTokens > 0) return event;
    const initialTokens = this.usageAccumulator.usage?.input_tokens ?? 0;
    this.usageAccumulator.recordUsage(getField(fields, "usage"));
    const uncachedTokens = Math.max(this.usageAccumulator.usage?.input_tokens ?? 0, 1);
    if (uncachedTokens >= initialTokens) return event;
    return this.editEventData(event, (json) => {
      const node = json.get(json.get(ROOT, "usage"), "input_tokens");
      return node === undefined
        ? []
        : [{ ...buildReplacement(json, node, uncachedTokens), rule: correctInputTokensRule.name }];
    });
  }

  private editEventData(event: string, edit: (json: JsonDocument) => ReadonlyArray<NamedSplice>): string {
    const json = scanJson([encodeLatin1(getEventData(event))]);
    const splices = json ? edit(json) : [];
    if (json === undefined || splices.length === 0) return event;
    for (const { rule } of splices) this.edits.add(rule);
    return withEventData(event, Buffer.concat(applySplices(json.bytes, splices)).toString("latin1"));
  }

  private endWithError({ body, rule }: { readonly body: Buffer; readonly rule: string }): string {
    this.hasEnded = true;
    this.edits.add(rule);
    return `event: error\ndata: ${(appendProviderName(body, this.context) ?? body).toString("latin1")}\n\n`;
  }
}
