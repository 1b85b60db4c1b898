export const ERROR_TYPES = {
  400: "invalid_request_error",
  401: "authentication_error",
  402: "billing_error",
  403: "permission_error",
  404: "not_found_error",
  405: "invalid_request_error",
  409: "conflict_error",
  413: "request_too_large",
  429: "rate_limit_error",
  500: "api_error",
  502: "api_error",
  503: "overloaded_error",
  504: "timeout_error",
  508: "api_error",
};

export type ErrorStatus = keyof typeof ERROR_TYPES;

/** Serializes an error in the format of the Anthropic API. */
export const serializeErrorBody = (status: ErrorStatus, message: string, requestId: string): string =>
  JSON.stringify({ type: "error", error: { type: ERROR_TYPES[status], message }, request_id: requestId });
