// Checks the entries of the configuration options that name models or backends. They parse even if they have no effect.

import * as Effect from "effect/Effect";
import { CONFIG_ERROR_HINT, CONFIG_OPTIONS } from "../../domain/config.ts";
import { resolveFailoverModel } from "../../domain/failover/failoverModel.ts";
import { isFailure } from "../../domain/failure.ts";
import { resolveModelArgument } from "../../domain/routing/modelArgument.ts";
import { resolveRoute } from "../../domain/routing/route.ts";
import { listPickerModelIds } from "../../domain/setup/roles.ts";
import { quoteText } from "../../domain/text.ts";
import { tryReadJson } from "../../host/fs.ts";
import { BackendTable, CurrentConfig } from "../../services/ConfigStore.ts";
import { Environment } from "../../services/Environment.ts";
import { createFailResult } from "./results.ts";

export const checkListOptions = Effect.gen(function* () {
  const [config, table] = [yield* CurrentConfig, yield* BackendTable];
  const pickerIds = listPickerModelIds(tryReadJson((yield* Environment).paths.settingsFile));
  const modelErrors = config.failoverModels.flatMap((entry) => {
    const id = resolveModelArgument(entry, pickerIds, table);
    const route = resolveRoute(table, id);
    const result = isFailure(route) ? route : resolveFailoverModel(id, route, undefined);
    return isFailure(result)
      ? `${CONFIG_OPTIONS.failoverModels.variable} cannot fail over to ${quoteText(entry)}. ${result.message}`
      : [];
  });
  const backendErrors = (["billing", "compress", "clientCertBackends"] as const).flatMap((name) => {
    const value = config[name];
    const ids = value === undefined || value === "off" ? [] : "get" in value ? [...value.keys()] : value;
    const configuredIds = table.ready.map(({ provider }) => provider.id).join(", ");
    return ids
      .filter((id) => !table.backends.has(id))
      .map(
        (id) =>
          `${CONFIG_OPTIONS[name].variable} names the unknown backend ${quoteText(id)} (configured: ${configuredIds}). ${CONFIG_ERROR_HINT}`,
      );
  });
  return [...modelErrors, ...backendErrors].map((message) => createFailResult("config", message));
});
