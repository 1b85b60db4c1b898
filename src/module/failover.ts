// When a quota is exhausted, retries the request on a failover model that the user chose.

import type { Cooldown, FailoverModel } from "../domain/failover/protocol.ts";
import { asArray, asNumber, asString, getField, parseJson } from "../domain/json/accessors.ts";
import { stripContextSuffix } from "../domain/models/id.ts";
import { hasOnlyWebSearchTool } from "../domain/request/webSearchTool.ts";
import type { ClientApi, EventInput, Next, Step, StepChunk, StepResult, StepStream } from "./api.ts";
import { type DialogHandle, releaseDialog, waitForSelectionOrReset } from "./failoverDialog.ts";
import {
  type ActiveFailover,
  announceFailback,
  announceFailover,
  announceNoFailoverModel,
  isFailoverAnnounced,
  showFailoverStatus,
  showResumeStatus,
} from "./failoverNotices.ts";
import {
  type Decision,
  fetchDecision,
  fetchDecisionWithRecovery,
  fetchInitialDecision,
  getProcessId,
  type Requester,
} from "./failoverQuery.ts";
import { findResumedModel, hasResumedModel, saveFailoverRecord } from "./failoverResume.ts";
import { state } from "./state.ts";

/** The `max_tokens` that Claude Code requests from a non-Claude model. Every Claude model accepts it too. */
const RESUMED_MAX_TOKENS = 32_000;
const NEXT_CHUNK_TIMEOUT_MS = 1000;
/** Bounds the attempts of one request if cooldowns keep ending, or the proxy keeps restarting. A wait resets the count. */
const MAX_ATTEMPTS = 20;

/** Resolves like `pending`, or to undefined after `NEXT_CHUNK_TIMEOUT_MS`. */
const waitWithTimeout = <Value>($: ClientApi, pending: Promise<Value>): Promise<Value | undefined> =>
  new Promise((resolve, reject) => {
    const timer = $.clock.after(NEXT_CHUNK_TIMEOUT_MS, () => resolve(undefined));
    pending.then(resolve, reject).finally(() => timer.cancel());
  });

/**
 * Yields the chunks of `stream`, but returns a trailing error chunk instead of yielding it, so that a failover can hide
 * it. An error chunk looks like a retry notice, except that the stream ends right after it with no `stopReason`.
 * Calls `onContent` before the first chunk of the model's response.
 */
async function* extractErrorChunk(
  $: ClientApi,
  stream: StepStream,
  onContent: () => Promise<void>,
): AsyncGenerator<StepChunk, [StepResult, StepChunk?]> {
  let hasContent = false;
  try {
    let item = await stream.next();
    while (!item.done) {
      if (item.value.kind === "engine") {
        const pending = stream.next();
        const nextItem = await waitWithTimeout($, pending);
        if (nextItem?.done && nextItem.value.stopReason === null) return [nextItem.value, item.value];
        yield item.value;
        item = await pending;
        continue;
      }
      if (!hasContent) await onContent();
      hasContent = true;
      yield item.value;
      item = await stream.next();
    }
    return [item.value];
  } finally {
    // Runs the `finally` blocks of `stream` if the client stops reading.
    stream.return(undefined as never).catch(() => {});
  }
}

interface Attempt<Result> {
  readonly result: Result;
  readonly hasFailed: boolean;
}

interface RetryOptions<Result> {
  /** The proxy's decision before the first attempt. Without one, that attempt uses the requested model. */
  readonly initialDecision: Decision | undefined;
  /** The proxy process that was last verified before the first attempt. */
  readonly initialProcessId: string;
  readonly signal: AbortSignal;
  /** Sends the request to the model of `failover`, or to the requested model if that is undefined. */
  send(failover: ActiveFailover | undefined): AsyncGenerator<StepChunk, Attempt<Result>> | Promise<Attempt<Result>>;
}

const toFailover = (decision: Decision | undefined, cooldown: Cooldown | undefined): ActiveFailover | undefined =>
  cooldown && decision?.standIn && { cooldown, failoverModel: decision.standIn, skipReasons: decision.skipped };

/** Repeats `send` until an attempt succeeds or no model remains. Yields the chunks of `send`, and returns its last result. */
async function* sendWithFailover<Result>(
  $: ClientApi,
  requester: Requester,
  { initialDecision, initialProcessId, signal, send }: RetryOptions<Result>,
): AsyncGenerator<StepChunk, Result> {
  const dialogHandle: DialogHandle = {};
  let failover = toFailover(initialDecision, initialDecision?.spent);
  let processId = initialProcessId;
  let previousModel: string | undefined;
  try {
    for (let attemptCount = 1; ; attemptCount++) {
      if (failover) await announceFailover($, requester, failover);
      const model = failover?.failoverModel.model ?? requester.model;
      const attempt = send(failover);
      const { result, hasFailed } = "then" in attempt ? await attempt : yield* attempt;
      if (!hasFailed || signal.aborted || attemptCount >= MAX_ATTEMPTS) return result;

      let decision = await fetchDecisionWithRecovery($, requester, { tried: model });
      // A new process has no record of the rejection, so the request is repeated to find its cause.
      if (!decision || (!decision.cause && decision.processId === processId)) return result;
      const { cause } = decision;
      // Print mode cannot show a dialog.
      if (
        cause &&
        decision.spent &&
        !decision.standIn &&
        !decision.hasList &&
        (await $.session.surfaces()).length > 0
      ) {
        decision = await waitForSelectionOrReset($, requester, dialogHandle, decision, signal);
        if (!decision) return result;
        [attemptCount, previousModel] = [0, undefined];
      }

      // A model that is rejected twice in a row gets no third attempt, even if it has no cooldown.
      const isRepeatedRejection = cause !== undefined && model === previousModel;
      const cooldown = decision.spent ?? (isRepeatedRejection && !failover ? cause : undefined);
      failover = toFailover(decision, cooldown);
      if ((cooldown && !failover) || (isRepeatedRejection && failover?.failoverModel.model === model)) {
        await announceNoFailoverModel($, requester, decision.skipped);
        return result;
      }
      [processId, previousModel] = [decision.processId, cause && model];
    }
  } finally {
    releaseDialog($, dialogHandle);
  }
}

