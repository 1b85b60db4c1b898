import * as Clock from "effect/Clock";
import * as Console from "effect/Console";
import * as Command from "effect/cli/Command";
import * as Effect from "effect/Effect";
import { parseClaudeSettings } from "../../domain/claudeCode/settings.ts";
import { formatCooldown } from "../../domain/failover/protocol.ts";
import { isFailure } from "../../domain/failure.ts";
import { formatLogRecord, type LogRecord } from "../../domain/logRecord.ts";
import { claude } from "../../domain/providers/builtIn/claude.ts";
import { formatKeyHint } from "../../domain/providers/hints.ts";
import type { Provider } from "../../domain/providers/provider.ts";
import { type CachedQuota, isQuotaCacheFresh } from "../../domain/quota/cache.ts";
import { buildQuotaReport, formatQuotaLines } from "../../domain/quota/report.ts";
import { classifyError } from "../../domain/response/classifyError.ts";
import { describeAllowlist, getAllowedBackends, validateAllowlist } from "../../domain/routing/allowlist.ts";
import { hasPlaceholderToken } from "../../domain/setup/noAccount.ts";
import { formatColumns, formatDuration } from "../../domain/text.ts";
import { formatCacheWarning } from "../../domain/usage/cacheWarning.ts";
import { readWorkingDirectoryAllowlist } from "../../host/allowlistFiles.ts";
import { readCachedClaudeQuota } from "../../host/claudeQuotaCache.ts";
import { isOutdated } from "../../host/control.ts";
import { tryReadFile } from "../../host/fs.ts";
import { BackendTable, CurrentConfig } from "../../services/ConfigStore.ts";
import type { PortProbeResult } from "../../services/Daemon.ts";
import { Daemon } from "../../services/Daemon.ts";
import { Environment } from "../../services/Environment.ts";
import { Quota, type QuotaSource } from "../../services/Quota.ts";
import { makeBooleanFlag } from "../flags.ts";
import { readRecentRequests } from "../logReader.ts";
import { formatUnavailableStatus } from "../portStatus.ts";
import { getUserPaths, printJson, withBackends } from "../runtime.ts";

const RECENT_REQUEST_COUNT = 8;
/** The number of recent requests that are searched for a rejected API key. */
const KEY_CHECK_REQUEST_COUNT = 100;

type QuotaResult = { readonly backend: string } & (
  | { readonly cache: CachedQuota }
  | { readonly error: string; readonly status?: number | undefined }
);

/** Returns why the API key of `provider` counts as rejected: by its quota endpoint now, or else by its last response. */
const findKeyRejection = (
  { id, errorCodes }: Provider,
  quotas: ReadonlyArray<QuotaResult>,
  records: ReadonlyArray<LogRecord>,
): string | undefined => {
  const quota = quotas.find(({ backend }) => backend === id);
  if (quota && "cache" in quota) return undefined;
  if (quota?.status === 401) return "in the quota request";
  const record = records.findLast(({ backend, error, status }) => backend === id && (error || status === 200));
  return record?.error && classifyError({ code: undefined, ...record.error }, errorCodes)?.kind === "rejected key"
    ? `in its last request (${record.id}, ${record.time})`
    : undefined;
};

const fetchQuotaResult = ({ backend, fetchQuota }: QuotaSource): Effect.Effect<QuotaResult> =>
  Effect.match(fetchQuota, {
    onSuccess: (cache) => ({ backend, cache }),
    onFailure: ({ code, message, status }) => ({
      backend,
      status,
      error: code === "invalidResponse" ? "the response has no quota data" : message,
    }),
  });

const formatQuotaRows = (quota: QuotaResult, now: number): string[][] => {
  if ("error" in quota) return [[`${quota.backend}:`, `quota unavailable (${quota.error})`]];
  const { reading: quotaStatus, readAt, clockSkewMs: skewMs } = quota.cache;
  const planLabel = quotaStatus.kind === "window" && quotaStatus.plan ? `[${quotaStatus.plan}]` : "";
  const lines = formatQuotaLines(quotaStatus, now);
  if (!isQuotaCacheFresh(quota.cache, now)) lines.push(`as of ${formatDuration(now - readAt)} ago`);
  if (skewMs) lines.push(`your clock is ${formatDuration(Math.abs(skewMs))} ${skewMs > 0 ? "ahead" : "behind"}`);
  return lines.map((line, index) => [index === 0 ? `${quota.backend}${planLabel}:` : "", line]);
};

