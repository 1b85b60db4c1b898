import * as Clock from "effect/Clock";
import * as Context from "effect/Context";
import * as Effect from "effect/Effect";
import * as Layer from "effect/Layer";
import * as Result from "effect/Result";
import { detectClaudeCredential } from "../domain/claudeCode/credentials.ts";
import { parseClaudeSettings } from "../domain/claudeCode/settings.ts";
import { isFailure } from "../domain/failure.ts";
import { asArray, asString, getField, parseJson } from "../domain/json/accessors.ts";
import { buildCatalogEntries, dedupEntriesById, toModelEntries } from "../domain/models/entries.ts";
import { withGrades } from "../domain/models/grades.ts";
import { parseManualGrades } from "../domain/models/gradesFile.ts";
import type { ModelListing } from "../domain/models/query.ts";
import type { CatalogError, ModelEntry } from "../domain/models/schema.ts";
import { isCcProxyModelList, omitClaudeEntries, selectTeamPickerModels } from "../domain/models/team.ts";
import { compareBySortOrder } from "../domain/providers/builtIn/index.ts";
import { findDeclaredEndpoint, findDedicatedKeyCheck, findFollowUpKeyCheck } from "../domain/providers/keyCheck.ts";
import type { AnyBackend, Backend, ClaudeCredential, ProviderApiEndpoint } from "../domain/providers/provider.ts";
import { getKindVariable, isAnthropic, isCustomProvider, isLocal, isReady } from "../domain/providers/provider.ts";
import type { CurrentConfig } from "../services/ConfigStore.ts";
import { BackendTable } from "../services/ConfigStore.ts";
import type { EndpointQuery } from "../services/Discovery.ts";
import { Discovery } from "../services/Discovery.ts";
import { Environment } from "../services/Environment.ts";
import { LocalServers } from "../services/LocalServers.ts";
import { isSuccessStatus, Upstream } from "../services/Upstream.ts";
import { UserFiles } from "../services/UserFiles.ts";
import { fetchEndpoint, fetchWithKeyCheck, hashBackendConfig } from "./upstream/fetchEndpoint.ts";
import { createInvalidResponseError } from "./upstream/fetchJson.ts";

// Must be below Claude Code's 3 s timeout for the entire model list.
const LISTING_TIMEOUT_MS = 2500;
// No Claude Code request waits for this fetch, and a large catalog takes seconds on a residential connection.
const CATALOG_TIMEOUT_MS = 8000;

interface CatalogResult {
  readonly rows: ReadonlyArray<unknown>;
  readonly error?: CatalogError;
}

const toCatalogError = ({ provider }: AnyBackend, message: string): CatalogError => ({
  provider: provider.id,
  message,
});

/** A backend that rejects the API key lists no models, not even the static ones, because every request would fail. */
const toKeyRejection = (backend: Backend, errorLabel: string): CatalogResult => ({
  rows: [],
  error: toCatalogError(backend, `key rejected (${errorLabel})`),
});

/**
 * Validates the API key at `endpoint`, for a catalog that needs no authentication. A failed fetch is not a rejection.
 */
const checkApiKey = (backend: Backend, endpoint: ProviderApiEndpoint | undefined, timeoutMs: number) =>
  endpoint === undefined
    ? Effect.undefined
    : Effect.match(fetchWithKeyCheck(backend, endpoint, timeoutMs), {
        onSuccess: ({ keyStatus }) =>
          keyStatus.kind === "rejected" ? toKeyRejection(backend, keyStatus.detail) : undefined,
        onFailure: ({ code, message }): CatalogResult | undefined =>
          code === "keyCommand" ? { rows: [], error: toCatalogError(backend, message) } : undefined,
      });

/**
 * Returns an error if the team server is classified as local by its address, because the rules and billing for local
 * servers would then apply to it.
 */
const filterTeamCatalog = (backend: Backend, entries: ReadonlyArray<ModelEntry>): CatalogResult => {
  return isLocal(backend)
    ? {
        rows: [],
        error: toCatalogError(
          backend,
          `it is a cc-proxy, so set ${getKindVariable(backend.provider.id)}=gateway in ~/.env`,
        ),
      }
    : { rows: omitClaudeEntries(entries) };
};

const fetchCatalogRows = Effect.fnUntraced(function* (backend: Backend, timeoutMs: number) {
  const { provider, plan } = backend;
  const staticRows = buildCatalogEntries(plan.models);
  if (plan.listEndpoint === undefined) return { rows: staticRows };
  const toFailedResult = (message: string): CatalogResult => ({
    rows: staticRows,
    error: toCatalogError(backend, message),
  });

  const deadline = (yield* Clock.currentTimeMillis) + timeoutMs;
  const response = yield* Effect.result(fetchWithKeyCheck(backend, plan.listEndpoint, timeoutMs));
  if (Result.isFailure(response)) return toFailedResult(response.failure.message);
  const { status, json, keyStatus } = response.success;
  if (keyStatus.kind === "rejected" && plan.listEndpoint.auth !== "none")
    return toKeyRejection(backend, keyStatus.detail);
  if (!isSuccessStatus(status)) return toFailedResult(`HTTP ${status}`);

  // Ollama returns `null` if it has no models. A built-in provider's list is never empty.
  const data = provider.catalog.parseRows?.(json) ?? getField(json, "data");
  const isList = isCustomProvider(provider)
    ? data === null || Array.isArray(data)
    : asArray(data).some((row) => asString(getField(row, "id")));
  if (!isList) return toFailedResult(createInvalidResponseError().message);
  const rows = asArray(data).filter((row) => !provider.catalog.isHidden?.(asString(getField(row, "id")) ?? ""));
  if (!isCustomProvider(provider)) return { rows };
  if (isCcProxyModelList(rows)) return filterTeamCatalog(backend, rows);

  const remainingMs = deadline - (yield* Clock.currentTimeMillis);
  const [rejection, rowsWithMetadata] = yield* Effect.all(
    [
      checkApiKey(backend, findFollowUpKeyCheck(json), remainingMs),
      (yield* LocalServers).addModelMetadata(backend, rows, deadline),
    ],
    { concurrency: "unbounded" },
  );
  return rejection ?? { rows: rowsWithMetadata };
});

