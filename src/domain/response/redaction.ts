import * as Redacted from "effect/Redacted";
import type { RawHeaders } from "../headers.ts";
import type { Backend } from "../providers/provider.ts";

export const REDACTED = "[redacted]";

// Shorter keys are placeholders such as `ollama`, which also occur in ordinary text.
export const MIN_SECRET_LENGTH = 9;

// Resellers nest JSON inside JSON strings. At the third level, one backslash is encoded as seven.
const MAX_BACKSLASHES = 7;
const BACKSLASHES_PATTERN = String.raw`\\{1,${MAX_BACKSLASHES}}`;
const MAX_ESCAPED_CHARACTER_LENGTH = MAX_BACKSLASHES + "u0000".length;
const TRUNCATED_ESCAPE_PATTERN = `(?:${BACKSLASHES_PATTERN}(?:u[0-9a-fA-F]{0,3})?)?$`;

/** Returns a pattern that matches every JSON encoding of `character`. */
const buildCharacterPattern = (character: string): string => {
  const hex = character.charCodeAt(0).toString(16).padStart(4, "0");
  const literalPattern = `\\u${hex}`;
  const caseInsensitiveHex = hex.replace(/[a-f]/g, (digit) => `[${digit}${digit.toUpperCase()}]`);
  const shortEscape = '/"\\'.includes(character) ? `|${BACKSLASHES_PATTERN}${literalPattern}` : "";
  return `${BACKSLASHES_PATTERN}u${caseInsensitiveHex}${shortEscape}|${literalPattern}`;
};

interface KeyPatterns {
  readonly fullKey: RegExp;
  /** Matches a prefix of the key at the end of a text. The prefix may be empty, so it always matches. */
  readonly trailingPrefix: RegExp;
  readonly maxMatchLength: number;
}

const patternCache = new WeakMap<Backend, KeyPatterns>();

const getKeyPatterns = (backend: Backend): KeyPatterns | undefined => {
  const secret = backend.key === undefined ? "" : Redacted.value(backend.key);
  if (secret.length < MIN_SECRET_LENGTH) return undefined;
  return patternCache.getOrInsertComputed(backend, () => {
    const characterPatterns = [...secret].map(buildCharacterPattern);
    return {
      fullKey: new RegExp(characterPatterns.map((pattern) => `(?:${pattern})`).join(""), "g"),
      trailingPrefix: new RegExp(
        `${characterPatterns.map((pattern) => `(?:${pattern}|${TRUNCATED_ESCAPE_PATTERN})`).join("")}$`,
      ),
      maxMatchLength: secret.length * MAX_ESCAPED_CHARACTER_LENGTH,
    };
  });
};

export const redactApiKey = (text: string, backend: Backend): string => {
  const patterns = getKeyPatterns(backend);
  return patterns ? text.replace(patterns.fullKey, REDACTED) : text;
};

/** Redacts a backend's API key from one response, whose body may arrive in chunks. */
export class ApiKeyRedactor {
  /** Whether the key has been redacted at least once. */
  hasRedacted = false;
  private readonly backend: Backend;
  private bufferedText = "";

  constructor(backend: Backend) {
    this.backend = backend;
  }

  /** Drops a header whose name contains the key, because the brackets of `REDACTED` are invalid in a header name. */
  redactHeaders(headers: RawHeaders): string[] {
    const redactedHeaders: string[] = [];
    for (let index = 0; index < headers.length; index += 2) {
      const name = headers[index] ?? "";
      if (this.redactText(name) === name) redactedHeaders.push(name, this.redactText(headers[index + 1] ?? ""));
    }
    return redactedHeaders;
  }

  containsKey(text: string): boolean {
    const patterns = getKeyPatterns(this.backend);
    return patterns !== undefined && text.search(patterns.fullKey) !== -1;
  }

  /**
   * Returns the Latin-1 text to relay now. Buffers only a suffix that could be a prefix of the key, so a complete line
   * is never delayed.
   */
  push(chunk: string): string {
    const patterns = getKeyPatterns(this.backend);
    if (patterns === undefined) return chunk;
    const text = this.redactText(this.bufferedText + chunk);
    this.bufferedText = patterns.trailingPrefix.exec(text.slice(-patterns.maxMatchLength))?.[0] ?? "";
    return text.slice(0, text.length - this.bufferedText.length);
  }

  /** Like `push`, but for a final `chunk`: flushes the buffer. */
  end(chunk = ""): string {
    const text = this.redactText(this.bufferedText + chunk);
    this.bufferedText = "";
    return text;
  }

  private redactText(text: string): string {
    const redactedText = redactApiKey(text, this.backend);
    this.hasRedacted ||= redactedText !== text;
    return redactedText;
  }
}
