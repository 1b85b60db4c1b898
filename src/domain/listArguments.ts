/**
 * Rewrites `--flag a b` as `--flag a --flag b` for each of `listFlags`. Use it only for a command without positional
 * arguments, where `b` has no other meaning.
 */
export const repeatListFlags = (args: ReadonlyArray<string>, listFlags: ReadonlyArray<string>): string[] => {
  let activeFlag: string | undefined;
  return args.flatMap((arg, index) => {
    if (!arg.startsWith("-")) return activeFlag && args[index - 1] !== activeFlag ? [activeFlag, arg] : arg;
    activeFlag = listFlags.find((flag) => flag === arg.split("=")[0]);
    return arg;
  });
};
