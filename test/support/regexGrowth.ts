// Searches for an input on which a regex takes superlinear time: a prefix of a match, a repeated part, and a mismatch.
import type { Random } from "./random.ts";

const TOKEN_PATTERN =
  /\[(?:\\.|[^\\\]])*\]|\\[pPu]\{[^}]*\}|\\u\w{4}|\\x\w\w|\\.|\((?:\?(?:<?[=!]|<\w+>|[a-z-]*:))?|(?:[*+?]|\{\d+,?\d*\})\??|./gsu;
const ALPHABET = [..." \t\n\ra1A0_-./\\\"':=,#<>[]{}()*e中"];
const SUFFIXES = ["\0", "\n\0\n\0"];
const SAMPLE_COUNT = 12;
// The sampler appends it to the text of each unbounded quantifier.
const QUANTIFIER_MARKER = "\uE000";
const SHORT_LENGTH = 1024;
const MAX_SHORT_MS = 2;
const SCREENING_LENGTH = 8 * SHORT_LENGTH;
const SCREENING_THRESHOLD_MS = 0.4;
// For an input that is 16 times as long, linear time grows by a factor of 16, and quadratic time by 256.
const LONG_LENGTH = 16 * SHORT_LENGTH;
const MAX_GROWTH_FACTOR = 80;

const findMatchingCharacters = (token: string, flags: string): string[] => {
  const pattern = new RegExp(`^(?:${token})$`, flags.replace(/[gmy]/g, ""));
  const codePoint = Number.parseInt(/\\[ux]\{?([\da-f]{2,5})/i.exec(token)?.[1] ?? "0", 16);
  return [...new Set([...ALPHABET, ...token, String.fromCodePoint(codePoint)])].filter((text) => pattern.test(text));
};

/** Returns a generator of strings that match `pattern`, if its assertions and backreferences are ignored. */
const createSampler = ({ source, flags }: RegExp, random: Random): (() => string) => {
  const tokens = source.match(TOKEN_PATTERN) ?? [];
  const parseGroup = (): (() => string) => {
    const branches: Array<Array<() => string>> = [[]];
    for (let token = tokens.shift(); token !== undefined && token !== ")"; token = tokens.shift()) {
      const terms = branches[branches.length - 1];
      if (token === "|") branches.push([]);
      else if (token.startsWith("(")) {
        const group = parseGroup();
        terms.push(token.endsWith("!") ? () => "" : group);
      } else if (/^(?:[*+?]|\{\d)/.test(token)) {
        const [term] = terms.splice(-1);
        const minCount = token.startsWith("+") ? 1 : Number(/\d+/.exec(token)?.[0] ?? 0);
        const marker = /^[*+]|,\}/.test(token) ? QUANTIFIER_MARKER : "";
        const choiceCount = /^\{\d+\}/.test(token) ? 1 : 2;
        terms.push(() => Array.from({ length: minCount + random.nextInt(choiceCount) }, term).join("") + marker);
      } else {
        const characters = findMatchingCharacters(token, flags);
        // Prefer the first character, so that adjacent terms often match the same one.
        terms.push(() => (random.nextBoolean(2) ? characters[0] : random.pick(characters)) ?? "");
      }
    }
    return () => random.pick(branches).reduce((text, term) => text + term(), "");
  };
  return parseGroup();
};

export interface AdversarialInput {
  readonly prefix: string;
  readonly unit: string;
  readonly suffix: string;
}

const buildText = ({ prefix, unit, suffix }: AdversarialInput, length: number) =>
  prefix + unit.repeat(Math.ceil(length / unit.length)) + suffix;

const getCpuMs = () => {
  const { user, system } = process.threadCpuUsage();
  return (user + system) / 1000;
};

/** Returns the minimum duration of three searches, which excludes preemption and garbage collection. */
const measureMinMs = (pattern: RegExp, text: string) =>
  Math.min(...[0, 1, 2].map(() => measureMs(pattern, text, () => performance.now())));

const measureMs = (pattern: RegExp, text: string, getTimeMs: () => number) => {
  const startMs = getTimeMs();
  text.replace(pattern, "");
  return getTimeMs() - startMs;
};

const isSuperlinear = (pattern: RegExp, input: AdversarialInput): boolean => {
  // Cubic time would take minutes on the longer inputs.
  const shortText = buildText(input, SHORT_LENGTH);
  if ([0, 1, 2].every(() => measureMs(pattern, shortText, getCpuMs) > MAX_SHORT_MS)) return true;
  const text = buildText(input, SCREENING_LENGTH);
  if (measureMs(pattern, text, () => performance.now()) < SCREENING_THRESHOLD_MS) return false;
  const maxMs = Math.max(2, MAX_GROWTH_FACTOR * measureMinMs(pattern, shortText));
  // The long input is measured in CPU time, which other processes do not increase.
  return [0, 1, 2].every(() => measureMs(pattern, buildText(input, LONG_LENGTH), getCpuMs) > maxMs);
};

/** Returns inputs that repeat a part of `sample` at each of its unbounded quantifiers. */
const buildInputs = (sample: string, random: Random): AdversarialInput[] =>
  sample
    .split(QUANTIFIER_MARKER)
    .slice(0, -1)
    .flatMap((_, index, parts) => {
      const text = parts.slice(0, index + 1).join("");
      return [" ", text.slice(-1), text, text.slice(random.nextInt(text.length || 1))].map((unit) => ({
        prefix: text,
        unit: unit || " ",
        suffix: random.pick(SUFFIXES),
      }));
    });

export const findSuperlinearInput = (pattern: RegExp, random: Random): AdversarialInput | undefined =>
  Array.from({ length: SAMPLE_COUNT }, createSampler(pattern, random))
    .flatMap((sample) => buildInputs(sample, random))
    .find((input) => isSuperlinear(pattern, input));
