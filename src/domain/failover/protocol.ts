// The failover endpoints' paths and JSON responses, which the module and `cc-proxy status` consume.

import { escapeControlCharacters, formatDuration } from "../text.ts";

export const COOLDOWNS_PATH = "/_spent";
export const FAILOVER_PATH = "/_handover";
/** With the `wait` query parameter, `/_handover` responds when the cooldown ends, or after this timeout. */
export const MAX_LONG_POLL_MS = 60_000;

/**
 * A request for this model is not forwarded. It registers a session's Claude login with the proxy before the first
 * step, because the module has no access to the login.
 */
export const SESSION_REGISTRATION_MODEL = "cc-proxy-introduction";

export interface Cooldown {
  readonly backend: string;
  readonly name: string;
  /**
   * The scope: a Claude model family, a backend behind a gateway, or one model. Absent if the cooldown covers the whole
   * backend.
   */
  readonly only?: string;
  /** The reset time in ISO 8601 format. Absent if the backend did not report one. */
  readonly resetsAt?: string;
  /** The time at which the cooldown ends, in ISO 8601 format. It may precede `resetsAt`, to detect a top-up. */
  readonly retryAt: string;
  /** Present if the balance is insufficient. A balance has no reset to wait for. */
  readonly isBalance?: true;
}

export interface FailoverModel {
  /** The model id to pass to Claude Code, with the `[1m]` suffix if the context window allows it. */
  readonly model: string;
  readonly backend: string;
  readonly name: string;
  readonly window?: number;
  readonly maxTokens: number;
  /** Present if the backend is known to bill the model per token. */
  readonly isMetered?: true;
}

/** The response body of `GET /_handover`. */
export interface FailoverDecision {
  /** The active cooldown on the `model` of the query. */
  readonly spent?: Cooldown;
  /** The cooldown that caused this agent's latest request for the `tried` model to be rejected. */
  readonly cause?: Cooldown;
  /** Present if the proxy would reject a request for `model`, for example because of the allowlist. */
  readonly isRefused?: true;
  readonly standIn?: FailoverModel;
  /** One sentence for each candidate before `standIn`, such as "glm-5.4: not in availableModels." */
  readonly skipped: ReadonlyArray<string>;
  /** The eligible models from the `offer` query parameter, at most one per backend. */
  readonly offers: ReadonlyArray<FailoverModel>;
  /** Whether `PROXY_WHEN_SPENT` lists any model. */
  readonly hasList: boolean;
  /**
   * Whether any Claude login has a cooldown. If so, the response is valid only if this session's login is registered.
   */
  readonly dependsOnLogin: boolean;
}

const DAY_MS = 86_400_000;

/**
 * Formats `time` as local `HH:MM`, or as a duration if it is a day or more away, where a time of day would be
 * ambiguous.
 */
const formatResetTime = (time: string, now: number): string => {
  const date = new Date(time);
  const delayMs = date.getTime() - now;
  const timeOfDay = [date.getHours(), date.getMinutes()].map((part) => String(part).padStart(2, "0")).join(":");
  return delayMs < DAY_MS ? timeOfDay : `${formatDuration(delayMs)} from now`;
};

/** Returns a phrase such as "until 17:55", or "until the next retry at 18:19" if the reset time is unknown. */
export const formatCooldownReset = ({ resetsAt, retryAt }: Cooldown, now: number): string =>
  resetsAt ? `until ${formatResetTime(resetsAt, now)}` : `until the next retry at ${formatResetTime(retryAt, now)}`;

/** Returns a phrase such as "usage limit reached (resets 17:55)" or "insufficient balance for glm". */
export const formatCooldownReason = ({ only, resetsAt, retryAt, isBalance }: Cooldown, now: number): string => {
  const scope = only ? ` for ${escapeControlCharacters(only)}` : "";
  const reset = resetsAt ? `resets ${formatResetTime(resetsAt, now)}` : `next retry ${formatResetTime(retryAt, now)}`;
  return isBalance ? `insufficient balance${scope}` : `usage limit reached${scope} (${reset})`;
};

/**
 * Returns text without its final period, such as "Claude usage limit reached (resets 17:55)" or "DeepSeek: insufficient
 * balance. Retrying at 18:19".
 */
export const formatCooldown = (cooldown: Cooldown, now: number): string => {
  const [name, reason] = [escapeControlCharacters(cooldown.name), formatCooldownReason(cooldown, now)];
  return cooldown.isBalance
    ? `${name}: ${reason}. Retrying at ${formatResetTime(cooldown.retryAt, now)}`
    : `${name} ${reason}`;
};
