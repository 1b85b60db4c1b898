// Without a failover list, asks the user whether to fail over or to wait for the reset.

import { isModelAlias } from "../domain/claudeCode/modelSlots.ts";
import { type Cooldown, formatCooldown, formatCooldownReset } from "../domain/failover/protocol.ts";
import { asArray, asString, getField } from "../domain/json/accessors.ts";
import { stripContextSuffix } from "../domain/models/id.ts";
import { escapeControlCharacters, quoteText } from "../domain/text.ts";
import type { ClientApi } from "./api.ts";
import { formatModelLabel, showStatus } from "./failoverNotices.ts";
import { type Decision, fetchDecision, fetchDecisionWithRecovery, type Requester } from "./failoverQuery.ts";
import { type FailoverDialog, state } from "./state.ts";
import { runCli } from "./subprocess.ts";

// Keeps the `offer` query parameter within the URL length limit.
const MAX_OFFERED_MODELS = 100;
const POLL_RETRY_DELAY_MS = 1000;
const [WAIT_OPTION, CANCEL_OPTION] = ["Wait for the reset", "Cancel"];
const [THIS_SESSION_OPTION, ALWAYS_OPTION] = ["This session only", "Always"];

/** A request's reference to its dialog. It outlives each attempt, so that a repeated rejection opens no second one. */
export interface DialogHandle {
  dialog?: FailoverDialog;
}

const saveFailoverModel = async ($: ClientApi, model: string): Promise<void> => {
  const { exitCode, stderr } = await runCli($, ["roles", "--when-spent", model]);
  $.ui.log(exitCode === 0 ? `Saved PROXY_WHEN_SPENT=${model} in ~/.env.` : escapeControlCharacters(stderr.trim()));
};

const promptForScope = async ($: ClientApi, model: string): Promise<void> => {
  const scope = await $.ui.ask(`When should cc-proxy fail over to ${model} at a usage limit?`, {
    header: "Remember",
    options: [THIS_SESSION_OPTION, ALWAYS_OPTION],
  });
  if (scope === ALWAYS_OPTION) await saveFailoverModel($, model);
};

const fetchOffers = async ($: ClientApi, requester: Requester, models: ReadonlyArray<string>) =>
  (await fetchDecisionWithRecovery($, requester, { offer: models.join() }))?.offers ?? [];

/** Prompts the user for a failover model and adds it to `state.selectedModels`. Rejects if the user presses Esc. */
const promptForFailoverModel = async (
  $: ClientApi,
  requester: Requester,
  cooldown: Cooldown,
): Promise<FailoverDialog["outcome"]> => {
  const pickerModels = asArray(getField(await $.settings.read(), "modelPicker", "options"))
    .slice(0, MAX_OFFERED_MODELS)
    .flatMap((option) => asString(getField(option, "model")) ?? [])
    .filter((id) => !isModelAlias(id));
  const offers = await fetchOffers($, requester, pickerModels);
  if (offers.length === 0) return "cancelled";
  const labels = offers.map(formatModelLabel);
  const promptText = `${formatCooldown(cooldown, Date.now())}. Fail over to which model? It will receive this session's history.`;
  // An empty balance has no reset.
  const options = [...labels, cooldown.isBalance ? CANCEL_OPTION : WAIT_OPTION];
  const selection = await $.ui.ask(promptText, { header: "Failover", options });
  if (selection === WAIT_OPTION) return "waiting";
  if (selection === CANCEL_OPTION) return "cancelled";
  // The user can also type a model id.
  const typedModels = /[\s,]/.test(selection.trim()) ? [] : [selection];
  const selectedModel = offers[labels.indexOf(selection)] ?? (await fetchOffers($, requester, typedModels))[0];
  if (!selectedModel) {
    $.ui.log(
      `Cannot fail over to ${quoteText(selection)}: it is not an available model in this session. Run /model to list the models.`,
    );
    return "cancelled";
  }
  const sessionId = await $.session.id();
  state.selectedModels.set(sessionId, [...(state.selectedModels.get(sessionId) ?? []), selectedModel.model]);
  await promptForScope($, stripContextSuffix(selectedModel.model)).catch(() => {});
  return "selected";
};

const openDialog = ($: ClientApi, requester: Requester, cooldown: Cooldown): FailoverDialog => {
  const dialog: FailoverDialog = {
    requestCount: 0,
    closed: promptForFailoverModel($, requester, cooldown)
      .catch(() => "cancelled" as const)
      .then((outcome) => {
        dialog.outcome = outcome;
        if (outcome !== "waiting" && state.sharedDialog === dialog) state.sharedDialog = undefined;
      }),
  };
  return dialog;
};

/** Call this when the request of `handle` ends. A wait lasts until its last request ends. */
export const releaseDialog = ($: ClientApi, { dialog }: DialogHandle): void => {
  if (!dialog || --dialog.requestCount > 0 || state.sharedDialog !== dialog) return;
  state.sharedDialog = undefined;
  if (dialog.outcome === "waiting") showStatus($, undefined);
};

/** Long-polls instead of using a timer, because the client terminates a slow hook unless it is waiting in an API call. */
const pollCooldown = async ($: ClientApi, requester: Requester): Promise<void> => {
  if (!(await fetchDecision($, requester, { wait: "1" }))) await $.clock.sleep(POLL_RETRY_DELAY_MS);
};

/**
 * Waits until the user selects a model or cancels, or until the cooldown in `decision` ends. Returns the decision at
 * that time, or undefined if `signal` is aborted or the proxy cannot be recovered.
 */
export const waitForSelectionOrReset = async (
  $: ClientApi,
  requester: Requester,
  handle: DialogHandle,
  initialDecision: Decision,
  signal: AbortSignal,
): Promise<Decision | undefined> => {
  let decision: Decision | undefined = initialDecision;
  if (!decision.spent) return decision;
  // After "selected", the selected model has been rejected too.
  if (!handle.dialog || handle.dialog.outcome === "selected") {
    state.sharedDialog ??= openDialog($, requester, decision.spent);
    handle.dialog = state.sharedDialog;
    handle.dialog.requestCount++;
  }
  const { dialog } = handle;
  const aborted = new Promise((resolve) => signal.addEventListener("abort", resolve, { once: true }));
  let { outcome } = dialog;
  while (decision?.spent && (!outcome || (outcome === "waiting" && !decision.standIn))) {
    const { spent: cooldown } = decision;
    if (outcome)
      showStatus($, `Waiting for ${cooldown.name} ${formatCooldownReset(cooldown, Date.now())}. Press Esc to cancel.`);
    await Promise.race([pollCooldown($, requester), aborted, ...(outcome ? [] : [dialog.closed])]);
    if (signal.aborted) return undefined;
    // Read before the query, so that `decision` includes the selected model.
    outcome = dialog.outcome;
    decision = await fetchDecisionWithRecovery($, requester, {});
  }
  return decision;
};
