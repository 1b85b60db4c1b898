import * as Effect from "effect/Effect";
import * as Layer from "effect/Layer";
import * as Redacted from "effect/Redacted";
import type { Env } from "../../domain/config.ts";
import { getModifiedTime } from "../../host/fs.ts";
import { CurrentConfig } from "../../services/ConfigStore.ts";
import { Upstream } from "../../services/Upstream.ts";
import { callBackend } from "./call.ts";
import { withCompression } from "./compression.ts";
import { watchNetwork } from "./networkWatch.ts";
import type { TlsContexts } from "./tlsContexts.ts";
import type { Transport } from "./transport.ts";

/** The key includes the modification times, because client certificates are often renewed at the same path. */
const buildTlsCacheKey = (env: Env): string =>
  [
    env.NODE_EXTRA_CA_CERTS,
    env.SSL_CERT_FILE,
    env.SSL_CERT_DIR,
    env.CLAUDE_CODE_CLIENT_KEY_PASSPHRASE,
    [env.CLAUDE_CODE_CLIENT_CERT, env.CLAUDE_CODE_CLIENT_KEY].map((file) => file && file + getModifiedTime(file)),
  ].join(" ");

/** The connection pools and TLS contexts for one version of the outbound proxy and certificate configuration. */
interface TransportCache {
  readonly key: string;
  readonly transports: Map<string, Transport>;
  tlsContexts?: Promise<TlsContexts>;
}

export const UpstreamLive = Layer.effect(
  Upstream,
  Effect.gen(function* () {
    let currentCache: TransportCache = { key: "", transports: new Map() };
    let drainingTransports: Transport[] = [];
    /** Also drops the draining transports that have no request in flight. */
    const listTransports = (): Transport[] => {
      drainingTransports = drainingTransports.filter((transport) => transport.getActiveSockets().length > 0);
      return [...currentCache.transports.values(), ...drainingTransports];
    };
    yield* Effect.addFinalizer(() =>
      Effect.sync(() => {
        for (const { agent } of listTransports()) agent.destroy();
      }),
    );

    const checkNetwork = yield* watchNetwork(listTransports);

    /** Closes the idle sockets of `transport` now, and each other one when its request ends. */
    const drainTransport = (transport: Transport): void => {
      transport.agent.maxFreeSockets = 0;
      transport.retireSockets();
      drainingTransports.push(transport);
    };

    const getTransport = (origin: URL, config: CurrentConfig["Service"]): Effect.Effect<Transport> => {
      const env = Redacted.value(config.env);
      const key = `${config.httpProxy} ${config.httpsProxy} ${config.noProxy} ${buildTlsCacheKey(env)}`;
      if (key !== currentCache.key) {
        for (const transport of currentCache.transports.values()) drainTransport(transport);
        currentCache = { key, transports: new Map() };
      }
      const cache = currentCache;
      const usesClientCert = config.clientCertOrigins.has(origin.origin);
      const transportKey = `${origin.href} ${usesClientCert}`;
      const cachedTransport = cache.transports.get(transportKey);
      if (cachedTransport) return Effect.succeed(cachedTransport);
      return Effect.promise(async () => {
        // Imported lazily: loading TLS takes 10% of the startup time, and most commands make no outbound request.
        const { makeTransport, usesTls } = await import("./transport.ts");
        const hasTls = usesTls(origin, config);
        if (hasTls)
          cache.tlsContexts ??= import("./tlsContexts.ts").then(({ loadTlsContexts }) => loadTlsContexts(env));
        const tlsContexts = hasTls ? await cache.tlsContexts : undefined;
        const contexts = tlsContexts && {
          toProxy: tlsContexts.withClientCert,
          toOrigin: usesClientCert ? tlsContexts.withClientCert : tlsContexts.withoutClientCert,
        };
        const transport = cache.transports.getOrInsertComputed(transportKey, () =>
          makeTransport(origin, config, contexts),
        );
        if (cache !== currentCache) drainTransport(transport);
        return transport;
      });
    };

    return Upstream.of({
      open: withCompression((request) =>
        CurrentConfig.use((config) =>
          Effect.flatMap(getTransport(request.origin, config), (transport) =>
            Effect.andThen(checkNetwork, callBackend(transport, request, config.upstreamTimeoutMs)),
          ),
        ),
      ),
    });
  }),
);
