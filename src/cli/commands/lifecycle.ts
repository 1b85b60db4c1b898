import * as Console from "effect/Console";
import * as Command from "effect/cli/Command";
import * as Effect from "effect/Effect";
import { formatOrigin } from "../../domain/address.ts";
import { CONFIG_OPTIONS } from "../../domain/config.ts";
import { formatRouteChanges } from "../../domain/setup/destinations.ts";
import { CurrentConfig, getProxyBaseUrl } from "../../services/ConfigStore.ts";
import { Profile } from "../../services/Profile.ts";
import { printWarning } from "../color.ts";
import { makeConfigFlag } from "../flags.ts";
import { CommandError, printConfigWarnings, withConfig, withConfigOverrides } from "../runtime.ts";
import { ensureProxyRunning, START_OUTCOME_LABELS } from "../setup/ensureRunning.ts";
import { rejectSudo } from "../setup/preconditions.ts";
import { printActions } from "../setup/printActions.ts";
import { stopProxy, stopProxyAndPrint } from "../setup/stopProxy.ts";

const startAndPrintStatus = Effect.fnUntraced(function* (statusLabel?: string) {
  const { proxy, actions, routeChanges } = yield* ensureProxyRunning;
  yield* printActions(actions);
  yield* withConfig(printConfigWarnings);
  if (routeChanges.length > 0)
    yield* printWarning(
      `Run \`cc-proxy setup\` to review and confirm these route changes:\n${formatRouteChanges(routeChanges)}`,
    );
  yield* Console.log(
    `cc-proxy ${statusLabel ?? START_OUTCOME_LABELS[proxy.running]} on ${formatOrigin(proxy.address)}`,
  );
});

/**
 * Runs `effect` under the profile lock, to exclude a concurrent start. Skips the lock under sudo, because root would
 * own the lock directory.
 */
const withLock = <A, E, R>(effect: Effect.Effect<A, E, R>) =>
  Effect.scoped(
    Effect.andThen(
      Effect.ignore(
        Effect.andThen(
          rejectSudo,
          Profile.use(({ acquireLock }) => acquireLock),
        ),
      ),
      effect,
    ),
  );

export const startCommand = Command.make("start", {}, () => startAndPrintStatus()).pipe(
  Command.withDescription("Start the proxy in the background, or replace an outdated one."),
  Command.withExamples([{ command: "cc-proxy start" }]),
);

export const stopCommand = Command.make("stop", {}, () => withLock(withConfig(stopProxyAndPrint))).pipe(
  Command.withDescription("Stop the proxy. In-flight requests complete. The hook restarts it on your next prompt."),
  Command.withExamples([{ command: "cc-proxy stop" }]),
);

export const restartCommand = Command.make("restart", {}, () =>
  Effect.gen(function* () {
    yield* rejectSudo;
    const stoppedProxies = yield* withLock(withConfig(stopProxy));
    yield* startAndPrintStatus(stoppedProxies.length > 0 ? "restarted" : "started");
  }),
).pipe(
  Command.withDescription("Restart the proxy. In-flight requests complete."),
  Command.withExamples([{ command: "cc-proxy restart" }]),
);

export const urlCommand = Command.make("url", { port: makeConfigFlag("port", "p", CONFIG_OPTIONS.port) }, ({ port }) =>
  Effect.gen(function* () {
    const config = yield* CurrentConfig;
    if (!config.secret)
      return yield* new CommandError({
        reason: "The proxy has no access key yet.",
        hint: "Run `cc-proxy setup` or `cc-proxy start`.",
      });
    yield* Console.log(getProxyBaseUrl({ ...config, token: undefined }));
  }).pipe(withConfigOverrides(port)),
).pipe(
  Command.withDescription("Print the base URL for other programs. It contains your proxy access key."),
  Command.withExamples([
    { command: "cc-proxy url" },
    { command: "cc-proxy url --port 4100", description: "Print the URL of a proxy that runs on another port" },
  ]),
);
