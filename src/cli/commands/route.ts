import * as Console from "effect/Console";
import * as Argument from "effect/cli/Argument";
import * as Command from "effect/cli/Command";
import * as Effect from "effect/Effect";
import { isModelExcluded, resolveSessionModels, type SessionModel } from "../../domain/claudeCode/effectiveSettings.ts";
import { NO_ACCOUNT_TOKEN } from "../../domain/claudeCode/env.ts";
import { isModelDenied } from "../../domain/claudeCode/modelSlots.ts";
import { asArray, asString, getField } from "../../domain/json/accessors.ts";
import {
  ALLOWLIST_HEADER,
  type Allowlist,
  describeAllowlist,
  getAllowedBackends,
  serializeAllowlistHeader,
  validateAllowlist,
} from "../../domain/routing/allowlist.ts";
import type { RouteExplanation } from "../../domain/routing/explanation.ts";
import { explainRoute } from "../../domain/routing/explanation.ts";
import { createDirectResolver } from "../../domain/setup/destinations.ts";
import { hasPlaceholderToken } from "../../domain/setup/noAccount.ts";
import { escapeControlCharacters, formatColumns, quoteText } from "../../domain/text.ts";
import { readWorkingDirectoryAllowlist } from "../../host/allowlistFiles.ts";
import { BackendTable, CurrentConfig } from "../../services/ConfigStore.ts";
import { Daemon, isBackgroundProxy } from "../../services/Daemon.ts";
import { Environment } from "../../services/Environment.ts";
import { Router } from "../../services/Router.ts";
import { printWarning } from "../color.ts";
import {
  type EffectiveClient,
  formatVariableHint,
  getEndpointVariable,
  readEffectiveClient,
} from "../effectiveClient.ts";
import { makeBooleanFlag } from "../flags.ts";
import { CommandError, getProxyEndpoint, printConfigWarnings, printJson, withBackends } from "../runtime.ts";

const printLine = (text: string) => Console.log(escapeControlCharacters(text));

const printWarnings = (warnings: ReadonlyArray<string>) =>
  Effect.forEach(warnings, (warning) => printWarning(escapeControlCharacters(warning), "stdout"));

/** Returns the destination of model `id` if Claude Code bypasses the proxy, or else `undefined`. */
const findDirectDestination = Effect.fnUntraced(function* (client: EffectiveClient, id: string) {
  const clientState = { ...client, hasLogin: !hasPlaceholderToken(client.settings) };
  return createDirectResolver(clientState, yield* getProxyEndpoint, yield* BackendTable)?.(id).description;
});

/**
 * Returns the route of model `id` at a proxy that `serve` started, whose flags and environment can differ from `~/.env`.
 * Returns `undefined` if no such proxy is running.
 */
const queryServedRoute = Effect.fnUntraced(function* (allowlist: Allowlist, hasNoAccount: boolean, id: string) {
  const [config, daemon] = [yield* CurrentConfig, yield* Daemon];
  const portStatus = yield* daemon.probePort(config);
  if (portStatus.kind !== "verified" || isBackgroundProxy(portStatus, config.lastAddress)) return undefined;
  const response = yield* daemon.queryProxy(`GET /_route?explain&model=${encodeURIComponent(id)}`, [
    ...(allowlist.length > 0 ? [`${ALLOWLIST_HEADER}: ${serializeAllowlistHeader(allowlist)}`] : []),
    ...(hasNoAccount ? [`x-api-key: ${NO_ACCOUNT_TOKEN}`] : []),
  ]);
  const rejection = asString(getField(response, "error", "message"));
  if (rejection) return yield* new CommandError({ reason: rejection.replace(/^cc-proxy: /, "") });
  return getField(response, "upstreamModel") === undefined ? undefined : (response as RouteExplanation);
});

