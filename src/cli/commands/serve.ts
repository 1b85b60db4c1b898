import * as Console from "effect/Console";
import * as Command from "effect/cli/Command";
import * as Effect from "effect/Effect";
import { CONFIG_OPTIONS, filterEnv, isNetworkVariable, mergeEnv } from "../../domain/config.ts";
import { isKeyCommandVariable } from "../../domain/providers/keyCommand.ts";
import { escapeControlCharacters } from "../../domain/text.ts";
import { Environment } from "../../services/Environment.ts";
import { makeBooleanFlag, makeConfigFlag } from "../flags.ts";
import { runBackgroundProxy, runForegroundProxy } from "../proxyServer.ts";

export const serveInBackground = Command.make("serve-in-background", {}, () =>
  Environment.use(({ env }) => runBackgroundProxy(filterEnv(env, isNetworkVariable))),
).pipe(Command.unlisted);

/** Key commands come from `~/.env` only, because a project can set the environment, as with direnv. */
const getEnvWithoutKeyCommands = Effect.gen(function* () {
  const { env } = yield* Environment;
  for (const name of Object.keys(env).filter(isKeyCommandVariable))
    yield* Console.error(`! ${escapeControlCharacters(name)} in the environment is ignored. Set it in ~/.env.`);
  return filterEnv(env, (name) => !isKeyCommandVariable(name));
});

export const serve = Command.make(
  "serve",
  {
    port: makeConfigFlag("port", "p", CONFIG_OPTIONS.port),
    defaultBackend: makeConfigFlag("default-backend", "d", CONFIG_OPTIONS.defaultBackend),
    shouldLogToFile: makeBooleanFlag("log-to-file", "Write the request log only to PROXY_LOG, and not to stdout."),
  },
  ({ port, defaultBackend, shouldLogToFile }) =>
    Effect.flatMap(getEnvWithoutKeyCommands, (env) =>
      runForegroundProxy(mergeEnv(port, defaultBackend, env), shouldLogToFile ? "file" : "stdout"),
    ),
).pipe(
  Command.withDescription("Run the proxy in the foreground."),
  Command.withExamples([
    { command: "cc-proxy serve", description: "Log requests to stdout, as under a service manager" },
    { command: "cc-proxy serve --port 4100 --log-to-file", description: "Use another port, and log to PROXY_LOG" },
  ]),
);
