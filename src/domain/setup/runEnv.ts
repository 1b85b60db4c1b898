// The variables that `cc-proxy run` reads from its environment. The background proxy ignores them, so a run that sets
// any starts a dedicated proxy.

import { type Env, filterEnv, mergeEnv } from "../config.ts";
import { BUILT_IN_PROVIDERS } from "../providers/builtIn/index.ts";
import { isKeyCommandVariable } from "../providers/keyCommand.ts";
import { getUrlOverrideVariable } from "../providers/provider.ts";
import { listProviders } from "../providers/registry.ts";
import { belongsInEnvFile } from "../providers/variables.ts";
import { ADDRESS_VARIABLES, isUnrelatedVariable } from "./envImport.ts";

/**
 * Returns the variables for a dedicated proxy, or `undefined` if the background proxy is sufficient. If `hasTerminal`
 * is false, any proxy variable indicates a batch job, which must leave no process running. That includes a value that
 * `~/.env` repeats, and an empty one, which is how CI passes a missing secret.
 */
export const resolveRunEnv = (shellEnv: Env, envFileValues: Env, hasTerminal: boolean): Env | undefined => {
  const proxyEnv = filterEnv(
    shellEnv,
    (name) =>
      belongsInEnvFile(name) &&
      !ADDRESS_VARIABLES.includes(name) &&
      !isUnrelatedVariable(name, { ...envFileValues, ...shellEnv }),
  );
  const [runEnv, existingEnv] = [mergeEnv(proxyEnv), mergeEnv(envFileValues)];
  const significantEnv = hasTerminal ? filterEnv(runEnv, (name) => runEnv[name] !== existingEnv[name]) : proxyEnv;
  return Object.keys(significantEnv).length > 0 ? runEnv : undefined;
};

/**
 * A key or URL can have several variable names. Copies each value in `runEnv` to the name that would otherwise take
 * precedence in `envFileValues`.
 */
export const expandRunEnvAliases = (runEnv: Env, envFileValues: Env): Env => {
  const runProviders = listProviders(runEnv);
  const aliasEnvs = listProviders(mergeEnv(runEnv, envFileValues)).map(({ id, key, urlVariable = "" }) => ({
    ...(key && { [key.variable]: runEnv[runProviders.find((provider) => provider.id === id)?.key?.variable ?? ""] }),
    [getUrlOverrideVariable(id)]: mergeEnv(envFileValues)[getUrlOverrideVariable(id)] && runEnv[urlVariable],
  }));
  return mergeEnv(runEnv, ...aliasEnvs);
};

const isSecretVariable = (name: string): boolean =>
  /^(PROXY[_-]BACKEND[_-].+[_-]KEY|PROXY_AUTH_TOKEN(_.*)?)$/i.test(name) ||
  BUILT_IN_PROVIDERS.some(({ key }) => key?.variable === name.toUpperCase());

// A shorter key is a local server's placeholder, such as `ollama`, which an unrelated variable may equal.
const MIN_SECRET_LENGTH = 16;

/**
 * Returns the names in `shellEnv` that Claude Code must not inherit: backends' keys and key commands, the proxy's tokens, and any other
 * variable whose value equals one of those, in `shellEnv` or in `envFileValues`.
 */
export const findSecretVariables = (shellEnv: Env, envFileValues: Env): string[] => {
  const secrets = [shellEnv, envFileValues]
    .flatMap((env) => Object.values(filterEnv(env, isSecretVariable)))
    .map((value = "") => value.trim())
    .filter((value) => value.length >= MIN_SECRET_LENGTH);
  return Object.keys(shellEnv).filter(
    (name) => isSecretVariable(name) || isKeyCommandVariable(name) || secrets.includes(shellEnv[name]?.trim() ?? ""),
  );
};
