import { getBlocks } from "./history.ts";
import type { MessagesBody } from "./types.ts";

/** A prefix cache. A request hits the longest previous prompt that it starts with. */
export class PromptCache {
  private readonly entries: { prompt: string; tokenCount: number }[] = [];

  /** Stores the prompt of `body`, which has `tokenCount` tokens, and returns the number of cached tokens. */
  recordPrompt(body: MessagesBody, tokenCount: number): number {
    const blocks = body.messages.flatMap((message) => getBlocks(message).map((block) => [message.role, block]));
    const prompt = [body.model, body.tools, body.system, ...blocks]
      .map((part) => JSON.stringify(part, (key, value) => (key === "cache_control" ? undefined : value)))
      .join("\n");
    const hits = this.entries.filter((entry) => prompt.startsWith(entry.prompt));
    this.entries.push({ prompt, tokenCount });
    return Math.min(tokenCount, Math.max(0, ...hits.map((entry) => entry.tokenCount)));
  }
}
