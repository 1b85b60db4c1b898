// Resolves a model as users type it, in `cc-proxy roles` or in `PROXY_WHEN_SPENT`, to a full model id.

import { MODEL_ALIASES } from "../claudeCode/modelSlots.ts";
import { resolveClaudeAlias } from "../models/catalog.ts";
import { stripContextSuffix } from "../models/id.ts";
import { claude } from "../providers/builtIn/claude.ts";
import { findFirstModel, listKnownModels, type RoutingTable, resolveBackend } from "./route.ts";

/**
 * A backend's name selects its first model in `pickerIds`, or else its first known model. An alias selects that Claude
 * model, and `claude` selects `claudeAlias`. A known id is matched in any letter case.
 */
export const resolveModelArgument = (
  argument: string,
  pickerIds: ReadonlyArray<string>,
  table: RoutingTable,
  claudeAlias = "opus",
): string => {
  const name = argument.toLowerCase();
  if (name === claude.id) return resolveClaudeAlias(claudeAlias);
  if (MODEL_ALIASES.includes(name)) return resolveClaudeAlias(name);
  const namedBackend = table.backends.get(name);
  if (namedBackend)
    return (
      pickerIds.find((id) => resolveBackend(table, id) === namedBackend) ??
      `${name}:${findFirstModel(namedBackend) ?? ""}`
    );
  const backend = resolveBackend(table, argument);
  const knownIds = backend ? listKnownModels(backend).flatMap((id) => [id, `${backend.provider.id}:${id}`]) : [];
  return [...pickerIds, ...knownIds].find((id) => stripContextSuffix(id).toLowerCase() === name) ?? argument;
};
