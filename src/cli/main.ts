import "./requireNode.ts";
import * as NodePath from "@effect/platform-node/NodePath";
import * as NodeRuntime from "@effect/platform-node/NodeRuntime";
import * as NodeStdio from "@effect/platform-node/NodeStdio";
import * as NodeTerminal from "@effect/platform-node/NodeTerminal";
import * as Cause from "effect/Cause";
import * as CliConfig from "effect/cli/CliConfig";
import * as CliError from "effect/cli/CliError";
import * as Command from "effect/cli/Command";
import * as GlobalFlag from "effect/cli/GlobalFlag";
import * as Effect from "effect/Effect";
import * as FileSystem from "effect/FileSystem";
import { constVoid } from "effect/Function";
import * as Layer from "effect/Layer";
import { ChildProcessSpawner } from "effect/process/ChildProcessSpawner";
import { normalizeRunArguments } from "../domain/setup/runArguments.ts";
import { DESCRIPTION, VERSION } from "../domain/version.ts";
import { makeEnvironmentLayer } from "../layers/app.ts";
import { DaemonLive } from "../layers/Daemon.ts";
import { ProfileLive } from "../layers/profile/index.ts";
import { UserFilesLive } from "../layers/UserFiles.ts";
import { printError } from "./color.ts";
import { backendCommand } from "./commands/backend.ts";
import { benchCommand } from "./commands/bench.ts";
import { doctorCommand } from "./commands/doctor.ts";
import { ensureCommand } from "./commands/ensure.ts";
import { restartCommand, startCommand, stopCommand, urlCommand } from "./commands/lifecycle.ts";
import { logsCommand } from "./commands/logs.ts";
import { modelsCommand } from "./commands/models.ts";
import { onlyCommand } from "./commands/only.ts";
import { probeCommand } from "./commands/probe.ts";
import { refreshPickerCommand, refreshQuotasCommand } from "./commands/refresh.ts";
import { normalizeRolesArguments, rolesCommand } from "./commands/roles.ts";
import { routeCommand } from "./commands/route.ts";
import { runCommand } from "./commands/run.ts";
import { serve, serveInBackground } from "./commands/serve.ts";
import { setupCommand } from "./commands/setup.ts";
import { slashCommand } from "./commands/slash.ts";
import { statusCommand } from "./commands/status.ts";
import { uninstallCommand } from "./commands/uninstall.ts";
import { usageCommand } from "./commands/usage.ts";
import { makeHelpCommand, UsageErrorPresenterLive } from "./help.ts";

// Ignore write errors such as EPIPE, which occurs when the reader exits early, as in `cc-proxy models | head`.
for (const stream of [process.stdout, process.stderr]) stream.on("error", constVoid);

// `effect/cli` requires `FileSystem` and `ChildProcessSpawner` only for flag types that cc-proxy does not use. They are
// stubbed because the real layers slow down startup.
const PLATFORM_LAYERS = [
  NodeStdio.layer,
  NodeTerminal.layer,
  NodePath.layer,
  FileSystem.layerNoop({}),
  Layer.mock(ChildProcessSpawner, {}),
] as const;

const ServicesLive = ProfileLive.pipe(
  Layer.provideMerge(DaemonLive),
  Layer.provideMerge([UserFilesLive, makeEnvironmentLayer(process.env)]),
);

const reportError = (message: string) => {
  process.exitCode = 1;
  return printError(message);
};

if (process.argv[2] === "run") process.argv.push(...normalizeRunArguments(process.argv.splice(3)));
if (process.argv[2] === "roles") process.argv.push(...normalizeRolesArguments(process.argv.splice(3)));

const COMMANDS = [
  setupCommand,
  backendCommand,
  runCommand,
  statusCommand,
  usageCommand,
  doctorCommand,
  probeCommand,
  modelsCommand,
  rolesCommand,
  routeCommand,
  onlyCommand,
  logsCommand,
  startCommand,
  stopCommand,
  restartCommand,
  urlCommand,
  serve,
  benchCommand,
  uninstallCommand,
  ensureCommand,
  serveInBackground,
  refreshQuotasCommand,
  refreshPickerCommand,
  slashCommand,
] as const;

Command.make("cc-proxy").pipe(
  Command.withDescription(`${DESCRIPTION}.`),
  Command.withSubcommands([...COMMANDS, makeHelpCommand(COMMANDS)]),
  Command.withExamples([
    { command: "cc-proxy setup", description: "Connect Claude Code to your providers" },
    { command: "cc-proxy doctor", description: "Check that everything works" },
    { command: "cc-proxy help roles", description: "Show a command's flags and examples" },
  ]),
  Command.run({ version: VERSION }),
  Effect.catch((error) => (CliError.isCliError(error) ? Effect.fail(error) : reportError(error.message))),
  Effect.catchDefect((defect) => reportError(`Internal error. Please report it.\n${Cause.pretty(Cause.die(defect))}`)),
  Effect.provide([
    ...PLATFORM_LAYERS,
    ServicesLive,
    UsageErrorPresenterLive,
    CliConfig.layer({ builtIns: [GlobalFlag.Help, GlobalFlag.Version, GlobalFlag.Completions] }),
  ]),
  NodeRuntime.runMain,
);
