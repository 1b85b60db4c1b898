// Detects a backend that keeps missing its prompt cache, from the token counts of consecutive steps.

import { setBounded } from "../boundedMap.ts";
import type { UsageEntry } from "./history.ts";
import { countPromptTokens } from "./tokens.ts";

const MIN_PROMPT_TOKENS = 20_000;
/** Below the shortest common cache TTL of 5 minutes, because an entry's time is the end of its response. */
const MAX_STEP_GAP_MS = 4 * 60_000;
/** Best-effort caches miss occasionally. */
const MIN_CONSECUTIVE_MISSES = 5;
const MAX_TRACKED_AGENTS = 1000;

interface AgentState {
  lastStep: UsageEntry;
  missCount: number;
}

/**
 * A step misses if it extends its agent's previous prompt on the same model within `MAX_STEP_GAP_MS`, and reads less
 * than half of that prompt from the cache. An idle gap, a compaction or a model switch therefore is no miss.
 */
export class CacheMissDetector {
  readonly #agents = new Map<string, AgentState>();

  /**
   * Returns how many misses `entry` confirms: none until `MIN_CONSECUTIVE_MISSES` are reached, then all of those, then
   * one per step. Entries must be in chronological order.
   */
  recordEntry(entry: UsageEntry): number {
    const { session, agent, cache_read_input_tokens: readTokens } = entry;
    const promptTokens = countPromptTokens(entry);
    if (!session || entry.billing === "local" || promptTokens < MIN_PROMPT_TOKENS) return 0;
    const key = agent ? `${session} ${agent}` : session;
    const state = this.#agents.get(key);
    if (!state) {
      setBounded(this.#agents, key, { lastStep: entry, missCount: 0 }, MAX_TRACKED_AGENTS);
      return 0;
    }
    const { lastStep } = state;
    const lastPromptTokens = countPromptTokens(lastStep);
    const isRecent = Math.abs(entry.time - lastStep.time) <= MAX_STEP_GAP_MS;
    // Side requests, such as those of auto mode's classifier, have the agent's id and occur between its steps.
    if (isRecent && promptTokens < lastPromptTokens / 2) return 0;
    const isMiss =
      isRecent &&
      entry.backend === lastStep.backend &&
      entry.model === lastStep.model &&
      promptTokens >= lastPromptTokens &&
      readTokens !== undefined &&
      readTokens < lastPromptTokens / 2;
    state.lastStep = entry;
    state.missCount = isMiss ? state.missCount + 1 : 0;
    if (state.missCount < MIN_CONSECUTIVE_MISSES) return 0;
    return state.missCount === MIN_CONSECUTIVE_MISSES ? state.missCount : 1;
  }
}
