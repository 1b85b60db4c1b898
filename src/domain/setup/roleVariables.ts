// The variables that store the assignments of `cc-proxy roles`. The module bundles this file, so it must not depend on
// the Effect runtime.

import {
  getAliasVariable,
  type ModelSettingKey,
  SEARCH_MODEL_VARIABLE,
  SUBAGENT_MODEL_VARIABLE,
} from "../claudeCode/modelSlots.ts";
import type { ClaudeSettings } from "../claudeCode/settings.ts";
import { splitList } from "../config.ts";
import { asString, getField } from "../json/accessors.ts";
import { resolveClaudeAlias } from "../models/catalog.ts";

/**
 * Lists the roles that the user assigned, to distinguish their models from alias overrides and preexisting variables.
 */
export const ASSIGNED_ROLES_VARIABLE = "CC_PROXY_ROLES";

export const getAssignedRoles = (settings: unknown): string[] =>
  splitList(asString(getField(settings, "env", ASSIGNED_ROLES_VARIABLE)));

/** Each named subagent has its own variable, so that setup preserves its route like that of any configured model. */
export const getAgentVariable = (index: number): string => `CC_PROXY_AGENT_${index + 1}_MODEL`;
export const MAX_AGENT_COUNT = 16;
export const AGENT_VARIABLES = Array.from({ length: MAX_AGENT_COUNT }, (_, index) => getAgentVariable(index));

export const getAgentModels = (settings: unknown): string[] =>
  AGENT_VARIABLES.flatMap((name) => asString(getField(settings, "env", name)) || []);

/** The variable that stores the model of each single-model role. */
export const ROLE_SETTING_KEYS = {
  plan: getAliasVariable("opus"),
  build: getAliasVariable("sonnet"),
  subagents: SUBAGENT_MODEL_VARIABLE,
  search: SEARCH_MODEL_VARIABLE,
};

export type SingleModelRole = keyof typeof ROLE_SETTING_KEYS;

/** Returns each single-model role that is in effect, with its model and the value of its variable in `settings`. */
export const getConfiguredRoleModels = (settings: unknown) => {
  const assignedRoles = getAssignedRoles(settings);
  const isSplit = assignedRoles.includes("plan") || assignedRoles.includes("build");
  return (Object.keys(ROLE_SETTING_KEYS) as SingleModelRole[]).flatMap((role) => {
    const variableValue = asString(getField(settings, "env", ROLE_SETTING_KEYS[role]));
    if (role === "plan" || role === "build")
      return isSplit
        ? { role, variableValue, model: variableValue ?? resolveClaudeAlias(role === "plan" ? "opus" : "sonnet") }
        : [];
    return variableValue && assignedRoles.includes(role) ? { role, variableValue, model: variableValue } : [];
  });
};

/** Whether the user assigned the model at `settingKey` with `cc-proxy roles`. */
export const isAssignedByRole = (settings: ClaudeSettings, settingKey: ModelSettingKey): boolean =>
  AGENT_VARIABLES.includes(settingKey) ||
  Object.entries(ROLE_SETTING_KEYS).some(
    ([role, roleKey]) => roleKey === settingKey && getAssignedRoles(settings).includes(role),
  );
