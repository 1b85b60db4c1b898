// `styleText` emits escape sequences only if the stream is a terminal, and honours NO_COLOR and FORCE_COLOR.

import { styleText } from "node:util";
import * as Console from "effect/Console";
import { escapeLines } from "../domain/text.ts";

/** Prints `message`, escaped, as a warning on `streamName`. */
export const printWarning = (message: string, streamName: "stdout" | "stderr" = "stderr") =>
  (streamName === "stdout" ? Console.log : Console.error)(
    styleText("yellow", `! ${escapeLines(message)}`, { stream: process[streamName] }),
  );

/** Prints `message`, escaped, as an error on stderr. */
export const printError = (message: string) =>
  Console.error(`${styleText("red", "cc-proxy:", { stream: process.stderr })} ${escapeLines(message)}`);
