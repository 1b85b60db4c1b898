// Preloaded into the tests and every Node process that they start. Blocks connections to any host but loopback.
const { readFileSync } = require("node:fs");
const { Socket } = require("node:net");

const connect = Socket.prototype.connect;
Socket.prototype.connect = function (...parameters) {
  const [first, second] = parameters.flat();
  const host = (typeof first === "object" ? first.host : typeof second === "string" && second) || "localhost";
  if (/^(localhost|127\.[\d.]+|::1)$/.test(host)) return connect.apply(this, parameters);
  const error = Object.assign(new Error(`Tests may not connect to ${host}`), { code: "ENOTLOOPBACK" });
  this.connecting = true;
  setImmediate(() => this.destroy(error));
  return this;
};

// A run that is killed executes no cleanup hook, so each of its processes polls for the test runner.
const { TEST_RUNNER_PID, NODE_COMPILE_CACHE } = process.env;
const RUNNER_POLL_INTERVAL_MS = 500;

function isRunnerAlive() {
  try {
    if (process.platform !== "linux") return process.kill(Number(TEST_RUNNER_PID), 0);
    // Signal 0 also succeeds for a zombie, which a container's init process may never reap.
    return !/\) Z /.test(readFileSync(`/proc/${TEST_RUNNER_PID}/stat`, "utf8"));
  } catch {
    return false;
  }
}

// A command in Claude Code's sandbox has its own PID namespace, and never sees the runner. No proxy starts there.
if (TEST_RUNNER_PID && (process.argv[2]?.startsWith("serve") || isRunnerAlive()))
  setInterval(() => isRunnerAlive() || process.kill(process.pid, "SIGKILL"), RUNNER_POLL_INTERVAL_MS).unref();

// The background proxy inherits almost no variables, so the tests' variables are added to each detached spawn.
const childProcess = require("node:child_process");

let nodeOptions;
exports.preloadInBackground = (file) => {
  nodeOptions = `--require ${JSON.stringify(file)}`;
};
exports.preloadInBackground(__filename);
const { spawn } = childProcess;
childProcess.spawn = (command, args, options) =>
  spawn(
    command,
    args,
    options?.detached
      ? { ...options, env: { NODE_OPTIONS: nodeOptions, TEST_RUNNER_PID, NODE_COMPILE_CACHE, ...options.env } }
      : options,
  );