const fetchOfferedRows = Effect.fnUntraced(function* (backend: Backend) {
  const catalog = yield* fetchCatalogRows(backend, CATALOG_TIMEOUT_MS);
  return isCcProxyModelList(catalog.rows)
    ? { rows: selectTeamPickerModels(yield* BackendTable, catalog.rows) }
    : catalog;
});

const fetchUsableRows = Effect.fnUntraced(function* (backend: Backend) {
  const { configuredModelIds } = backend;
  const fetchRowList =
    configuredModelIds.length > 0
      ? Effect.succeed({ rows: configuredModelIds.map((id) => ({ id })) })
      : fetchCatalogRows(backend, LISTING_TIMEOUT_MS);
  const [catalog, rejection] = yield* Effect.all(
    [fetchRowList, checkApiKey(backend, findDedicatedKeyCheck(backend), LISTING_TIMEOUT_MS)],
    {
      concurrency: "unbounded",
    },
  );
  return rejection ?? catalog;
});

export const DiscoveryLive = Layer.effect(
  Discovery,
  Effect.gen(function* () {
    const { paths, env } = yield* Environment;
    const files = yield* UserFiles;
    const services = Context.make(Upstream, yield* Upstream).pipe(Context.add(LocalServers, yield* LocalServers));
    // An unreadable file must not fail the model list.
    const readOptionalFile = (path: string) => Effect.orElseSucceed(files.readFile(path), () => undefined);

    const readProfileCredential = Effect.gen(function* () {
      const parseResult = parseClaudeSettings(yield* readOptionalFile(paths.settingsFile));
      const settings = isFailure(parseResult) ? {} : parseResult;
      return detectClaudeCredential(settings, env, yield* readOptionalFile(paths.credentialsFile));
    });

    const buildListing = Effect.fnUntraced(function* (
      backends: ReadonlyArray<AnyBackend>,
      fetchRowsForBackend: (
        backend: Backend,
      ) => Effect.Effect<CatalogResult, never, Upstream | LocalServers | CurrentConfig | BackendTable>,
      credential?: ClaudeCredential,
    ): Effect.fn.Return<ModelListing, never, Upstream | LocalServers | CurrentConfig | BackendTable> {
      const table = yield* BackendTable;
      const grades = parseManualGrades(parseJson((yield* readOptionalFile(paths.gradesFile)) ?? ""));
      const fetchBackendEntries = Effect.fnUntraced(function* (backend: AnyBackend) {
        if (!isReady(backend))
          return { entries: [], error: toCatalogError(backend, `bad setting (${backend.configError})`) };
        const { rows, error } = yield* fetchRowsForBackend(backend);
        return { entries: toModelEntries(table, backend, rows, credential), error };
      });
      const catalogs = yield* Effect.forEach(backends, fetchBackendEntries, { concurrency: "unbounded" });
      return {
        entries: withGrades(dedupEntriesById(catalogs.flatMap(({ entries }) => entries)), grades),
        errors: catalogs.flatMap(({ error }) => error ?? []),
      };
    }, Effect.provideContext(services));

    const listModels = Effect.fnUntraced(function* (callerCredential?: ClaudeCredential) {
      const credential = callerCredential ?? (yield* readProfileCredential);
      const backends = [...(yield* BackendTable).backends.values()]
        .filter(({ state, provider }) => state !== "unset" && !(isAnthropic(provider) && credential === "none"))
        .sort((a, b) => compareBySortOrder(a.provider.catalog, b.provider.catalog));
      return yield* buildListing(backends, fetchUsableRows, credential);
    });

    const fetchForCommand = Effect.fnUntraced(function* ({ backendId, digest, path, timeoutMs }: EndpointQuery) {
      const backend = (yield* BackendTable).ready.find(({ provider }) => provider.id === backendId);
      if (!backend?.keyCommand || hashBackendConfig(backend) !== digest) return undefined;
      const endpoint = findDeclaredEndpoint(backend, path);
      return endpoint && (yield* fetchEndpoint(backend, endpoint, timeoutMs));
    }, Effect.provideContext(services));

    return Discovery.of({
      fetchForCommand,
      listModels,
      fetchCatalog: (backend) => buildListing([backend], fetchOfferedRows),
    });
  }),
);
