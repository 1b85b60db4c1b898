import {
  accessSync,
  constants,
  existsSync,
  mkdirSync,
  mkdtempSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { buildProxyBaseUrl } from "../../src/domain/claudeCode/env.ts";
import { BUILT_IN_PROVIDERS } from "../../src/domain/providers/builtIn/index.ts";
import { getUrlOverrideVariable } from "../../src/domain/providers/provider.ts";
import { resolvePaths } from "../../src/host/paths.ts";
import type { Fake } from "./fakes/index.ts";

export type Env = Record<string, string | undefined>;

export const UNREACHABLE_URL = "http://127.0.0.1:1";
export const LOOPBACK_GUARD_PATH = fileURLToPath(new URL("loopbackOnly.cjs", import.meta.url));
const CLAUDE_STUB_PATH = fileURLToPath(new URL("bin/claude", import.meta.url));

// Without these variables, Windows has no temporary directory, no sockets and no shell.
const WINDOWS_VARIABLE_PATTERN = /^(TEMP|TMP|SystemRoot|SystemDrive|windir|ComSpec|PATHEXT)$/i;
// Set in vitest.config.ts.
const RUNNER_VARIABLES = ["NODE_COMPILE_CACHE", "TEST_RUNNER_PID"];
const getInheritedVariables = () =>
  Object.entries(process.env).filter(
    ([name]) => WINDOWS_VARIABLE_PATTERN.test(name) || RUNNER_VARIABLES.includes(name),
  );

// Only `realpathSync.native`, which the product also uses, expands Windows short names such as RUNNER~1.
const TEMP_ROOT = realpathSync.native(tmpdir());

/** The directory name contains a space, so that every test exercises quoting. */
export const createTempDirectory = () => mkdtempSync(join(TEMP_ROOT, "cc-proxy test-"));
/** Retries because a background process may still add a file, and `rmSync`'s retries do not re-read the directory. */
export function removeDirectory(path: string, attemptCount = 5) {
  try {
    rmSync(path, { recursive: true, force: true, maxRetries: 2 });
  } catch (error) {
    if (attemptCount === 1) throw error;
    removeDirectory(path, attemptCount - 1);
  }
}

export const UNREACHABLE_BACKENDS: Env = {
  ...Object.fromEntries(
    // A URL would enable the other providers. If a test sets only a key for one, the loopback guard blocks its
    // connections.
    BUILT_IN_PROVIDERS.filter(({ acceptsUnqualifiedIds }) => acceptsUnqualifiedIds).map(({ id }) => [
      getUrlOverrideVariable(id),
      UNREACHABLE_URL,
    ]),
  ),
  PROXY_SCORES_URL: UNREACHABLE_URL,
};

export const serializeEnvFile = (variables: Env) =>
  Object.entries(variables)
    .flatMap(([name, value]) => (value === undefined ? [] : `${name}=${value}\n`))
    .join("");

/**
 * Builds the environment of a process under test: a temporary home directory, no inherited keys, a stub for `claude`, and every
 * backend on loopback.
 */
export function buildSandboxEnv(home: string, extraEnv: Env = {}): Env {
  if (!home.startsWith(TEMP_ROOT)) throw new Error(`HOME=${home} is not a temporary directory`);
  // A PATH lookup would skip a stub that is not executable, and find the real client.
  accessSync(CLAUDE_STUB_PATH, constants.X_OK);
  return {
    ...Object.fromEntries(getInheritedVariables()),
    PATH: [dirname(CLAUDE_STUB_PATH), dirname(process.execPath), process.env.PATH].join(delimiter),
    HOME: home,
    USERPROFILE: home,
    NODE_OPTIONS: `--require ${JSON.stringify(LOOPBACK_GUARD_PATH)}`,
    ...UNREACHABLE_BACKENDS,
    ...extraEnv,
  };
}

/** Returns the variables that configure `fakes` as backends. */
export function buildBackendEnv(fakes: ReadonlyArray<Pick<Fake, "providerId" | "baseUrl" | "key">>): Env {
  const env: Env = {};
  for (const { providerId, baseUrl, key } of fakes) {
    env[getUrlOverrideVariable(providerId)] = baseUrl;
    const variable = BUILT_IN_PROVIDERS.find(({ id }) => id === providerId)?.key?.variable;
    if (variable) env[variable] = key;
  }
  return env;
}

/**
 * Picks a port below the ephemeral range, so that the kernel does not assign it to another socket before it is used.
 */
export async function findFreePort(): Promise<number> {
  const port = 10_000 + Math.floor(Math.random() * 20_000);
  const server = createServer();
  const isFree = await new Promise((resolve) => {
    server.on("error", () => resolve(false)).listen(port, "127.0.0.1", () => server.close(() => resolve(true)));
  });
  return isFree ? port : findFreePort();
}

const KNOWN_SECRET = "d".repeat(64);

/** Returns the base URL of a `serve` that was started with `withKnownSecret`. */
export const buildKeyedUrl = (port: number) => buildProxyBaseUrl({ host: "127.0.0.1", port }, KNOWN_SECRET, undefined);

/** Writes `KNOWN_SECRET`, unless the home directory contains a secret file, so that `serve` does not generate a random one. */
export function withKnownSecret(env: Env): Env {
  const { userDir, secretFile } = resolvePaths(env);
  mkdirSync(userDir, { recursive: true });
  if (!existsSync(secretFile)) writeFileSync(secretFile, `${KNOWN_SECRET}\n`);
  return env;
}
