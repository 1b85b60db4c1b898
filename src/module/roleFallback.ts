// Replaces the model of a role that the session's allowlist excludes with an allowed model that the user named. Only
// this process's environment changes, so other projects keep their roles.

import { isModelAlias } from "../domain/claudeCode/modelSlots.ts";
import { asArray, asString, getField } from "../domain/json/accessors.ts";
import { stripContextSuffix } from "../domain/models/id.ts";
import { ALLOWLIST_PATH } from "../domain/routing/allowlist.ts";
import { getConfiguredRoleModels, type SingleModelRole } from "../domain/setup/roleVariables.ts";
import { escapeControlCharacters } from "../domain/text.ts";
import type { ClientApi, On, Step } from "./api.ts";
import { getSessionHeaders, queryProxy, ROUTING_TIMEOUT_MS } from "./proxyClient.ts";
import { state } from "./state.ts";

/** The client requires each variable's name to be a literal. */
const setRoleVariable = ($: ClientApi, role: SingleModelRole, model: string | undefined): Promise<unknown> => {
  if (role === "plan") return $.env.set("ANTHROPIC_DEFAULT_OPUS_MODEL", model);
  if (role === "build") return $.env.set("ANTHROPIC_DEFAULT_SONNET_MODEL", model);
  if (role === "subagents") return $.env.set("CLAUDE_CODE_SUBAGENT_MODEL", model);
  return $.env.set("CLAUDE_CODE_WEB_SEARCH_MODEL", model);
};

/** Call this when the session starts and before each turn, because the allowlist can change. */
export const applyRoleFallbacks = async ($: ClientApi): Promise<void> => {
  if (!(await $.env.get("CC_PROXY_ROLES"))) return;
  const [settings, sessionModel, headers] = await Promise.all([
    $.settings.read(),
    $.session.model(),
    getSessionHeaders($, undefined),
  ]);
  const roleModels = getConfiguredRoleModels(settings);
  const models = [sessionModel, ...roleModels.map(({ model }) => model)].filter((id) => !isModelAlias(id));
  const query = new URLSearchParams({ models: [...new Set(models)].join() });
  const response = await queryProxy($, `${ALLOWLIST_PATH}?${query}`, { headers, timeoutMs: ROUTING_TIMEOUT_MS });
  if (!response) return;

  const replacement = asString(asArray(getField(response, "allowed"))[0]);
  const excludedModels = asArray(getField(response, "excluded"));
  const replacedRoles: string[] = [];
  for (const { role, model, variableValue } of roleModels) {
    if (replacement && excludedModels.includes(model)) {
      if (!state.replacedRoles.has(role)) replacedRoles.push(`${role} (${stripContextSuffix(model)})`);
      state.replacedRoles.set(role, { model, replacement });
      await setRoleVariable($, role, replacement);
    } else if (state.replacedRoles.delete(role)) await setRoleVariable($, role, variableValue);
  }
  if (!replacement || replacedRoles.length === 0) return;
  const notice = `The allowlist excludes the model of the role ${replacedRoles.join(" and ")}. This session uses ${stripContextSuffix(replacement)} instead.`;
  $.ui.log(escapeControlCharacters(notice));
};

/** The client selects a turn's model before `prompt.submit`, so the variables apply only from the next turn. */
export const withRoleFallback = (step: Step): Step => {
  const replacedRole = [state.replacedRoles.get("plan"), state.replacedRoles.get("build")].find(
    (role) => role?.model === step.model,
  );
  return replacedRole && !step.agentId ? { ...step, model: replacedRole.replacement } : step;
};

export function registerRoleFallbackHook(on: On): void {
  on("session.start", {}, async ($, e, next) => {
    await applyRoleFallbacks($);
    return next(e);
  });
}
