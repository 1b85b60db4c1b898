import * as Command from "effect/cli/Command";
import { benchGradesCommand } from "./benchGrades.ts";
import { benchSpeedCommand } from "./benchSpeed.ts";

export const benchCommand = Command.make("bench").pipe(
  Command.withDescription("Measure model latency, or refresh the model grades."),
  Command.withExamples([{ command: "cc-proxy bench speed" }, { command: "cc-proxy bench grades" }]),
  Command.withSubcommands([benchSpeedCommand, benchGradesCommand]),
);
