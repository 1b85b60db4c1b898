// A searchable multi-select prompt. Effect's prompts support search or multiple selection, but not both.

import * as Prompt from "effect/cli/Prompt";
import * as Effect from "effect/Effect";
import * as Option from "effect/Option";
import type { UserInput } from "effect/Terminal";
import { escapeControlCharacters, takePrefix } from "../../domain/text.ts";

interface Choice<Value> {
  readonly title: string;
  readonly value: Value;
}

interface State<Value> {
  readonly search: string;
  readonly cursor: number;
  readonly selected: ReadonlyArray<Choice<Value>>;
}

// With the header and the footer, one page fits in a 24-line terminal.
const PAGE_SIZE = 16;
const [ERASE_LINE, LINE_UP] = ["\r\x1b[K", "\x1b[A"];
const HELP_TEXT = "Type to search. Space toggles, Enter confirms.";

const normalizeSearchText = (text: string): string => text.toLowerCase().replace(/[^a-z0-9]/g, "");

/** Returns the values in selection order. */
export const createMultiSelectPrompt = <Value>(
  message: string,
  choices: ReadonlyArray<Choice<Value>>,
  initial?: ReadonlyArray<Value>,
): Prompt.Prompt<Value[]> => {
  // Without `initial`, the selection only adds to the existing configuration.
  const help = initial ? HELP_TEXT : `${HELP_TEXT} Others stay unchanged.`;
  const filterChoices = ({ search }: State<Value>) =>
    choices.filter(({ title }) => normalizeSearchText(title).includes(search));
  const formatSelection = ({ selected }: State<Value>) => selected.map(({ title }) => title).join(", ") || "none";

  const renderFrame = (state: State<Value>): string[] => {
    const matchingChoices = filterChoices(state);
    const startIndex = Math.max(0, state.cursor - PAGE_SIZE + 1);
    const rows = matchingChoices
      .map(
        (choice, index) =>
          `${index === state.cursor ? "❯" : " "} [${state.selected.includes(choice) ? "x" : " "}] ${choice.title}`,
      )
      .slice(startIndex, startIndex + PAGE_SIZE);
    const remainingCount = matchingChoices.length - startIndex - rows.length;
    const footer =
      matchingChoices.length === 0 ? ["  No matches."] : remainingCount > 0 ? [`  and ${remainingCount} more`] : [];
    const lines = [
      `? ${message}`,
      help,
      ...rows,
      ...footer,
      `Selected: ${formatSelection(state)}`,
      `Search: ${state.search}`,
    ];
    // Truncate to the terminal width, because `clear` cannot erase a wrapped line.
    return lines.map((line) => takePrefix(escapeControlCharacters(line), (process.stdout.columns || 80) - 1));
  };

  const reduceState = ({ input, key }: UserInput, state: State<Value>): State<Value> => {
    const { search, cursor, selected } = state;
    const matchingChoices = filterChoices(state);
    const cursorDelta = key.name === "up" ? -1 : key.name === "down" || key.name === "tab" ? 1 : 0;
    if (cursorDelta !== 0)
      return { ...state, cursor: (cursor + cursorDelta + matchingChoices.length) % matchingChoices.length || 0 };
    if (key.name === "backspace") return { selected, search: search.slice(0, -1), cursor: 0 };
    if (key.name === "space" || isEnter(key)) {
      const focusedChoice = matchingChoices[cursor];
      if (focusedChoice === undefined) return { selected, search: "", cursor: 0 };
      const toggled = selected.includes(focusedChoice)
        ? selected.filter((choice) => choice !== focusedChoice)
        : [...selected, focusedChoice];
      return { selected: toggled, search: "", cursor: choices.indexOf(focusedChoice) };
    }
    const inputText = normalizeSearchText(Option.getOrElse(input, () => ""));
    return inputText ? { selected, search: search + inputText, cursor: 0 } : state;
  };

  return Prompt.Custom<State<Value>, Value[]>(
    {
      search: "",
      cursor: 0,
      selected: (initial ?? []).flatMap((value) => choices.find((choice) => choice.value === value) ?? []),
    },
    {
      render: (state, action) =>
        Effect.succeed(
          action._tag === "Submit" ? `✔ ${message} ${formatSelection(state)}\n` : renderFrame(state).join("\n"),
        ),
      // With a search query, Enter toggles the match, which submitting would discard.
      process: (input, state) =>
        Effect.succeed(
          isEnter(input.key) && state.search === ""
            ? { _tag: "Submit", value: state.selected.map(({ value }) => value) }
            : { _tag: "NextFrame", state: reduceState(input, state) },
        ),
      // Erase line by line, because tmux copies a fully erased screen into its scrollback.
      clear: (state) =>
        Effect.succeed(
          renderFrame(state)
            .map(() => ERASE_LINE)
            .join(LINE_UP),
        ),
    },
  );
};

const isEnter = ({ name }: UserInput["key"]): boolean => name === "return" || name === "enter";
