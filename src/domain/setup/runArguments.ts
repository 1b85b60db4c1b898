// Separates the flags of `cc-proxy run` from the arguments for `claude`.

const isPositional = (arg: string | undefined): arg is string => arg !== undefined && !arg.startsWith("-");

/** Whether `arg` is `--print`, or `-p` alone or in a group of short flags such as `-cp`. */
export const isPrintFlag = (arg: string): boolean => /^(--print|-[a-oq-z]*p[a-z]*)$/.test(arg);

/**
 * Whether the positional `arg` continues the list of `--only`. It does if it has the syntax of backend names, or if
 * `laterArgs` contain a prompt, which `claude` would silently discard in favor of `arg`. An unknown name is then a usage
 * error.
 */
const isBackendList = (arg: string, laterArgs: ReadonlyArray<string>): boolean =>
  arg.split(/[,;]/).every((name) => /^(\w[\w.-]*)?$/.test(name.trim())) ||
  isPositional(laterArgs[0]) ||
  laterArgs.some((laterArg, index) => isPrintFlag(laterArg) && isPositional(laterArgs[index + 1]));

/** Rewrites `args` for the CLI parser: one `--only` for each list of backends, and `--` before the arguments for `claude`. */
export const normalizeRunArguments = (args: ReadonlyArray<string>): string[] => {
  const flags: string[] = [];
  let hasOnlyFlag = false;
  for (const [index, arg] of args.entries()) {
    if (/^--(only|replace)(=|$)/.test(arg)) {
      flags.push(arg);
      hasOnlyFlag ||= arg.startsWith("--only");
    } else if (flags.at(-1) === "--only" && isPositional(arg)) flags.push(arg);
    else if (hasOnlyFlag && isPositional(arg) && isBackendList(arg, args.slice(index + 1))) flags.push("--only", arg);
    else return [...flags, ...(["--", "--help", "-h"].includes(arg) ? [] : ["--"]), ...args.slice(index)];
  }
  return flags;
};
