import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ROOT } from "../../scripts/lib/root.ts";
import type { Env } from "./sandbox.ts";

/** With MODULE=off, the tests simulate a Claude Code that loads no modules. */
export const IS_MODULE_OFF = process.env.MODULE === "off";

export const COMPILE_CACHE_DIRECTORY = join(ROOT, ".build/compile-cache");
export const FRESH_PLUGIN = join(ROOT, ".build/plugin");
export const getBundlePath = (name: "cc-proxy" | "hook" | "statusline") => join(FRESH_PLUGIN, `dist/${name}.mjs`);

export interface ChildHandle {
  child: ChildProcess;
  output: { stdout: string; stderr: string };
  finished: Promise<{ code: number | null; stdout: string; stderr: string }>;
}

export function spawnProcess(
  command: string,
  args: string[],
  env: Env,
  { input = "", cwd = env.HOME, shell = false } = {},
): ChildHandle {
  const child = spawn(command, args, { env, cwd, shell });
  const output = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"] as const) {
    child[stream].setEncoding("utf8").on("data", (text) => {
      output[stream] += text;
    });
  }
  child.stdin.on("error", () => {}).end(input);
  return { child, output, finished: once(child, "close").then(([code]) => ({ code, ...output })) };
}

/** Runs `command` in /bin/sh, or in cmd.exe on Windows. */
export const runInShell = (command: string, env: Env) => spawnProcess(command, [], env, { shell: true }).finished;

export const runNode = (args: string[], env: Env, input = "") =>
  spawnProcess(process.execPath, args, env, { input }).finished;
export const runCli = (args: string[], env: Env, input = "") =>
  runNode([getBundlePath("cc-proxy"), ...args], env, input);

export async function waitUntil<T>(check: () => T | Promise<T>, timeoutMs = 20_000): Promise<NonNullable<T>> {
  for (const deadline = Date.now() + timeoutMs; Date.now() < deadline; await sleep(10)) {
    const value = await check();
    if (value) return value;
  }
  throw new Error(`Timed out waiting for ${check}`);
}

/** Starts a Node server and waits until it prints "listening". */
export async function startListening(args: string[], env: Env): Promise<ChildHandle> {
  const running = spawnProcess(process.execPath, args, env);
  await waitUntil(() => running.output.stdout.includes("listening") || running.child.exitCode !== null);
  if (running.child.exitCode !== null) throw new Error((await running.finished).stderr);
  return running;
}

/** Runs a command that shows no prompt, with a stdin that reports itself as a terminal. */
export const runCliWithTty = (args: string[], env: Env) =>
  runNode(["--import", "data:text/javascript,process.stdin.isTTY=true", getBundlePath("cc-proxy"), ...args], env);
