import { inflateSync } from "node:zlib";
import { listAllBlocks } from "./history.ts";
import { PromptCache } from "./promptCache.ts";
import type { Behaviour, MessagesBody } from "./types.ts";

/** Names the color of the first pixel of an 8-bit RGB PNG. */
function getColorName(base64: string): string {
  const png = Buffer.from(base64, "base64");
  const pixels = inflateSync(png.subarray(png.indexOf("IDAT") + 4));
  return pixels.toString("hex", 1, 4) === "ffff00" ? "Yellow" : "Another color";
}

/** Repeats the tool results and describes the images that reached the fake. */
const describeInput = (body: MessagesBody): string =>
  listAllBlocks(body)
    .flatMap(({ block }) => {
      if (block.type === "image") return getColorName(block.source.data);
      return block.type === "tool_result" && typeof block.content === "string" ? block.content : [];
    })
    .join(" ") || "No input";

/** A model that calls `Read` once, answers from its input, and has a prompt cache. */
export const createCapableBehaviour = (): Behaviour => ({
  toolCall: (body) =>
    listAllBlocks(body).some(({ block }) => block.type === "tool_result")
      ? undefined
      : { name: "Read", input: { file_path: "a.txt" } },
  buildAnswer: describeInput,
  promptCache: new PromptCache(),
});
