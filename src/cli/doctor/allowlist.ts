// The check of the working directory's allowlist, shared by `only` and `doctor`.

import * as Effect from "effect/Effect";
import { validateNoBypass } from "../../domain/claudeCode/bypass.ts";
import { resolveSessionModels } from "../../domain/claudeCode/effectiveSettings.ts";
import { describeAllowlist, validateAllowlist } from "../../domain/routing/allowlist.ts";
import { isUsingProxy } from "../../domain/setup/proxyEndpoint.ts";
import { getConfiguredRoleModels } from "../../domain/setup/roleVariables.ts";
import { escapeControlCharacters, quoteText } from "../../domain/text.ts";
import { readWorkingDirectoryAllowlist } from "../../host/allowlistFiles.ts";
import { Environment } from "../../services/Environment.ts";
import { Router } from "../../services/Router.ts";
import { formatVariableHint, getEndpointVariable, readEffectiveClient } from "../effectiveClient.ts";
import { getProxyEndpoint } from "../runtime.ts";
import { type CheckResult, createFailResult, createPassResult } from "./results.ts";

const CHECK_NAME = "allowlist";

/** Returns no results if the working directory has no allowlist. */
export const checkAllowlist = Effect.gen(function* () {
  const { env } = yield* Environment;
  const allowlist = readWorkingDirectoryAllowlist(env);
  if (allowlist.length === 0) return [];
  const errorMessage = validateAllowlist(allowlist)?.message;
  if (errorMessage)
    return [
      createFailResult(CHECK_NAME, `${errorMessage} Requests from this directory are blocked until it is fixed.`),
    ];

  const client = yield* readEffectiveClient;
  const { route } = yield* Router;
  const results: CheckResult[] = [createPassResult(CHECK_NAME, describeAllowlist(allowlist))];
  const isProxyUrl = isUsingProxy({ ...client.settings, env: client.env }, yield* getProxyEndpoint);
  const bypassError = validateNoBypass(allowlist, client.env, isProxyUrl);
  if (bypassError) {
    const hint = formatVariableHint(client, getEndpointVariable(client), "");
    return [...results, createFailResult(CHECK_NAME, escapeControlCharacters(`${bypassError.message} ${hint}`.trim()))];
  }
  const [[allowedModel], [rejection]] = yield* Effect.partition(
    resolveSessionModels(client.settings, client.shell),
    ({ id: model }) => Effect.as(route({ model, allowlist }), model),
  );

  if (!rejection) return results;
  const roles = getConfiguredRoleModels(client.settings);
  const excludedRole = roles.find(({ model }) => model === rejection.requestedModel)?.role;
  return [
    ...results,
    excludedRole && allowedModel
      ? createPassResult(
          CHECK_NAME,
          `excludes the ${excludedRole} role's model, so that role uses ${quoteText(allowedModel)} here`,
        )
      : createFailResult(CHECK_NAME, `The default model is unavailable in this directory. ${rejection.message}`),
  ];
});
