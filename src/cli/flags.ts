import * as Flag from "effect/cli/Flag";
import * as Option from "effect/Option";
import type { ConfigOption } from "../domain/config.ts";

/** Makes a flag that defaults to `false`. `--yes` gets the alias `-y`. */
export const makeBooleanFlag = (name: string, description: string) => {
  const flag = Flag.Boolean(name).pipe(Flag.withDescription(description));
  return Flag.withDefault(name === "yes" ? Flag.withAlias(flag, "y") : flag, false);
};

export const makeOptionalFlag = (name: string, description: string) =>
  Flag.String(name).pipe(Flag.withDescription(description), Flag.optional, Flag.map(Option.getOrUndefined));

export const makeConfigFlag = (
  name: string,
  alias: string,
  { variable, description, expectedFormat, parse }: ConfigOption<unknown>,
) =>
  Flag.String(name).pipe(
    Flag.withAlias(alias),
    Flag.withDescription(`${description} Overrides ${variable}.`),
    Flag.filter(
      (text) => parse(text) !== undefined,
      () => expectedFormat,
    ),
    Flag.optional,
    Flag.map((value) => ({ [variable]: Option.getOrUndefined(value) })),
  );
