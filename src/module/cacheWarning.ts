import { abbreviateSessionId, formatCacheWarning } from "../domain/usage/cacheWarning.ts";
import type { ClientApi } from "./api.ts";
import { logNotice } from "./failoverNotices.ts";
import { state } from "./state.ts";

/** Logs each of the session's cache warnings once. Sends no request: preflight has already fetched the status. */
export const announceCacheWarnings = async ($: ClientApi): Promise<void> => {
  for (const { session, backend, steps } of state.verifiedStatus?.cacheWarnings ?? []) {
    const key = `${session} ${backend}`;
    if (session !== abbreviateSessionId(await $.session.id()) || state.announcedCacheWarnings.has(key)) continue;
    state.announcedCacheWarnings.add(key);
    await logNotice($, [formatCacheWarning(backend, steps, "this session")]);
  }
};
