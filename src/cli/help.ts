// The `help` command and the presentation of usage errors.

import * as Argument from "effect/cli/Argument";
import * as CliError from "effect/cli/CliError";
import * as CliOutput from "effect/cli/CliOutput";
import * as Command from "effect/cli/Command";
import type { HelpDoc } from "effect/cli/HelpDoc";
import * as Effect from "effect/Effect";
import { escapeControlCharacters, findClosestMatch, quoteText } from "../domain/text.ts";
import { printError } from "./color.ts";
import { COMMAND_NAME } from "./runtime.ts";

/** Returns a question that names the closest of `candidates` to `text`, or "" if none is close. */
const formatSuggestion = (text: string, candidates: ReadonlyArray<string>): string => {
  const completion = /\w\w/.test(text) ? candidates.find((name) => name.startsWith(text.toLowerCase())) : undefined;
  const match = completion ?? findClosestMatch(text, candidates);
  return match ? ` Did you mean ${quoteText(match)}?` : "";
};

const formatUsageError = (error: CliError.NonShowHelpErrors, helpDoc: HelpDoc): string => {
  switch (error._tag) {
    case "UnknownSubcommand": {
      const names = helpDoc.subcommands?.flatMap(({ commands }) => commands.map(({ name }) => name)) ?? [];
      return `Unknown command ${quoteText(error.subcommand)}.${formatSuggestion(error.subcommand, names)}`;
    }
    case "UnrecognizedOption": {
      const names = [...helpDoc.flags, ...(helpDoc.globalFlags ?? [])].map(({ name }) => `--${name}`);
      return `Unknown flag ${quoteText(error.option)}.${formatSuggestion(error.option, names)}`;
    }
    default: {
      const sentence = escapeControlCharacters(error.message).replace(/\.?$/, ".");
      if (error._tag !== "InvalidValue") return sentence;
      // The parser lists a flag's choices only in `expected`, each in double quotes.
      const choices = [...error.expected.matchAll(/"([^"]+)"/g)].flatMap(([, choice]) => choice ?? []);
      return sentence + formatSuggestion(error.value, choices);
    }
  }
};

/** Prints only the first usage error, because the parser's later errors usually result from it. */
export const UsageErrorPresenterLive = CliOutput.layerPresenter({
  present: (event) => {
    if (event._tag !== "InvalidInvocation") return CliOutput.defaultPresenter.present(event);
    const { errors, helpDoc, commandPath } = event;
    return printError(
      [
        ...errors.slice(0, 1).map((error) => formatUsageError(error, helpDoc)),
        `Usage: ${helpDoc.usage}`,
        `Run \`${commandPath.join(" ")} --help\` for details.`,
      ].join("\n"),
    );
  },
});

/** Follows `names` through `commands`. Names after a command without subcommands are its arguments, and are ignored. */
const resolveHelpRequest = (
  commands: ReadonlyArray<Command.Command.Any>,
  [name, ...remainingNames]: ReadonlyArray<string>,
  commandPath: ReadonlyArray<string>,
): CliError.ShowHelp => {
  if (name === undefined || commands.length === 0) return new CliError.ShowHelp({ commandPath, errors: [] });
  const command = commands.find((command) => command.name === name || command.alias === name);
  if (!command) {
    const errors = [new CliError.UnknownSubcommand({ subcommand: name, suggestions: [] })];
    return new CliError.ShowHelp({ commandPath, errors });
  }
  const subcommands = command.subcommands.flatMap((group) => group.commands);
  return resolveHelpRequest(subcommands, remainingNames, [...commandPath, command.name]);
};

/** Makes the command that prints the help of one of `commands`, or its own. */
export const makeHelpCommand = (commands: ReadonlyArray<Command.Command.Any>) => {
  const command = Command.make("help", {
    names: Argument.String("command").pipe(Argument.withDescription("The command to describe."), Argument.variadic()),
  }).pipe(
    Command.withDescription("Show the help of a command."),
    Command.withExamples([{ command: "cc-proxy help bench speed" }]),
  );
  return Command.withHandler(command, ({ names }) =>
    Effect.fail(resolveHelpRequest([...commands, command], names, [COMMAND_NAME])),
  );
};
