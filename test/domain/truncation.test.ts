import { expect, test } from "vitest";
import { evaluateErrorResponse } from "../../src/domain/probe/checks.ts";
import { shortenToolName } from "../../src/domain/request/toolNames.ts";
import { parseUpstreamError } from "../../src/domain/response/upstreamError.ts";
import { takePrefix, takeSuffix, truncateText } from "../../src/domain/text.ts";

test.each([
  ["shortenToolName", shortenToolName],
  ["truncateText", truncateText],
  ["parseUpstreamError", (text: string) => parseUpstreamError(text).message],
  ["evaluateErrorResponse", (text: string) => evaluateErrorResponse(500, text).detail ?? ""],
])("%s does not split a surrogate pair", (_, shortenText) => {
  for (const padding of ["", "a"]) {
    const text = padding + "😀".repeat(3000) + padding;
    const shortText = shortenText(text);
    expect([shortText.isWellFormed(), shortText.length < text.length]).toEqual([true, true]);
  }
});

test.each([
  [0, "", ""],
  [1, "a", "b"],
  [2, "a", "b"],
  [3, "a😀", "😀b"],
  [9, "a😀b", "a😀b"],
])("with maxLength %i, takePrefix returns %j and takeSuffix returns %j", (maxLength, prefix, suffix) => {
  expect([takePrefix("a😀b", maxLength), takeSuffix("a😀b", maxLength)]).toEqual([prefix, suffix]);
});
