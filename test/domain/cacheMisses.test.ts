import { expect, test } from "vitest";
import { CacheMissDetector } from "../../src/domain/usage/cacheMisses.ts";
import type { UsageEntry } from "../../src/domain/usage/history.ts";

type GetOverrides = (index: number) => Partial<UsageEntry>;

/** Counts the misses in 12 growing, uncached steps that are 10 seconds apart, with `getOverrides` applied to each. */
const countMisses = (getOverrides: GetOverrides): number => {
  const detector = new CacheMissDetector();
  return Array.from({ length: 12 }, (_, index) =>
    detector.recordEntry({
      time: index * 10_000,
      backend: "glm",
      model: "a",
      billing: "estimated",
      session: "s",
      input_tokens: 100_000 + index * 1000,
      cache_read_input_tokens: 0,
      ...getOverrides(index),
    }),
  ).reduce((sum, count) => sum + count);
};

test.each<[string, number, GetOverrides]>([
  ["no cache reads", 11, () => ({})],
  ["reads of only the system prompt", 11, () => ({ cache_read_input_tokens: 15_000 })],
  ["a side request after each step", 5, (index) => (index % 2 ? { model: "b", input_tokens: 25_000 } : {})],
  ["two interleaved agents", 10, (index) => (index % 2 ? { agent: "a1", model: "b" } : {})],
  ["cache hits", 0, (index) => ({ input_tokens: 1000, cache_read_input_tokens: 99_000 + index * 1000 })],
  ["unreported cache reads", 0, () => ({ cache_read_input_tokens: undefined })],
  ["idle gaps", 0, (index) => ({ time: index * 300_000 })],
  ["a compaction at every fourth step", 0, (index) => ({ input_tokens: 100_000 + (index % 4) * 20_000 })],
  ["model switches", 0, (index) => ({ model: index % 2 ? "a" : "b" })],
  ["short prompts", 0, () => ({ input_tokens: 5000 })],
  ["separate sessions", 0, (index) => ({ session: `s${index}` })],
  ["a local server", 0, () => ({ billing: "local" })],
])("CacheMissDetector with %s counts %i misses", (_, expectedCount, getOverrides) => {
  expect(countMisses(getOverrides)).toBe(expectedCount);
});
