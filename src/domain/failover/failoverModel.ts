// Decides whether a model is eligible for failover, and computes the limits that Claude Code needs for it.

import { isModelAlias, isModelAvailable } from "../claudeCode/modelSlots.ts";
import { Failure } from "../failure.ts";
import { findModelAuthor } from "../models/authors.ts";
import { splitSelector, stripContextSuffix, withContextSuffix } from "../models/id.ts";
import { findContextWindow } from "../models/identity.ts";
import { BUILT_IN_PROVIDERS } from "../providers/builtIn/index.ts";
import { isAnthropic, isCustomProvider, isLocal, resolveTier, TIER } from "../providers/provider.ts";
import type { Route } from "../routing/route.ts";
import { quoteText } from "../text.ts";
import type { FailoverModel } from "./protocol.ts";

/**
 * The `max_tokens` that Claude Code requests from a non-Claude model. The "shorter answer" rule lowers it if the
 * model's limit is smaller.
 */
const MAX_OUTPUT_TOKENS = 32_000;

/** Reduces the routing rejection `message` to its first sentence, without the model `id` and the final period. */
export const summarizeRejection = (id: string, message: string): string =>
  message
    .replace(/\.(?: [A-Z].*)?$/s, "")
    .replace(/^(?:Blocked:|Model) /, "")
    .replace(`${quoteText(id)} `, "");

const isMeteredRoute = ({ backend, model = "", location }: Route): boolean => {
  const tier = resolveTier(backend, model, location === "remote");
  return (tier === TIER.metered || tier === TIER.reseller) && !backend.plan.isFree && !model.endsWith(":free");
};

/**
 * Returns the failover model for `id`, or the reason that it is ineligible. `availableModels` is Claude Code's setting.
 */
export const resolveFailoverModel = (
  id: string,
  route: Route,
  availableModels: ReadonlyArray<string> | undefined,
): FailoverModel | Failure => {
  const { backend, model = id } = route;
  const { provider } = backend;
  // An id that no backend claims is routed to Claude, so a mistyped id must not be taken for a Claude model.
  if (isModelAlias(id) || (isAnthropic(provider) && findModelAuthor(model)?.backend !== provider.id))
    return new Failure("not a full model id (see `cc-proxy models`)");
  // The id may contain a second selector for the team server, as in `team:qwen:glm-5.3`.
  const { selector, rest: bareModelId } = splitSelector(model, (name) =>
    BUILT_IN_PROVIDERS.some((builtInProvider) => builtInProvider.id === name && !isCustomProvider(builtInProvider)),
  );
  const plan = BUILT_IN_PROVIDERS.find(({ id }) => id === selector)?.plans[0] ?? backend.plan;
  // A local model may share a catalog model's name, but its context window is whatever the user configured.
  const contextWindow = isLocal(backend)
    ? undefined
    : (findContextWindow(plan, bareModelId) ?? findModelAuthor(bareModelId)?.defaultContextWindow);
  const clientModelId =
    id === stripContextSuffix(id) && !isAnthropic(provider) ? withContextSuffix(id, contextWindow) : id;
  if (availableModels && !isModelAvailable(availableModels, clientModelId))
    return new Failure("not in availableModels");
  return {
    model: clientModelId,
    backend: provider.id,
    name: provider.name,
    window: contextWindow,
    maxTokens: MAX_OUTPUT_TOKENS,
    ...(isMeteredRoute(route) && { isMetered: true }),
  };
};
