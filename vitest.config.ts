import { defineConfig } from "vitest/config";
import { BaseSequencer, type TestSpecification } from "vitest/node";
import { COMPILE_CACHE_DIRECTORY } from "./test/support/processes.ts";

/** The tests that start a process, or that need more than five seconds of CPU time. `npm run test:fast` omits them. */
const SLOW_TESTS = [
  "test/{cli,scripts}/*.test.ts",
  "test/docs.test.ts",
  "test/domain/{gradesFile,regexGrowth,requestRules,scanner,setupProperty}.test.ts",
  "test/http/{allowlistProperty,backendKinds,badNetworks,batches,cooldowns,corporateNetworks,failover}.test.ts",
  "test/http/{certificateRenewal,compressionMemory}.test.ts",
  "test/http/{forwardingLoops,guards,invariants,providerPlans,providers,switching,team,transport,trust}.test.ts",
  "test/layers/userFiles.test.ts",
  "test/module/failoverSimulation.test.ts",
];

const LONGEST_FILE_PATTERN =
  /\/(e2e\/(update|upstreamErrors|localServers|failover|install)|system\/\w+|cli\/(userIsolation|upgrade))\.test\.ts$/;

/** Starts the longest files first, so that no worker is idle at the end. A new checkout has no recorded durations. */
class LongestFirstSequencer extends BaseSequencer {
  override async sort(files: TestSpecification[]) {
    const getRank = ({ moduleId }: TestSpecification) => (LONGEST_FILE_PATTERN.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).toSorted((first, second) => getRank(first) - getRank(second));
  }
}

const defineProject = (name: string, include: string[], testTimeout: number, options: object = {}) => ({
  test: {
    name,
    include,
    testTimeout,
    // Most tests wait on sockets and processes, so more of them run at once than there are cores.
    maxWorkers: 4,
    setupFiles: ["test/support/isolate.ts"],
    // Node loads the TypeScript itself. Vite's module runner would turn each use of an import into a getter call.
    experimental: { viteModuleRunner: false, nodeLoader: false },
    env: {
      NODE_COMPILE_CACHE: COMPILE_CACHE_DIRECTORY,
      TEST_RUNNER_PID: `${process.pid}`,
    },
    ...options,
  },
});

// Loading the source takes longer than most of these files' tests, so a worker loads it once for all of its files.
const SHARED_WORKER_OPTIONS = { isolate: false, restoreMocks: true };

export default defineConfig({
  test: {
    globalSetup: ["test/support/freshPlugin.ts"],
    sequence: { sequencer: LongestFirstSequencer },
    projects: [
      defineProject("fast", ["test/**/*.test.ts"], 60_000, {
        ...SHARED_WORKER_OPTIONS,
        exclude: ["test/{e2e,system,wine}/**", ...SLOW_TESTS],
        setupFiles: ["test/support/isolate.ts", "test/support/forbidProcesses.ts"],
      }),
      defineProject("slow", SLOW_TESTS, 60_000, SHARED_WORKER_OPTIONS),
      defineProject("system", ["test/system/*.test.ts"], 600_000),
      defineProject("wine", ["test/wine/*.test.ts"], 600_000),
      defineProject("e2e", ["test/e2e/*.test.ts"], 180_000),
    ],
  },
});
