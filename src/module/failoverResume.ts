// `--continue` and `--resume` open on the model of the last response if that is a Claude model, and otherwise on the
// default model. After a failover, that may not be the session's original model. The API cannot change a session's
// model, so this substitutes the original model in the session's requests.

import { asString, getField, parseJson } from "../domain/json/accessors.ts";
import { stripContextSuffix } from "../domain/models/id.ts";
import { STATE_FILES } from "../domain/paths.ts";
import type { ClientApi, On } from "./api.ts";
import { logNotice, restoreAnnouncement, showStatus } from "./failoverNotices.ts";
import { type FailoverRecord, type SessionFailover, state } from "./state.ts";
import { getUserDirectory, readClientCommandLine } from "./subprocess.ts";

/** The file exists while a failover model gave the session's last response. */
const getRecordFile = async ($: ClientApi, sessionId: string): Promise<string> =>
  `${await getUserDirectory($)}/${STATE_FILES.failovers}/${encodeURIComponent(sessionId)}.json`;

const readModelSelection = async ($: ClientApi): Promise<unknown> =>
  (await $.config.list()).find(({ key }) => key === "model")?.value;

/**
 * Whether the user named this process's model. True if that is unknown. `PostModelSwitch` cannot tell, because it does
 * not fire when a terminal session starts.
 */
const hasUserNamedModel = async ($: ClientApi): Promise<boolean> => {
  if (state.hasRunModelCommand || (await $.env.get("ANTHROPIC_MODEL"))) return true;
  const commandLine = await readClientCommandLine($);
  return commandLine === undefined || /\s"?--model["=\s]/.test(commandLine);
};

const loadSessionFailover = async ($: ClientApi, sessionId: string): Promise<SessionFailover> => {
  const json = parseJson(await $.fs.read(await getRecordFile($, sessionId)).catch(() => ""));
  const requestedModel = asString(getField(json, "requestedModel"));
  const failoverModel = asString(getField(json, "failoverModel"));
  if (!requestedModel || !failoverModel) return {};
  const record = { requestedModel, failoverModel };
  const [clientModel, selection] = [stripContextSuffix(await $.session.model()), await readModelSelection($)];
  // With `opusplan`, the model depends on the permission mode.
  const isOriginalModel = clientModel === stripContextSuffix(requestedModel) || /^opusplan/.test(String(selection));
  if (!isOriginalModel && !(await hasUserNamedModel($)))
    return { record, substitution: { clientModel, selection, record } };
  restoreAnnouncement(sessionId, requestedModel);
  return { record };
};

const getSessionFailover = async ($: ClientApi): Promise<SessionFailover> => {
  const sessionId = await $.session.id();
  if (state.currentSession?.id !== sessionId)
    state.currentSession = { id: sessionId, failover: loadSessionFailover($, sessionId).catch(() => ({})) };
  return state.currentSession.failover;
};

export const hasResumedModel = async ($: ClientApi): Promise<boolean> =>
  (await getSessionFailover($)).substitution !== undefined;

/** Returns the model to use if the client requests `model` for the main agent, or undefined to keep `model`. */
export const findResumedModel = async ($: ClientApi, model: string): Promise<string | undefined> => {
  const session = await getSessionFailover($);
  // The user can also select a model by a shortcut, in `/config` or through the SDK.
  if (session.substitution && session.substitution.selection !== (await readModelSelection($)))
    session.substitution = undefined;
  const { substitution } = session;
  if (substitution?.clientModel !== stripContextSuffix(model)) return undefined;
  const { requestedModel, failoverModel } = substitution.record;
  if (!substitution.isAnnounced) {
    substitution.isAnnounced = true;
    await logNotice($, [
      `Resuming on ${stripContextSuffix(requestedModel)}, which this session used before its failover to ${stripContextSuffix(failoverModel)}.`,
    ]);
  }
  return requestedModel;
};

/** Stores the failover of the main agent's latest response. Deletes the record if `record` is undefined. */
export const saveFailoverRecord = async ($: ClientApi, record: FailoverRecord | undefined): Promise<void> => {
  const session = await getSessionFailover($);
  if (JSON.stringify(record) === JSON.stringify(session.record)) return;
  session.record = record;
  const file = await getRecordFile($, await $.session.id());
  await (record ? $.fs.write(file, JSON.stringify(record)) : $.fs.remove(file)).catch(() => {});
};

export function registerResumeHooks(on: On): void {
  // Loads the record before the user can select another model.
  on("session.start", { isInteractive: true }, async ($, e, next) => {
    await getSessionFailover($);
    return next(e);
  });

  // The user may select the restored model itself, which changes nothing in the client's requests.
  on("command.run", { command: "model" }, async ($, e, next) => {
    const session = await getSessionFailover($);
    if (session.substitution) showStatus($, undefined);
    session.substitution = undefined;
    state.hasRunModelCommand = true;
    return next(e);
  });

  // These agents inherit the parent's model, unless the tool call or the environment names another.
  on("agent.spawn", { subagentType: /^(general-purpose|Explore|Plan)$/ }, async ($, e, next) => {
    if (e.model || e.provider.plugin !== "engine" || "resume" in e) return next(e);
    const hasDefault = e.subagentType === "general-purpose" && (await $.env.get("CLAUDE_CODE_SUBAGENT_MODEL"));
    return next(hasDefault ? e : { ...e, model: await findResumedModel($, e.parentModel) });
  });
}
