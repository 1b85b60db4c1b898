import type { LogRecord } from "../logRecord.ts";
import type { Backend } from "../providers/provider.ts";
import { redactAccessKey } from "../secret.ts";
import { truncateText } from "../text.ts";
import { maskEchoedText } from "./echoedText.ts";
import { MIN_SECRET_LENGTH, REDACTED, redactApiKey } from "./redaction.ts";
import { parseUpstreamError } from "./upstreamError.ts";

/** Matches the most common formats of API keys, which an echoed prompt may contain. */
const API_KEY_PATTERN = /\b(?:sk-|hf_|gh[pousr]_|github_pat_|AKIA|AIza)[\w-]{16,}/g;

interface ErrorSource {
  readonly backend: Backend;
  /** The values of the client's credential headers. */
  readonly loginSecrets: ReadonlyArray<unknown>;
  /** Whether the log belongs to someone other than the client's user. Quotations and paths are then masked. */
  readonly isRemoteClient: boolean;
}

/** Converts the upstream error body `text` to log fields. Redacts before it truncates, so that no key prefix remains. */
export const buildLoggedError = (
  status: number,
  text: string,
  { backend, loginSecrets, isRemoteClient }: ErrorSource,
): { readonly error: NonNullable<LogRecord["error"]>; readonly requestId: string | undefined } => {
  const redactedText = loginSecrets
    .flatMap((value) => (typeof value === "string" ? value.split(" ") : []))
    .filter((secret) => secret.length >= MIN_SECRET_LENGTH)
    .reduce((result, secret) => result.replaceAll(secret, REDACTED), redactApiKey(text, backend));
  const { code, type, message, requestId } = parseUpstreamError(redactedText);
  const sanitizeField = (value: string) => truncateText(redactAccessKey(value).replace(API_KEY_PATTERN, REDACTED));
  const errorCode = code ?? type;
  return {
    error: {
      status,
      code: errorCode && sanitizeField(errorCode),
      message: sanitizeField(isRemoteClient ? maskEchoedText(message) : message),
    },
    requestId,
  };
};
