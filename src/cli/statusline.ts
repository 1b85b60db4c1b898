// Runs several times per second, so it does not load Effect or call any provider. A detached process refreshes its
// caches.

import { statSync, writeFileSync, writeSync } from "node:fs";
import { join } from "node:path";
import { asString, getField } from "../domain/json/accessors.ts";
import { claude } from "../domain/providers/builtIn/claude.ts";
import { resolvePlan } from "../domain/providers/plans.ts";
import { listProviders } from "../domain/providers/registry.ts";
import { getQuotaCacheFileName, isQuotaCacheFresh, parseCachedQuota } from "../domain/quota/cache.ts";
import { formatAlert, formatCachedQuotaSegment, formatQuotaSegment } from "../domain/quota/report.ts";
import { parseClaudeLimits } from "../domain/quota/status.ts";
import { escapeControlCharacters } from "../domain/text.ts";
import { cacheClaudeQuota, readCachedClaudeQuota } from "../host/claudeQuotaCache.ts";
import { challengeListener } from "../host/control.ts";
import { tryOrUndefined, tryReadJson } from "../host/fs.ts";
import { loadConfig } from "../host/loadConfig.ts";
import { resolvePaths } from "../host/paths.ts";
import { readSessionModel } from "../host/sessionModels.ts";
import { spawnProfileCommand } from "../host/spawn.ts";
import { tryLock } from "../host/timedLock.ts";

const PROBE_TIMEOUT_MS = 300;
const PROBE_CACHE_TTL_MS = 3000;
const REFRESH_LOCK_MS = 15_000;
const [STDIN, STDOUT] = [0, 1];

const now = Date.now();
const paths = resolvePaths(process.env);
const { config, env, secret, errors: configErrors } = loadConfig(paths);

const input = tryReadJson(STDIN);
const receivedQuota = parseClaudeLimits(input);
const sessionId = asString(getField(input, "session_id"));
const sessionModel = sessionId && readSessionModel(paths, sessionId);

const formatClaudeSegments = (): string[] => {
  const quotaStatus = receivedQuota ?? readCachedClaudeQuota(paths, now)?.reading;
  return quotaStatus ? [formatQuotaSegment(claude.quotaLabel ?? claude.id, quotaStatus, now)] : [];
};

/** Caches a successful probe for `PROBE_CACHE_TTL_MS`, because renders occur in bursts. */
const isProxyUp = async (): Promise<boolean> => {
  const stampFile = join(paths.cacheDir, `seen-up-${config.port}`);
  if (Math.abs(now - (tryOrUndefined(() => statSync(stampFile).mtimeMs) ?? 0)) < PROBE_CACHE_TTL_MS) return true;
  const isResponding = "status" in (await challengeListener(config, secret, PROBE_TIMEOUT_MS));
  if (isResponding) tryOrUndefined(() => writeFileSync(stampFile, ""));
  return isResponding;
};

const renderStatusline = async (): Promise<void> => {
  const providerQuotas = listProviders(env).flatMap((provider) => {
    const { quotaLabel: label, key } = provider;
    if (!label || !key || !env[key.commandVariable ?? key.variable]) return [];
    const { quota, name } = resolvePlan(provider, env);
    return {
      label,
      quota,
      cache: quota && parseCachedQuota(name, tryReadJson(join(paths.cacheDir, getQuotaCacheFileName(provider.id)))),
    };
  });
  const quotaSegments = providerQuotas.flatMap(({ label, quota, cache }) =>
    !quota ? `${label}:on` : cache ? formatCachedQuotaSegment(label, cache, now) : [],
  );
  // Warnings come first, because a narrow terminal truncates the end of the line.
  const segments = [
    ...((await isProxyUp()) ? [] : [formatAlert("proxy down")]),
    ...(configErrors.length > 0 ? [formatAlert("proxy: invalid config")] : []),
    ...(sessionModel ? [escapeControlCharacters(sessionModel)] : []),
    ...formatClaudeSegments(),
    ...quotaSegments,
  ];
  writeSync(STDOUT, segments.join(" | ") || "proxy up");
  if (receivedQuota) await cacheClaudeQuota(paths, receivedQuota, now);

  // The lock is never released, so it also serves as the backoff after a failed refresh.
  const isRefreshDue = providerQuotas.some(({ quota, cache }) => quota && !isQuotaCacheFresh(cache, now));
  if (isRefreshDue && typeof tryLock(paths.cacheDir, "refresh", REFRESH_LOCK_MS, now) === "function") {
    spawnProfileCommand("refresh-gauges", process.env, paths);
  }
};

renderStatusline().then(() => process.exit());
