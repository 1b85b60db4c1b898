import { asRequestId } from "../headers.ts";
import { asNumber, asString, getField, parseJson } from "../json/accessors.ts";
import { takePrefix } from "../text.ts";

/** The fields of an upstream error body, independent of its format. */
export interface UpstreamErrorBody {
  readonly code: string | undefined;
  readonly type?: string | undefined;
  readonly message: string;
  /** Whether `message` ends with text from the error's `param` field. */
  readonly hasReasonInParam?: boolean;
}

const MAX_MESSAGE_LENGTH = 4000;

const findFirstValid = <Value>(
  parseValue: (value: unknown) => Value | undefined,
  candidates: ReadonlyArray<unknown>,
): Value | undefined => candidates.map(parseValue).find((value) => value !== undefined);

/** Parses `text` as an Anthropic error, an OpenAI error, a flat object or plain text. */
export const parseUpstreamError = (text: string): UpstreamErrorBody & { readonly requestId: string | undefined } => {
  const body = parseJson(text);
  const error = getField(body, "error");
  const collectFields = (...names: string[]) =>
    [error, body, getField(body, "base_resp")].flatMap((container) => names.map((name) => getField(container, name)));
  const message =
    findFirstValid(asString, [
      getField(error, "message"),
      error,
      ...collectFields("message", "msg", "status_msg", "detail"),
    ]) ?? text;
  // OpenRouter returns its upstream provider's message in `metadata.raw`.
  const relayedMessage = asString(getField(error, "metadata", "raw"));
  const param = asString(getField(error, "param"));
  const reason = param?.trim().includes(" ") ? param : undefined;
  return {
    code: findFirstValid((code) => asString(code) ?? asNumber(code)?.toString(), collectFields("code", "status_code")),
    type: asString(getField(error, "type")) ?? asString(getField(body, "type")),
    message: takePrefix([message, relayedMessage, reason].filter(Boolean).join(": ").trim(), MAX_MESSAGE_LENGTH),
    hasReasonInParam: reason !== undefined,
    requestId: asRequestId(findFirstValid(asString, collectFields("request_id", "requestId")), 128),
  };
};

/** Returns whether the `body` of a 200 response reports an error. */
export const isErrorBody = (body: unknown): boolean =>
  (getField(body, "error") ?? undefined) !== undefined ||
  getField(body, "type") === "error" ||
  getField(body, "success") === false ||
  Boolean(getField(body, "base_resp", "status_code"));

/** Returns whether a stream's `event`, whose parsed data is `fields`, reports an error. */
export const isErrorEvent = (event: string, fields: unknown): boolean =>
  isErrorBody(fields) || /^event: ?error$/m.test(event);
