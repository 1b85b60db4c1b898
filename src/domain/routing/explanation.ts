import { getBackendBaseUrl } from "../providers/provider.ts";
import { formatRemoteHostName } from "../setup/picker.ts";
import type { Route } from "./route.ts";

/** The fields of `cc-proxy route --json`, and of `/_route?explain`. */
export interface RouteExplanation {
  readonly backend: string;
  readonly url: string;
  readonly upstreamModel: string;
  readonly reason: string;
  readonly runsOn: string | undefined;
}

export const explainRoute = ({ backend, model = "", reason, location }: Route): RouteExplanation => ({
  backend: backend.provider.id,
  url: getBackendBaseUrl(backend),
  upstreamModel: model,
  reason,
  runsOn: location === "remote" ? formatRemoteHostName(backend.provider.name) : undefined,
});
