import type { Backend } from "../providers/provider.ts";
import type { RequestMetadata } from "../request/edit.ts";
import type { QuotaReset } from "./quotaReset.ts";

export interface ResponseContext {
  readonly backend: Backend;
  readonly requestId: string;
  /** The model id that the client requested, or `undefined` if the proxy did not change it. */
  readonly requestedModel: string | undefined;
  readonly request?: RequestMetadata | undefined;
  /** Whether an upstream cc-proxy has already applied the response rules. */
  readonly isEdited?: boolean;
  readonly limits?: {
    /** Set if the response headers report an exhausted quota. Takes precedence over the error message. */
    readonly headerExhaustion?: { readonly reset?: QuotaReset | undefined } | undefined;
    /** Called for each upstream error, including one in the body of a 200. */
    readonly onError: () => void;
    readonly onQuotaExhausted: (reset: QuotaReset | undefined, message: string) => void;
  };
}

/** The changes to apply to a buffered response. */
export interface ResponseEdit {
  readonly status?: number;
  readonly body?: Buffer;
  /**
   * Alternating names and values. If `status` is unchanged, they are added only if the upstream did not send the first
   * header.
   */
  readonly header?: readonly [name: string, value: string, ...more: string[]];
}

export type NamedEdit = ResponseEdit & { readonly rule: string };

export interface ResponseRule {
  readonly name: string;
  readonly description: string;
  readonly rationale: string;
}
