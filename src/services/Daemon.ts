import * as Context from "effect/Context";
import * as Data from "effect/Data";
import type * as Effect from "effect/Effect";
import type { Address, LastAddress } from "../domain/address.ts";
import type { Cooldown } from "../domain/failover/protocol.ts";
import type { ProxyStatus } from "../domain/status.ts";
import type { PortStatus, UnverifiedListener } from "../host/control.ts";
import type { CurrentConfig } from "./ConfigStore.ts";

/** For each `reason`, a verb phrase whose subject is the listener. */
export const LISTENER_DESCRIPTIONS: Record<UnverifiedListener["reason"], string> = {
  noResponse: "sends no HTTP response",
  notProxy: "is not cc-proxy",
  challengeFailed: "identifies as cc-proxy, but failed challenge-response authentication",
  legacyRelease: "identifies as cc-proxy 1.0 or earlier, which cannot be authenticated",
};

export class PortInUseError extends Data.TaggedError("PortInUseError")<{
  readonly port: number;
  readonly listener: UnverifiedListener;
}> {
  override get message(): string {
    const { reason, pid } = this.listener;
    const hint =
      reason === "legacyRelease"
        ? `Stop that proxy first${pid ? ` (it reports pid ${pid})` : ""}, then run \`cc-proxy setup\`.`
        : "Stop that process, or change or remove PROXY_PORT in ~/.env, then run `cc-proxy setup`.";
    return `Port ${this.port} is in use by a process that ${LISTENER_DESCRIPTIONS[reason]}. ${hint}`;
  }
}

export class ProxyUnresponsiveError extends Data.TaggedError("ProxyUnresponsiveError")<{
  readonly port: number;
  readonly pid: number | undefined;
}> {
  override get message(): string {
    return `The proxy on port ${this.port} is running, but unresponsive. Retry, or terminate its process${this.pid ? ` (kill ${this.pid})` : ""}.`;
  }
}

export class StartupTimeoutError extends Data.TaggedError("StartupTimeoutError")<{
  readonly timeoutMs: number;
  readonly logFile: string;
}> {
  override get message(): string {
    return `The proxy did not start within ${this.timeoutMs} ms, so requests will fail. See ${this.logFile}, or run \`cc-proxy serve\` to start it in the foreground.`;
  }
}

/** A `PortStatus` in which an unresponsive listener is classified as the user's proxy (`busy`) or as unverified. */
export type PortProbeResult =
  Exclude<PortStatus, { kind: "unresponsive" }> | { readonly kind: "busy"; readonly pid: number };

/** Whether the listener is the user's background proxy. One that `serve` started records no pid. */
export const isBackgroundProxy = (portStatus: PortProbeResult, { pid }: LastAddress): boolean =>
  portStatus.kind === "verified" && portStatus.status.pid === pid;

/** Manages the background proxy process. It is stopped only over HTTP, so that open streams can drain. */
export class Daemon extends Context.Service<
  Daemon,
  {
    readonly probePort: (address: Address) => Effect.Effect<PortProbeResult, never, CurrentConfig>;
    /**
     * Sends `requestLine`, such as `GET /_spent`. Returns the response's JSON, also of an error, or `undefined` if the
     * proxy does not respond. Call it only on a verified proxy, because the request contains the access key.
     */
    readonly queryProxy: (
      requestLine: string,
      headerLines?: ReadonlyArray<string>,
    ) => Effect.Effect<unknown, never, CurrentConfig>;
    /** Fetches the active cooldowns with `queryProxy`. */
    readonly fetchCooldowns: Effect.Effect<ReadonlyArray<Cooldown>, never, CurrentConfig>;
    readonly findFreePort: (host: string) => Effect.Effect<number>;
    /** Starts the proxy, and returns its status once it is verified. */
    readonly startProxy: Effect.Effect<ProxyStatus, StartupTimeoutError, CurrentConfig>;
    /** Returns `false` if the user's proxy is not running at `address`. */
    readonly stopProxy: (address: Address) => Effect.Effect<boolean, ProxyUnresponsiveError, CurrentConfig>;
  }
>()("cc-proxy/Daemon") {}
