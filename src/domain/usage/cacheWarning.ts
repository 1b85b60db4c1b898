// The warning about repeated prompt cache misses, as the proxy reports it to the module and to `cc-proxy status`.

import { asArray, asNumber, asString, getField } from "../json/accessors.ts";
import { escapeControlCharacters } from "../text.ts";

export interface CacheWarning {
  /** The result of `abbreviateSessionId`, because `/_status` requires no authentication. */
  readonly session: string;
  readonly backend: string;
  /** The number of steps that missed. */
  readonly steps: number;
}

export const abbreviateSessionId = (sessionId: string): string => sessionId.slice(0, 8);

export const parseCacheWarnings = (json: unknown): CacheWarning[] =>
  asArray(json).flatMap((item) => {
    const [session, backend] = [asString(getField(item, "session")), asString(getField(item, "backend"))];
    const steps = asNumber(getField(item, "steps"));
    return session && backend && steps ? { session, backend, steps } : [];
  });

/** `scope` names the affected sessions, such as "this session". */
export const formatCacheWarning = (backend: string, stepCount: number, scope: string): string =>
  escapeControlCharacters(
    `${backend} missed the prompt cache on ${stepCount} steps of ${scope}, which multiplies their cost. Run \`cc-proxy probe ${backend}\` to test its cache, or use another backend.`,
  );