const queryRoute = Effect.fnUntraced(function* (client: EffectiveClient, allowlist: Allowlist, id: string) {
  const hasNoAccount = hasPlaceholderToken(client.settings);
  // The header cannot carry the error of an invalid allowlist, which blocks every model at any proxy.
  const servedRoute = validateAllowlist(allowlist) ? undefined : yield* queryServedRoute(allowlist, hasNoAccount, id);
  return servedRoute ?? explainRoute(yield* (yield* Router).route({ model: id, allowlist, hasNoAccount }));
});

const printRoute = Effect.fnUntraced(function* (client: EffectiveClient, allowlist: Allowlist, id: string) {
  const directDestination = yield* findDirectDestination(client, id);
  if (directDestination)
    yield* printWarnings([
      `Claude Code bypasses the proxy in this directory. Destination: ${directDestination}.`,
      `${formatVariableHint(client, getEndpointVariable(client))} The route would then be:`,
    ]);
  const { backend, url, upstreamModel, reason, runsOn } = yield* queryRoute(client, allowlist, id);
  yield* Console.log(
    formatColumns([
      ["backend:", `${backend} (${url})`],
      ["upstream model:", upstreamModel],
      ["reason:", reason],
      ...(runsOn ? [["runs on:", runsOn]] : []),
      ...(allowlist.length > 0 ? [["allowlist:", describeAllowlist(allowlist)]] : []),
    ]),
  );
});

const buildRouteJson = Effect.fnUntraced(function* (
  client: EffectiveClient,
  allowlist: Allowlist,
  { id, condition }: SessionModel,
) {
  return {
    model: id,
    condition,
    ...(yield* queryRoute(client, allowlist, id)),
    directDestination: yield* findDirectDestination(client, id),
  };
});

const findExclusionWarnings = ({ settings }: EffectiveClient, model: string): string[] => {
  if (!isModelExcluded(settings, model)) return [];
  const cause = isModelDenied(asArray(settings.deniedModels), model)
    ? "is in deniedModels"
    : "is not in availableModels";
  return [`${quoteText(model)} ${cause}, so Claude Code uses its default.`];
};

const formatSessionModel = ({ id, condition }: SessionModel): string =>
  condition ? `${quoteText(id)} ${condition}` : quoteText(id);

export const routeCommand = Command.make(
  "route",
  {
    requestedModel: Argument.String("model").pipe(
      Argument.withDescription("A model id or alias, as /model accepts it, or `default` for a new session's model."),
    ),
    json: makeBooleanFlag("json", "Print the route as JSON."),
  },
  Effect.fnUntraced(function* ({ requestedModel, json }) {
    yield* printConfigWarnings;
    const client = yield* readEffectiveClient;
    const selectedModels = resolveSessionModels(client.settings, client.shell, requestedModel);
    const isDefault = requestedModel.toLowerCase() === "default";
    const models = isDefault ? resolveSessionModels(client.settings, client.shell) : selectedModels;
    const allowlist = readWorkingDirectoryAllowlist((yield* Environment).env);
    const warnings = findExclusionWarnings(client, requestedModel);
    if (json)
      return yield* printJson({
        requestedModel,
        routes: yield* Effect.forEach(models, (model) => buildRouteJson(client, allowlist, model)),
        allowed: allowlist.length > 0 ? getAllowedBackends(allowlist) : null,
        warnings,
      });
    yield* printWarnings(warnings);
    for (const model of models) {
      if (model.id !== requestedModel)
        yield* printLine(
          `${isDefault ? "A new session uses" : `${quoteText(requestedModel)} resolves to`} ${formatSessionModel(model)}.`,
        );
      yield* printRoute(client, allowlist, model.id);
    }
    for (const model of selectedModels)
      if (!models.some(({ id }) => id === model.id))
        yield* printLine(`\`/model default\` ignores the configured model, and selects ${formatSessionModel(model)}.`);
  }, withBackends),
).pipe(
  Command.withDescription("Show where a model's prompts go from this directory, and why. Sends no prompt."),
  Command.withExamples([
    { command: "cc-proxy route glm-5.4" },
    { command: "cc-proxy route default --json", description: "Show where a new session's prompts go" },
  ]),
);