const formatProxyRows = (
  portStatus: PortProbeResult,
  { port, logFile, configErrors }: CurrentConfig["Service"],
  hasNoAccount: boolean,
): string[][] => {
  const isUsable = (id: string) => !hasNoAccount || id !== claude.id;
  const errorRows = configErrors.map((configError) => ["config:", configError]);
  if (!("status" in portStatus)) return [["proxy:", formatUnavailableStatus(portStatus, port, logFile)], ...errorRows];
  const { version = "?", pid = "?", defaultBackend = "?", providers } = portStatus.status;
  const outdatedSuffix = isOutdated(portStatus.status) ? ", but it is outdated. Run `cc-proxy start`." : "";
  return [
    ["proxy:", `UP on port ${port} (v${version}, pid ${pid})${outdatedSuffix}`],
    ...(isUsable(defaultBackend) ? [["default:", defaultBackend]] : []),
    ["providers:", providers.filter(isUsable).join(", ") || "none"],
    ...(portStatus.status.cacheWarnings ?? []).map(({ backend, steps, session }) => [
      "cache:",
      formatCacheWarning(backend, steps, `session ${session}`),
    ]),
    ...errorRows,
  ];
};

export const statusCommand = Command.make(
  "status",
  { json: makeBooleanFlag("json", "Print the status as JSON.") },
  Effect.fnUntraced(function* ({ json }) {
    const config = yield* CurrentConfig;
    const concurrencyOptions = { concurrency: "unbounded" } as const;
    const [portStatus, fetchedQuotas, records] = yield* Effect.all(
      [
        (yield* Daemon).probePort(config),
        Effect.forEach((yield* Quota).sources, fetchQuotaResult, concurrencyOptions),
        readRecentRequests(config.logFile, KEY_CHECK_REQUEST_COUNT),
      ],
      concurrencyOptions,
    );
    const cooldowns = portStatus.kind === "verified" ? yield* (yield* Daemon).fetchCooldowns : [];
    const now = yield* Clock.currentTimeMillis;
    const recentEntries = records.slice(-RECENT_REQUEST_COUNT);
    const paths = yield* getUserPaths;
    const settings = parseClaudeSettings(tryReadFile(paths.settingsFile));
    const hasNoAccount = !isFailure(settings) && hasPlaceholderToken(settings);
    const rejectedKeys = (yield* BackendTable).ready.flatMap(({ provider }) => {
      const source = provider.id !== claude.id && findKeyRejection(provider, fetchedQuotas, records);
      if (!source) return [];
      return {
        backend: provider.id,
        message: `${provider.name} rejected the API key ${source}. ${formatKeyHint(provider)}`,
      };
    });
    const cachedClaudeQuota = hasNoAccount ? undefined : readCachedClaudeQuota(paths, now);
    const quotas: QuotaResult[] = cachedClaudeQuota
      ? [...fetchedQuotas, { backend: claude.id, cache: cachedClaudeQuota }]
      : fetchedQuotas;
    const allowlist = readWorkingDirectoryAllowlist((yield* Environment).env);
    if (json) {
      const state = { verified: "up", busy: "busy", closed: "down", unverified: "foreign" }[portStatus.kind];
      return yield* printJson({
        proxy: { state, port: config.port, ...("status" in portStatus && { ...portStatus.status, proof: undefined }) },
        quotas: quotas.map((quota) =>
          "error" in quota ? quota : { backend: quota.backend, ...buildQuotaReport(quota.cache, now) },
        ),
        rejectedKeys,
        spent: cooldowns,
        recent: recentEntries,
        ...(allowlist.length > 0 && { boundary: { allowed: getAllowedBackends(allowlist), from: allowlist } }),
      });
    }
    yield* Console.log(
      formatColumns([
        ...formatProxyRows(portStatus, config, hasNoAccount),
        ...rejectedKeys.map(({ message }) => ["key:", message]),
        ...(allowlist.length > 0
          ? [["allowlist:", validateAllowlist(allowlist)?.message ?? describeAllowlist(allowlist)]]
          : []),
        ...cooldowns.map((cooldown) => ["cooldown:", formatCooldown(cooldown, now)]),
        ...quotas.flatMap((quota) => formatQuotaRows(quota, now)),
      ]),
    );
    yield* Console.log(
      recentEntries.length === 0
        ? "\nNo requests yet."
        : ["\nrecent requests:", ...recentEntries.map((record) => formatLogRecord(record))].join("\n  "),
    );
  }, withBackends),
).pipe(
  Command.withDescription("Show the proxy status, quotas and recent requests."),
  Command.withExamples([{ command: "cc-proxy status" }, { command: "cc-proxy status --json" }]),
);
