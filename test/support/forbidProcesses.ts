// Runs before every file of the `fast` project, and fails each test that starts a process.
import childProcess from "node:child_process";
import { syncBuiltinESMExports } from "node:module";
import { afterAll, afterEach } from "vitest";

const errors: Error[] = [];
for (const name of ["spawn", "spawnSync", "exec", "execSync", "execFile", "execFileSync", "fork"])
  childProcess[name] = (command: string) => {
    errors.push(new Error(`A fast test called ${name}("${command}"). Add its file to SLOW_TESTS in vitest.config.ts.`));
    throw errors.at(-1);
  };
syncBuiltinESMExports();

// The code under test may have caught the error.
for (const registerHook of [afterEach, afterAll])
  registerHook(() => {
    const [error] = errors.splice(0);
    if (error) throw error;
  });
