// Tells the user when a failover starts, changes or ends.

import { type Cooldown, type FailoverModel, formatCooldown, formatCooldownReset } from "../domain/failover/protocol.ts";
import { stripContextSuffix } from "../domain/models/id.ts";
import { getRunNoticesPath } from "../domain/paths.ts";
import { escapeControlCharacters } from "../domain/text.ts";
import type { ClientApi } from "./api.ts";
import type { Requester } from "./failoverQuery.ts";
import { state } from "./state.ts";
import { getUserDirectory } from "./subprocess.ts";

/** The replacement of a requested model. */
export interface ActiveFailover {
  readonly cooldown: Cooldown;
  readonly failoverModel: FailoverModel;
  readonly skipReasons: ReadonlyArray<string>;
}

export const formatModelLabel = ({ model, name, isMetered }: FailoverModel): string =>
  escapeControlCharacters(`${stripContextSuffix(model)} (${name}${isMetered ? ", metered" : ""})`);

/** Passes `notice` to `cc-proxy run`, if that started the client. Print mode gives a module no access to stderr. */
const appendRunNotice = async ($: ClientApi, notice: string): Promise<void> => {
  const runId = await $.env.get("CC_PROXY_RUN_ID");
  if (!runId || (await $.session.surfaces()).length > 0) return;
  const file = getRunNoticesPath(await getUserDirectory($), runId);
  await $.fs.write(file, `${await $.fs.read(file).catch(() => "")}cc-proxy: ${notice}\n`);
};

/** Logs `sentences` without duplicates, because several failover models can share one cooldown. */
export const logNotice = async ($: ClientApi, sentences: ReadonlyArray<string>): Promise<void> => {
  const notice = escapeControlCharacters([...new Set(sentences)].join(" "));
  $.ui.log(notice);
  state.lastNoticeWrite = Promise.resolve(state.lastNoticeWrite)
    .then(() => appendRunNotice($, notice))
    .catch(() => {});
  await state.lastNoticeWrite;
};

const buildAnnouncementKey = (sessionId: string, model: string): string => `${sessionId} ${stripContextSuffix(model)}`;

/** Continues an earlier process's failover from `model`, so that either its repetition or its end is announced. */
export const restoreAnnouncement = (sessionId: string, model: string): void =>
  void state.announcedModels.set(buildAnnouncementKey(sessionId, model), "");

/** Logs a notice, unless the previous notice for `model` named the same failover model. */
export const announceFailover = async (
  $: ClientApi,
  { model }: Requester,
  { cooldown, failoverModel, skipReasons }: ActiveFailover,
): Promise<void> => {
  const key = buildAnnouncementKey(await $.session.id(), model);
  if (state.announcedModels.get(key) === failoverModel.model) return;
  state.announcedModels.set(key, failoverModel.model);
  const cause = `${formatCooldown(cooldown, Date.now())}.`;
  await logNotice($, [cause, ...skipReasons, `Failing over to ${formatModelLabel(failoverModel)}.`]);
};

export const isFailoverAnnounced = async ($: ClientApi, { model }: Requester): Promise<boolean> =>
  state.announcedModels.size > 0 && state.announcedModels.has(buildAnnouncementKey(await $.session.id(), model));

/** Call this once `model` responds, because a cooldown can end while the quota is still exhausted. */
export const announceFailback = async ($: ClientApi, { model }: Requester): Promise<void> => {
  if (state.announcedModels.delete(buildAnnouncementKey(await $.session.id(), model)))
    await logNotice($, [`Switched back to ${stripContextSuffix(model)}.`]);
};

export const announceNoFailoverModel = async (
  $: ClientApi,
  { model }: Requester,
  skipReasons: ReadonlyArray<string>,
): Promise<void> => {
  state.announcedModels.delete(buildAnnouncementKey(await $.session.id(), model));
  if (skipReasons.length > 0) await logNotice($, ["No failover model is available.", ...skipReasons]);
};

export const showStatus = ($: ClientApi, text: string | undefined): void => {
  if (text !== state.statusText) $.ui.status(text && escapeControlCharacters(text));
  state.statusText = text;
};

/** Shows the main agent's `failover`, because the client's header and statusline still show the requested model. */
export const showFailoverStatus = ($: ClientApi, { model, agentId }: Requester, failover?: ActiveFailover): void => {
  if (agentId) return;
  showStatus(
    $,
    failover &&
      `Failover: ${formatModelLabel(failover.failoverModel)} replaces ${stripContextSuffix(model)} ${formatCooldownReset(failover.cooldown, Date.now())}`,
  );
};

export const showResumeStatus = ($: ClientApi, resumedModel: string, restoredModel: string): void =>
  showStatus(
    $,
    `${stripContextSuffix(resumedModel)} replaces ${stripContextSuffix(restoredModel)}. Run /model to change.`,
  );
