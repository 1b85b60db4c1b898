// A gateway that is a cc-proxy prepends its own text, which always mentions a balance.
const GATEWAY_PREFIX_PATTERN = /^cc-proxy: .*? Error from [^:]{0,200}: /;
const BALANCE_PATTERN = /\b(balance|credits?|funds|arrears?|overdue|recharge)\b|余额|欠费/i;

/**
 * Whether `message`, which is already classified as an exhausted quota, concerns a balance and not a usage limit. The
 * result affects only notices and dialogs.
 */
export const isBalanceMessage = (message: string): boolean =>
  BALANCE_PATTERN.test(message.replace(GATEWAY_PREFIX_PATTERN, ""));
