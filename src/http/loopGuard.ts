// Detects a request that returns to this proxy, because two proxies have each other as a backend.

import { randomBytes } from "node:crypto";
import * as Effect from "effect/Effect";
import { NO_RETRY_HEADER, VIA_HEADER } from "../domain/headers.ts";
import { RequestRejectedError } from "./errors.ts";
import type { RequestContext } from "./requestContext.ts";

const PROCESS_ID = randomBytes(6).toString("hex");
const PROXY_ID_PATTERN = /\b[0-9a-f]{12}-\d{1,5}\b/g;
const MAX_HOP_COUNT = 16;

/** Returns the ids of the proxies that the request has passed through, ending with that of the one on `port`. */
export const listProxyIds = ({ request }: RequestContext, port: number): string[] => [
  ...(request.headers[VIA_HEADER]?.toString().match(PROXY_ID_PATTERN) ?? []),
  `${PROCESS_ID}-${port}`,
];

/** Rejects a request that has reached the proxy on `port` more than `maxVisitCount` times. */
export const guardLoop = (
  context: RequestContext,
  port: number,
  maxVisitCount: number,
): Effect.Effect<void, RequestRejectedError> => {
  const proxyIds = listProxyIds(context, port);
  const visitCount = proxyIds.filter((id) => id === proxyIds.at(-1)).length;
  return visitCount <= maxVisitCount && proxyIds.length <= MAX_HOP_COUNT
    ? Effect.void
    : new RequestRejectedError({
        status: 508,
        reason: `Forwarding loop: the request reached the proxy on port ${port} after ${proxyIds.length - 1} hops.`,
        hint: "Check DEFAULT_BACKEND and the backend URLs of each proxy, so that none leads back to the previous one.",
        headers: NO_RETRY_HEADER,
      });
};
