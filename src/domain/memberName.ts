// The words in `PROXY_AUTH_TOKEN_<NAME>` that show that the variable is not a member's token.

const RESERVED_WORDS: ReadonlyArray<{ readonly pattern: RegExp; readonly reason: string }> = [
  {
    pattern:
      /^(old(er)?|bak|bkp|backup|prev(ious)?|prior|former|orig(inal)?|copy|saved?|archived?|legacy|retired|revoked|rotated|expired|leaked|removed|deleted|disabled|off|inactive|unused|deprecated|obsolete|example|sample)$/,
    reason: "marks a token that is not in use",
  },
  {
    // The value is a path, a command or an option, which is too easy to guess to be a credential.
    pattern:
      /^(file(name|path)?|path|dir(ectory)?|location|source|command|cmd|exec|script|helper|url|uri|ref|arn|env|var|hash|sha|base64|b64|name|id|header|type|enabled?|required|expires|expiry|ttl)$/,
    reason: "marks a reference or an option, and tokens are not read from files or commands",
  },
];

/** Returns the reason that `name` cannot be a member's, or `undefined`. Matches whole words, and ignores a trailing number. */
export const findReservedNameReason = (name: string): string | undefined => {
  for (const word of name.toLowerCase().split(/[^a-z\d]+/)) {
    const reserved = RESERVED_WORDS.find(
      ({ pattern }) => pattern.test(word) || pattern.test(word.replace(/(?<!\d)\d+$/, "")),
    );
    if (reserved) return `${word.toUpperCase()} ${reserved.reason}`;
  }
  return undefined;
};
