import { asString, getField, parseJson } from "../json/accessors.ts";

/** The JSON that Claude Code passes to a hook, with its original field names. The prompt is omitted. */
export interface HookInput {
  readonly hook_event_name: string | undefined;
  readonly session_id: string | undefined;
  readonly cwd: string | undefined;
  /**
   * A cc-proxy extension: true if the module ran the hook because it failed to verify the listener for a pending
   * request.
   */
  readonly is_from_module: boolean;
}

export const parseHookInput = (text: string): HookInput => {
  const input = parseJson(text);
  const readString = (name: keyof HookInput) => asString(getField(input, name));
  return {
    hook_event_name: readString("hook_event_name"),
    session_id: readString("session_id"),
    cwd: readString("cwd"),
    is_from_module: getField(input, "is_from_module") === true,
  };
};

export const isPromptSubmitEvent = (input: HookInput): boolean => input.hook_event_name === "UserPromptSubmit";

export const PROMPT_BLOCKED_MESSAGE = "cc-proxy: This prompt was not sent";

/** Set by the module while a prompt's hook runs. The launcher and the module repeat this name as a literal. */
export const MODULE_VARIABLE = "CC_PROXY_MODULE";

/**
 * Formats the value of `MODULE_VARIABLE`. State `checked` skips the hook. `sessionId` prevents the value from applying
 * to a child session that inherits it.
 */
export const formatModuleMarker = (state: "running" | "checked", sessionId = ""): string => `${state} ${sessionId}`;

/** Holds the port of the dedicated proxy that `cc-proxy run` started for this Claude Code process. */
export const RUN_PORT_VARIABLE = "CC_PROXY_RUN_PORT";

/** Identifies the `cc-proxy run` that started this Claude Code process. The module repeats this name as a literal. */
export const RUN_ID_VARIABLE = "CC_PROXY_RUN_ID";

/**
 * Formats `modifiedTimesMs` as the suffix of the `looked-at` file, which records the hook's last check of a profile.
 */
export const formatProfileTimestamps = (...modifiedTimesMs: ReadonlyArray<number | undefined>): string =>
  modifiedTimesMs.map((timeMs) => ` ${timeMs && Math.floor(timeMs)}`).join("");
