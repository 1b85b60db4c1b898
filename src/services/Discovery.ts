import * as Context from "effect/Context";
import type * as Effect from "effect/Effect";
import type { ModelListing } from "../domain/models/query.ts";
import type { Backend, ClaudeCredential } from "../domain/providers/provider.ts";
import type { BackendTable, CurrentConfig } from "./ConfigStore.ts";
import type { FetchError } from "./Upstream.ts";

export interface EndpointQuery {
  readonly backendId: string;
  /** The hash of the backend's URL and key command in the caller's configuration. */
  readonly digest: string;
  readonly path: string;
  readonly timeoutMs: number;
}

export interface EndpointResponse {
  readonly status: number;
  readonly date: string | undefined;
  readonly text: string;
}

/**
 * Fetches the backends' model lists, without caching. If one catalog fails, the result reports the error and omits only
 * that catalog's entries.
 */
export class Discovery extends Context.Service<
  Discovery,
  {
    /**
     * Lists the models that are available to the user. `credential` defaults to the Claude credential in the user's
     * profile.
     */
    readonly listModels: (
      credential?: ClaudeCredential,
    ) => Effect.Effect<ModelListing, never, CurrentConfig | BackendTable>;
    /** Fetches a declared endpoint of a backend with a key command. Returns `undefined` if none matches `query`. */
    readonly fetchForCommand: (
      query: EndpointQuery,
    ) => Effect.Effect<EndpointResponse | undefined, FetchError, CurrentConfig | BackendTable>;
    /** Fetches the catalog of `backend`, ignoring any model list that the user configured to override it. */
    readonly fetchCatalog: (backend: Backend) => Effect.Effect<ModelListing, never, CurrentConfig | BackendTable>;
  }
>()("cc-proxy/Discovery") {}
