// The pure part of `PROXY_BACKEND_<NAME>_KEY_COMMAND`.

import { isHeaderSafe } from "../config.ts";
import { Failure } from "../failure.ts";

/** The proxy's route through which a command calls a backend's endpoint with the key that the proxy has in memory. */
export const BACKEND_ENDPOINT_PATH = "/_endpoint";

export const isKeyCommandVariable = (name: string): boolean => /^PROXY[_-]BACKEND[_-].+[_-]KEY[_-]COMMAND$/i.test(name);

/** Returns the first line of `stdout`, because `pass` prints metadata after it. A failure never quotes `stdout`. */
export const parseKeyCommandOutput = (stdout: string): string | Failure => {
  const key = stdout.split("\n", 1)[0]?.trim();
  if (!key) return new Failure("printed no key on its first line");
  return isHeaderSafe(key) ? key : new Failure("printed a first line with a space or a non-ASCII character");
};