export async function* sendStepWithFailover(
  $: ClientApi,
  clientStep: Step,
  signal: AbortSignal,
  sendStep: (step: Step) => StepStream,
): StepStream {
  const resumedModel = clientStep.agentId ? undefined : await findResumedModel($, clientStep.model);
  const step = { ...clientStep, model: resumedModel ?? clientStep.model };
  const initialDecision = await fetchInitialDecision($, step).catch(() => undefined);
  const [result, errorChunk] = yield* sendWithFailover($, step, {
    initialDecision,
    initialProcessId: getProcessId(state.verifiedStatus),
    signal,
    send: async function* (failover) {
      const model = failover?.failoverModel.model ?? step.model;
      if (resumedModel && !failover) showResumeStatus($, resumedModel, clientStep.model);
      else showFailoverStatus($, step, failover);
      // A response to a request that predates the failover does not show that the quota was reset.
      const isFailback = !failover && (await isFailoverAnnounced($, step));
      const stream = sendStep({ ...step, model });
      const result = yield* extractErrorChunk($, stream, async () => {
        if (isFailback) await announceFailback($, step);
        if (!step.agentId)
          await saveFailoverRecord($, failover && { requestedModel: step.model, failoverModel: model });
      });
      return { result, hasFailed: result[1] !== undefined };
    },
  });
  if (errorChunk) {
    showFailoverStatus($, step);
    yield errorChunk;
  }
  return result;
}

// Of the requests that are not steps, only web searches and compactions fail over. In particular, auto mode's
// classifier request keeps its model. Message text cannot match this prefilter, because quotes in it are escaped.
const SEARCH_OR_COMPACTION_PATTERN = /"type":"web_search_|":"CRITICAL: Respond with TEXT ONLY/;

const isSearchOrCompaction = (body: unknown): boolean => {
  const tools = asArray(getField(body, "tools"));
  if (hasOnlyWebSearchTool(tools.length, asString(getField(tools[0], "type")))) return true;
  const lastUserMessage = asArray(getField(body, "messages")).findLast(
    (message) => getField(message, "role") === "user",
  );
  const content = getField(lastUserMessage, "content");
  const text = asString(content) ?? asString(getField(asArray(content).at(-1), "text")) ?? "";
  return text.startsWith("CRITICAL: Respond with TEXT ONLY") && text.includes("<summary>");
};

type FetchRequest = EventInput<"http.fetch">;

export async function sendRequestWithFailover(
  $: ClientApi,
  e: FetchRequest,
  signal: AbortSignal,
  send: (request: FetchRequest) => ReturnType<Next<"http.fetch">>,
) {
  const isErrorResponse = ({ value }: Awaited<ReturnType<typeof send>>) => (value?.status ?? 0) >= 400;
  const initialProcessId = getProcessId(state.verifiedStatus);
  const bodyText = asString(e.init?.body) ?? "";
  // The body can be several megabytes, so inspect it only after an error, or if its model may have to be replaced.
  const mayReplaceModel = state.verifiedStatus?.isAnyLimitSpent || (await hasResumedModel($));
  let firstResponse = mayReplaceModel ? undefined : await send(e);
  if (firstResponse && !isErrorResponse(firstResponse)) return firstResponse;
  const body =
    !e.url.includes("/count_tokens") && SEARCH_OR_COMPACTION_PATTERN.test(bodyText) ? parseJson(bodyText) : undefined;
  const model = asString(getField(body, "model"));
  if (!model || !isSearchOrCompaction(body)) return firstResponse ?? send(e);

  const agentId = e.init?.headers?.["x-claude-code-agent-id"];
  const resumedModel = agentId ? undefined : await findResumedModel($, model);
  const requester = { model: resumedModel ?? model, agentId };
  const sendToModel = (model: string, maxTokens: number) => {
    const max_tokens = Math.min(asNumber(getField(body, "max_tokens")) ?? maxTokens, maxTokens);
    const editedBody = { ...(body as object), model: stripContextSuffix(model), max_tokens };
    return send({ ...e, init: { ...e.init, body: JSON.stringify(editedBody) } });
  };
  const sendAttempt = (failoverModel: FailoverModel | undefined) => {
    if (failoverModel) return sendToModel(failoverModel.model, failoverModel.maxTokens);
    return resumedModel ? sendToModel(resumedModel, RESUMED_MAX_TOKENS) : send(e);
  };
  const initialDecision = firstResponse ? undefined : await fetchDecision($, requester);
  const attempts = sendWithFailover($, requester, {
    initialDecision,
    initialProcessId,
    signal,
    send: async (failover) => {
      const result = firstResponse ?? (await sendAttempt(failover?.failoverModel));
      firstResponse = undefined;
      return { result, hasFailed: isErrorResponse(result) };
    },
  });
  // This `send` yields no chunks, so the first `next` runs the generator to completion.
  const { done, value } = await attempts.next();
  if (!done) throw new Error(`sendWithFailover yielded a chunk of kind "${value.kind}" for a request.`);
  return value;
}
