import { type Backend, getEnablingVariable, isAnthropic, isLocal, type Provider } from "./provider.ts";

/** A TLS alert is sent by the server, so a certificate alert refers to the client certificate. */
const isClientCertError = (errorCode: string): boolean => /ALERT_\w{0,40}(CERTIFICATE|UNKNOWN_CA)/.test(errorCode);

const isUntrustedCertError = (errorCode: string): boolean => /CERT|SELF_SIGNED|UNABLE_TO_VERIFY/.test(errorCode);

export const isCertificateError = (errorCode: string): boolean =>
  isClientCertError(errorCode) || isUntrustedCertError(errorCode);

/**
 * Whether the connection error persists until the user acts. If Claude Code retried it, the cause would be hidden for
 * minutes.
 */
export const requiresUserAction = (backend: Backend, errorCode: string): boolean =>
  isCertificateError(errorCode) || (isLocal(backend) && errorCode === "ECONNREFUSED");

const CLIENT_CERT_HINT =
  "The server requires a valid client certificate. In ~/.env, set CLAUDE_CODE_CLIENT_CERT and CLAUDE_CODE_CLIENT_KEY to the absolute paths of the PEM files, and set CLAUDE_CODE_CLIENT_KEY_PASSPHRASE if the key is encrypted.";

export const formatClaudeCertificateError = ({ host }: URL, errorCode: string): string =>
  isClientCertError(errorCode)
    ? `${host} rejected the proxy's TLS handshake (${errorCode}), so every request to Claude would fail. ${CLIENT_CERT_HINT} Nothing was changed.`
    : `The proxy cannot verify the certificate of ${host} (${errorCode}), so every request to Claude would fail. ` +
      "Behind a corporate gateway, save its CA certificate as a PEM file, add NODE_EXTRA_CA_CERTS=<absolute path> to ~/.env, and run setup again. " +
      "Nothing was changed.";

export const formatKeyHint = ({ key }: Provider): string =>
  key?.commandVariable ? `Update the key that ${key.commandVariable} prints.` : `Correct ${key?.variable} in ~/.env.`;

export const KEY_COMMAND_HINT =
  "Run the command in a terminal to see its error or to unlock the password manager, and try again.";

/** Returns the hint for backends whose billing mode is unknown. `backendIds` may contain duplicates. */
export const formatBillingHint = (backendIds: ReadonlyArray<string>): string => {
  const value = [...new Set(backendIds)].map((id) => `${id}:plan`).join();
  return `To specify the billing mode, set PROXY_BILLING=${value} in ~/.env, or use :metered if you pay per token.`;
};

/** Returns the hint for a connection to `backend` that failed with `getErrorCode`. */
export const formatConnectionHint = (backend: Backend, errorCode: string): string => {
  if (isClientCertError(errorCode)) {
    const { provider } = backend;
    return CLIENT_CERT_HINT + (isAnthropic(provider) ? "" : ` Also add ${provider.id} to PROXY_CLIENT_CERT_FOR.`);
  }
  if (isUntrustedCertError(errorCode)) {
    return "The server's certificate is not trusted. Behind a corporate gateway, set NODE_EXTRA_CA_CERTS in ~/.env and run `cc-proxy restart`.";
  }
  return isLocal(backend)
    ? `Check that the server is running and that ${getEnablingVariable(backend.provider)} in ~/.env is correct.`
    : "Check your network connection, and set HTTPS_PROXY if you need an outbound proxy.";
};
