import * as Effect from "effect/Effect";
import * as Redacted from "effect/Redacted";
import { stripContextSuffix } from "../../domain/models/id.ts";
import { selectPickerModels } from "../../domain/models/pickerModels.ts";
import type { CheckResult } from "../../domain/probe/report.ts";
import type { ProbeSession } from "../../domain/probe/requests.ts";
import { isAnthropic } from "../../domain/providers/provider.ts";
import { resolveModelArgument } from "../../domain/routing/modelArgument.ts";
import { getOptionModelId, isManagedOption } from "../../domain/setup/picker.ts";
import { readWorkingDirectoryAllowlist } from "../../host/allowlistFiles.ts";
import { BackendTable, CurrentConfig } from "../../services/ConfigStore.ts";
import { Discovery } from "../../services/Discovery.ts";
import { Environment } from "../../services/Environment.ts";
import { Profile } from "../../services/Profile.ts";
import { type AllowedRoute, Router } from "../../services/Router.ts";

export const CLAUDE_KEY_VARIABLE = "ANTHROPIC_API_KEY";

export interface ProbeTarget extends ProbeSession {
  readonly route: AllowedRoute;
  /** Set only if the route is to Claude, for which the proxy has no key. */
  readonly claudeKey?: Redacted.Redacted<string>;
}

const buildRouteResult = (model: string, detail: string, result: CheckResult["result"] = "SKIP"): CheckResult => ({
  model,
  check: "route",
  result,
  detail,
});

/** A backend's name selects its first model in `/model`, or else in the built-in list, or else in its own list. */
const resolveModel = Effect.fnUntraced(function* (argument: string) {
  const table = yield* BackendTable;
  const { settings } = yield* (yield* Profile).readSettingsOrEmpty;
  const pickerIds = settings.modelPicker?.options?.filter(isManagedOption).map(getOptionModelId) ?? [];
  const model = resolveModelArgument(argument, pickerIds, table, "sonnet");
  const backend = model.endsWith(":") ? table.backends.get(model.slice(0, -1)) : undefined;
  if (backend?.state !== "ready") return model;
  const { entries, errors } = yield* (yield* Discovery).fetchCatalog(backend);
  const [error] = errors;
  const isUnreachable = error?.message === "timeout" || error?.message === "fetch failed";
  return (
    selectPickerModels(table, backend, entries)[0]?.id ??
    buildRouteResult(
      argument,
      `${backend.provider.name} listed no model (${error?.message ?? "no chat models"}). Check the server, or pass ${model}<model>.`,
      isUnreachable ? "UNREACHABLE" : "FAIL",
    )
  );
});

/** Resolves a backend or model as the user typed it. Returns a result instead if it cannot be probed. */
export const resolveTarget = Effect.fnUntraced(function* (argument: string) {
  const resolvedModel = yield* resolveModel(argument);
  if (typeof resolvedModel !== "string") return resolvedModel;
  const model = stripContextSuffix(resolvedModel);
  const { env } = yield* Environment;
  const claudeKey = env[CLAUDE_KEY_VARIABLE] || Redacted.value((yield* CurrentConfig).env)[CLAUDE_KEY_VARIABLE];
  return yield* Effect.match((yield* Router).route({ model, allowlist: readWorkingDirectoryAllowlist(env) }), {
    onFailure: ({ message }) => buildRouteResult(argument, message),
    onSuccess: (route): ProbeTarget | CheckResult => {
      const target = { model, route, sessionId: crypto.randomUUID() };
      if (!isAnthropic(route.backend.provider)) return target;
      return claudeKey
        ? { ...target, claudeKey: Redacted.make(claudeKey) }
        : buildRouteResult(
            argument,
            `This model routes to Claude, and the probe cannot use Claude Code's login. Set ${CLAUDE_KEY_VARIABLE}.`,
          );
    },
  });
});
