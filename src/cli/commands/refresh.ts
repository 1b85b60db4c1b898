// Unlisted commands that the hook and the statusline run in the background.

import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import * as Clock from "effect/Clock";
import * as Command from "effect/cli/Command";
import * as Effect from "effect/Effect";
import { parseJson } from "../../domain/json/accessors.ts";
import { getQuotaCacheFileName, isQuotaCacheFresh, parseCachedQuota } from "../../domain/quota/cache.ts";
import type { PickerModels } from "../../domain/setup/picker.ts";
import { parsePickerStamp, serializePickerStamp } from "../../domain/setup/pickerStamp.ts";
import type { ProfileSnapshot } from "../../domain/setup/plan.ts";
import { isProfileConnected, planPickerRefreshActions } from "../../domain/setup/plan.ts";
import { BackendServicesLive } from "../../layers/app.ts";
import { BackendTable } from "../../services/ConfigStore.ts";
import { withoutKeyCommands } from "../../services/KeyCommands.ts";
import { Profile } from "../../services/Profile.ts";
import { Quota, type QuotaSource } from "../../services/Quota.ts";
import { UserFiles } from "../../services/UserFiles.ts";
import { getProxyEndpoint, getUserPaths, withBackends, withConfig, withReloadedConfig } from "../runtime.ts";
import { fetchPickerModels } from "../setup/pickerModels.ts";

/** Refreshes the quota cache of `backend` if it is stale. On failure, the existing cache is left unchanged. */
const refreshQuotaCache = Effect.fnUntraced(
  function* ({ backend, plan, fetchQuota }: QuotaSource) {
    const files = yield* UserFiles;
    const path = join((yield* getUserPaths).cacheDir, getQuotaCacheFileName(backend));
    const cache = parseJson((yield* Effect.orElseSucceed(files.readFile(path), () => "")) ?? "");
    if (!isQuotaCacheFresh(parseCachedQuota(plan, cache), yield* Clock.currentTimeMillis))
      yield* files.writeFile(path, JSON.stringify(yield* fetchQuota));
  },
  (effect) => Effect.ignore(effect),
);

export const refreshQuotasCommand = Command.make("refresh-gauges", {}, () =>
  withBackends(
    Quota.use(({ sources }) => Effect.forEach(sources, refreshQuotaCache, { concurrency: "unbounded", discard: true })),
  ).pipe(withoutKeyCommands),
).pipe(Command.unlisted);

const lockAndReadSnapshot = Effect.gen(function* () {
  const profile = yield* Profile;
  yield* profile.acquireLock;
  return yield* profile.readSnapshot;
});

/** Records today's refresh in the stamp file and returns the updated profile snapshot. */
const beginRefresh = Effect.gen(function* () {
  const snapshot = yield* lockAndReadSnapshot;
  const stamp = serializePickerStamp(parsePickerStamp(snapshot.stampText).offered);
  yield* (yield* UserFiles).writeFile(snapshot.paths.pickerStampFile, stamp);
  return { ...snapshot, stampText: stamp };
}).pipe(Effect.scoped);

/**
 * Returns the snapshot fields whose change invalidates a fetched model list. Setup updates the stamp whenever it
 * updates the picker options.
 */
const getPickerInputs = ({ envFile, stampText, settings }: ProfileSnapshot) => [
  envFile,
  stampText,
  settings.modelPicker,
];

const writePicker = Effect.fnUntraced(function* (snapshot: ProfileSnapshot, picker: PickerModels) {
  yield* (yield* Profile).applyActions(
    planPickerRefreshActions(snapshot, picker, yield* getProxyEndpoint, yield* BackendTable),
  );
});

/**
 * Fetches the providers' models and writes them to the picker, unless the profile has changed since `initialSnapshot`.
 */
const updatePicker = Effect.fnUntraced(function* (initialSnapshot: ProfileSnapshot) {
  // Query the providers before acquiring the lock, because a prompt's hook may be waiting for it.
  const picker = yield* Effect.provide(fetchPickerModels, BackendServicesLive);
  const snapshot = yield* lockAndReadSnapshot;
  if (!isProfileConnected(snapshot) || !isDeepStrictEqual(getPickerInputs(snapshot), getPickerInputs(initialSnapshot)))
    return;
  yield* withReloadedConfig(writePicker(snapshot, picker));
});

/**
 * The daily picker refresh, which the hook spawns in the background. Its output is discarded, and a failed refresh is
 * retried the next day.
 */
export const refreshPickerCommand = Command.make("refresh-rows", {}, () =>
  Effect.gen(function* () {
    const initialSnapshot = yield* beginRefresh;
    // If `~/.env` is unreadable or missing, as in a container, every backend would appear to have been removed.
    if (
      !isProfileConnected(initialSnapshot) ||
      initialSnapshot.envFile.error ||
      initialSnapshot.envFile.text === undefined
    )
      return;
    yield* withConfig(updatePicker(initialSnapshot));
  }).pipe(Effect.scoped, withoutKeyCommands),
).pipe(Command.unlisted);
