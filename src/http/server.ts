import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import { type AddressInfo, type Socket, Server as TcpServer } from "node:net";
import * as Cause from "effect/Cause";
import * as Context from "effect/Context";
import * as Data from "effect/Data";
import * as Effect from "effect/Effect";
import * as Exit from "effect/Exit";
import { constVoid } from "effect/Function";
import * as Latch from "effect/Latch";
import * as Layer from "effect/Layer";
import { MemoryBudget } from "../services/bodyMemory.ts";
import { CurrentConfig } from "../services/ConfigStore.ts";
import { dispatchRequest, type ProxyServices } from "./dispatch.ts";
import { describeDefect } from "./errors.ts";
import { MAX_IN_FLIGHT_REQUESTS } from "./guards.ts";
import { Listener } from "./listener.ts";
import { makeRequestContext } from "./requestContext.ts";

export class ListenError extends Data.TaggedError("ListenError")<{
  readonly host: string;
  readonly port: number;
  readonly code: string | undefined;
  readonly cause: unknown;
}> {
  override get message(): string {
    return this.code === "EADDRINUSE"
      ? `Port ${this.port} is in use. Run \`cc-proxy status\` to check for another cc-proxy; if there is none, set PROXY_PORT in ~/.env.`
      : `Cannot listen on ${this.host} port ${this.port} (${this.code}). Check PROXY_HOST and PROXY_PORT.`;
  }
}

// Node's default of 5 s would close connections between the turns of a session, racing with the client's reuse.
const KEEP_ALIVE_TIMEOUT_MS = 310_000;

const startListening = (server: Server, host: string, port: number) =>
  Effect.callback<number, ListenError>((resume) => {
    // This listener is never removed, so that a failed accept (such as EMFILE) cannot terminate the process.
    server.on("error", (cause: NodeJS.ErrnoException) =>
      resume(Effect.fail(new ListenError({ host, port, code: cause.code, cause }))),
    );
    server.listen({ host, port, backlog: MAX_IN_FLIGHT_REQUESTS }, () => {
      resume(Effect.succeed((server.address() as AddressInfo).port));
    });
  });

/** The HTTP server. It runs each request in a fiber, which is interrupted if the client disconnects. */
export const ServerLive: Layer.Layer<Listener, ListenError, ProxyServices | CurrentConfig> = Layer.effect(
  Listener,
  Effect.gen(function* () {
    const config = yield* CurrentConfig;
    const services = yield* Effect.context<ProxyServices>();
    const drainStartLatch = yield* Latch.make();
    const drainLatch = yield* Latch.make();
    let longPollCount = 0;
    const server = createServer({ keepAliveTimeout: KEEP_ALIVE_TIMEOUT_MS });
    const sockets = new Set<Socket>();
    const inFlightResponses = new Map<ServerResponse, Socket>();
    server.on("connection", (socket) => {
      // Each pipelined request adds a `close` listener, so the listener limit is disabled.
      sockets.add(socket.setMaxListeners(0).on("close", () => sockets.delete(socket)));
    });

    const closeIdleSocketsIfDraining = () => {
      if (server.listening) return;
      const activeSockets = new Set(inFlightResponses.values());
      for (const socket of sockets) if (!activeSockets.has(socket)) socket.destroy();
      if (inFlightResponses.size === 0) drainLatch.openUnsafe();
    };
    const drain = () => {
      // `http.Server.close` would truncate ended but unflushed responses, and disable the timeout for stalled uploads.
      if (server.listening) TcpServer.prototype.close.call(server);
      for (const response of inFlightResponses.keys()) response.shouldKeepAlive = false;
      drainStartLatch.openUnsafe();
      closeIdleSocketsIfDraining();
    };
    yield* Effect.addFinalizer(() => {
      server.close().closeAllConnections();
      closeIdleSocketsIfDraining();
      return drainLatch.await;
    });

    const listener = Listener.of({
      port: yield* startListening(server, config.host, config.port),
      startedAt: new Date(performance.timeOrigin).toISOString(),
      memoryBudget: new MemoryBudget(),
      getInFlightCount: () => inFlightResponses.size - longPollCount,
      runLongPoll: (wait) =>
        Effect.acquireUseRelease(
          Effect.sync(() => longPollCount++),
          () => Effect.raceFirst(wait, drainStartLatch.await),
          () => Effect.sync(() => longPollCount--),
        ),
      drain,
      awaitDrained: drainLatch.await,
    });

    const runFork = Effect.runForkWith(Context.add(services, Listener, listener));
    const onRequest = (request: IncomingMessage, response: ServerResponse) => {
      const { socket } = request.on("error", constVoid);
      response.on("error", constVoid);
      inFlightResponses.set(response, socket);
      const fiber = runFork(Effect.suspend(() => dispatchRequest(makeRequestContext(request, response))));
      const interruptFiber = () => fiber.interruptUnsafe();
      socket.on("close", interruptFiber);
      fiber.addObserver((exit) => {
        // Written to stderr, not to the access log, because the defect may be in the logging code.
        if (Exit.isFailure(exit) && Cause.hasDies(exit.cause))
          console.error(`cc-proxy: internal error: ${describeDefect(exit.cause)}`);
        socket.off("close", interruptFiber);
        if (!response.writableEnded) socket.destroy();
        inFlightResponses.delete(response);
        closeIdleSocketsIfDraining();
      });
    };
    // Without a `checkContinue` listener, Node would send `100 Continue` before any guard has run.
    server.on("request", onRequest).on("checkContinue", onRequest);
    return listener;
  }),
);
