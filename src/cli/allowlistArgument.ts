import * as Effect from "effect/Effect";
import { parseAllowlistSource, validateAllowlist } from "../domain/routing/allowlist.ts";
import { quoteText } from "../domain/text.ts";
import { BackendTable } from "../services/ConfigStore.ts";
import { CommandError } from "./runtime.ts";

/**
 * Fails on an unknown backend in `names`, which is likely a typo. An allowlist file may list one, because it can be
 * shared between users.
 */
export const parseAllowlistArgument = Effect.fnUntraced(function* (source: string, names: ReadonlyArray<string>) {
  const { backends } = yield* BackendTable;
  // Unlike in a file, a space is a separator, because a word such as `not` fails as an unknown backend.
  const allowlistSource = parseAllowlistSource(source, names.join(" ").replace(/(?<!\blm)\s+|\s+(?!studio\b)/gi, ","));
  const unknownId = allowlistSource.backends.find((id) => !backends.has(id));
  const errorMessage = unknownId
    ? `Unknown backend ${quoteText(unknownId)}.`
    : validateAllowlist([{ ...allowlistSource, source: "The command" }])?.message;
  if (errorMessage)
    return yield* new CommandError({ reason: errorMessage, hint: `Choose from ${[...backends.keys()].join(", ")}.` });
  return allowlistSource;
});
