// Evaluates the responses to the probe's requests.

import { asNumber, asString, getField, parseJson } from "../json/accessors.ts";
import { parseUpstreamError } from "../response/upstreamError.ts";
import { quoteText, takePrefix } from "../text.ts";
import { countPromptTokens } from "../usage/tokens.ts";
import { CODE_WORD, IMAGE_COLOR, TOOL_NAME } from "./requests.ts";
import type { ProbeOutcome } from "./result.ts";
import { filterBlocks, getResponseText, type StreamedMessage } from "./stream.ts";

const PASSED: ProbeOutcome = { result: "OK" };
/** Longer than a quoted value, because the proxy's errors end with a hint. */
const MAX_ERROR_LENGTH = 600;
/** Providers cache in blocks of up to 2,048 tokens, so a hit can be well below the previous prompt's length. */
const MIN_CACHE_HIT_RATIO = 0.5;
const TRANSPORT_ERROR_PATTERN = /^cc-proxy: .* (timed out|did not respond)/;
const NOT_IMPLEMENTED_STATUSES = [404, 405, 501];

export const evaluateErrorResponse = (status: number, text: string): ProbeOutcome => {
  const { message } = parseUpstreamError(text);
  const isUnreachable = (status === 502 || status === 504) && TRANSPORT_ERROR_PATTERN.test(message);
  return {
    result: isUnreachable ? "UNREACHABLE" : "FAIL",
    detail: `HTTP ${status}: ${takePrefix(message, MAX_ERROR_LENGTH)}`,
  };
};

const describeResponse = (message: StreamedMessage): string =>
  `stop_reason ${quoteText(message.stopReason ?? "")}, text ${quoteText(getResponseText(message))}`;

const containsWord = (message: StreamedMessage, word: string): boolean =>
  getResponseText(message).toLowerCase().includes(word);

export const evaluateToolCall = (message: StreamedMessage): ProbeOutcome => {
  const [call] = filterBlocks(message, "tool_use");
  if (!call)
    return {
      result: "FAIL",
      detail: `The model called no tool (${describeResponse(message)}). Claude Code cannot work without tool calls.`,
    };
  if (call.name === TOOL_NAME && asString(call.id) && asString(getField(call.input, "file_path"))) return PASSED;
  return {
    result: "FAIL",
    detail: `Expected a ${TOOL_NAME} call with an id and a file_path, but got ${quoteText(JSON.stringify(call))}.`,
  };
};

export const evaluateToolResult = (message: StreamedMessage): ProbeOutcome => {
  if (containsWord(message, CODE_WORD)) return PASSED;
  return filterBlocks(message, "tool_use").length > 0
    ? { result: "INFO", detail: "The tool result was accepted, but the model called a tool again." }
    : { result: "FAIL", detail: `The answer lacks the word from the tool result (${describeResponse(message)}).` };
};

export const evaluateThinking = (messages: ReadonlyArray<StreamedMessage>): ProbeOutcome =>
  messages.some((message) => filterBlocks(message, "thinking", "redacted_thinking").length > 0)
    ? PASSED
    : { result: "INFO", detail: "The thinking parameter was accepted, but no response had a thinking block." };

/** A text-only model is no failure: the proxy replaces the image with a notice, and the session continues. */
export const evaluateImage = (message: StreamedMessage): ProbeOutcome =>
  containsWord(message, IMAGE_COLOR)
    ? PASSED
    : {
        result: "INFO",
        detail: `The model did not name the image's color, so it may be text-only (${describeResponse(message)}).`,
      };

export const evaluateHistory = (message: StreamedMessage): ProbeOutcome =>
  message.content.length > 0
    ? PASSED
    : { result: "FAIL", detail: `The response is empty (${describeResponse(message)}).` };

/** Checks that each of `steps` after the first read the previous step's prompt from the cache. */
export const evaluateCache = (steps: ReadonlyArray<StreamedMessage>, isLocalServer: boolean): ProbeOutcome => {
  const reads = steps.slice(1).map(({ usage }, index) => ({
    stepNumber: index + 2,
    readTokens: usage?.cache_read_input_tokens,
    expectedTokens: countPromptTokens(steps[index]?.usage ?? {}),
  }));
  if (reads.every(({ readTokens }) => readTokens === undefined))
    return isLocalServer
      ? { result: "SKIP", detail: "This local server does not report cache reads." }
      : {
          result: "FAIL",
          detail: "No response reports cache_read_input_tokens, so each step may be billed for the whole history.",
        };
  const summary = reads
    .map(
      ({ stepNumber, readTokens = 0, expectedTokens }) => `step ${stepNumber} read ${readTokens} of ${expectedTokens}`,
    )
    .join(", ");
  const isHit = reads.every(
    ({ readTokens = 0, expectedTokens }) => readTokens > 0 && readTokens >= expectedTokens * MIN_CACHE_HIT_RATIO,
  );
  return isHit
    ? { result: "OK", detail: `${summary} tokens` }
    : { result: "FAIL", detail: `Cache miss: ${summary} tokens. A miss processes the whole history again.` };
};

export const evaluateTokenCount = (status: number, text: string): ProbeOutcome => {
  if (NOT_IMPLEMENTED_STATUSES.includes(status))
    return { result: "SKIP", detail: `Not supported (HTTP ${status}). Claude Code estimates the count instead.` };
  if (status !== 200) return evaluateErrorResponse(status, text);
  return asNumber(getField(parseJson(text), "input_tokens"))
    ? PASSED
    : { result: "FAIL", detail: `The response has no input_tokens: ${quoteText(text)}` };
};
