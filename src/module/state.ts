import type { ProxyStatus } from "../domain/status.ts";

/** A challenge-response verification of the listener at `url`, which may still be pending. */
interface Verification {
  readonly url: string;
  readonly startedAt: number;
  readonly isVerified: Promise<boolean>;
}

export interface FailoverDialog {
  readonly closed: Promise<void>;
  /** Undefined while the dialog is open. */
  outcome?: "selected" | "waiting" | "cancelled";
  /** The number of pending requests that share the dialog. */
  requestCount: number;
}

export interface FailoverRecord {
  readonly requestedModel: string;
  readonly failoverModel: string;
}

export interface SessionFailover {
  /** The failover of the main agent's latest response, as stored in the session's file. */
  record?: FailoverRecord;
  /** Present while the client uses a model only because it opened the resumed session on it. */
  substitution?: {
    readonly clientModel: string;
    /** The value of `model` in `/config` at the resume. */
    readonly selection: unknown;
    readonly record: FailoverRecord;
    isAnnounced?: boolean;
  };
}

interface ModuleState {
  /** Cached, because each call to the client's API delays a step. */
  homeDirectory?: string;

  /** The proxy's status from the last successful verification. Preflight verifies at each prompt and each step. */
  verifiedStatus?: ProxyStatus;
  lastVerification?: Verification;
  /** Stays 0 under an organisation's guard, which hides the client's requests from modules without any signal. */
  interceptedRequestCount: number;
  wasLastStepIntercepted: boolean;
  /** By base URL, so that requests that fail verification concurrently share one run of the command hook. */
  readonly pendingHookRuns: Map<string, Promise<string | undefined>>;
  /** The hook cache's key for the last prompt, if the command hook allowed that prompt. */
  approvedCacheKey?: string;

  /** The number of prompts from the program that started a print run or an SDK session. */
  hostPromptCount: number;
  /** Undefined in a terminal, and after its first use. */
  triggerExitPrompt?: () => void;
  /** True from the submission of the exit prompt until its turn starts. */
  isExitPromptPending?: boolean;
  exitTurnId?: string;

  /** The model of each agent's latest step, by agent id. The main agent's id is `undefined`. */
  readonly stepModels: Map<string | undefined, string>;

  /** The roles whose variable has another model than in the settings, because the allowlist excludes that one. */
  readonly replacedRoles: Map<string, { readonly model: string; readonly replacement: string }>;

  /** The failover models that the user selected in the dialog, by session id. */
  readonly selectedModels: Map<string, string[]>;
  /** Agents that reach a usage limit concurrently share one dialog, and the wait that it may start. */
  sharedDialog?: FailoverDialog;
  /** The failover model in the last notice, by session id and requested model. */
  readonly announcedModels: Map<string, string>;
  /** The cache warnings that have been logged, by abbreviated session id and backend. */
  readonly announcedCacheWarnings: Set<string>;
  /** The text last passed to `$.ui.status`. */
  statusText?: string;
  /** Serializes the writes to the notices file of `cc-proxy run`. */
  lastNoticeWrite?: Promise<unknown>;
  hasRunModelCommand?: boolean;
  /** The session of the latest request. Its failover record is read once. */
  currentSession?: { readonly id: string; readonly failover: Promise<SessionFailover> };
}

/** All of the module's mutable state. It lasts until Claude Code exits or reloads the module. */
export const state: ModuleState = {
  interceptedRequestCount: 0,
  wasLastStepIntercepted: false,
  pendingHookRuns: new Map(),
  hostPromptCount: 0,
  stepModels: new Map(),
  replacedRoles: new Map(),
  selectedModels: new Map(),
  announcedModels: new Map(),
  announcedCacheWarnings: new Set(),
};
