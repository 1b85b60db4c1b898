// A fake of Claude Code's module API and of the proxy's endpoints. Files are real, in a scratch home directory.

import { existsSync } from "node:fs";
import { readFile, rm, stat } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { vi } from "vitest";
import { computeChallengeResponse, deriveAccessKey } from "../../src/domain/secret.ts";
import { resolvePaths } from "../../src/host/paths.ts";
import { createTempHome, putFile } from "../support/harness.ts";
import { FRESH_PLUGIN } from "../support/processes.ts";

const MODULE_BUNDLE_URL = pathToFileURL(join(FRESH_PLUGIN, "dist/module.js"));
let instanceCount = 0;

const SECRET = "ab".repeat(32);
export const PORT = 4000;
export const BASE_URL = `http://127.0.0.1:${PORT}/_key/${deriveAccessKey(SECRET, PORT)}`;
export const SESSION_ID = "session-1";
export const MODEL = "claude-opus-5-6";

const matchesEvent = (matcher, value): boolean => {
  if (matcher instanceof RegExp) return matcher.test(value);
  if (typeof matcher !== "object") return matcher === value;
  return Object.entries(matcher).every(([key, child]) => matchesEvent(child, value?.[key]));
};

/** Loads a new instance of the module. A test configures the fake by assigning to the fields of the result. */
export async function createFakeClient() {
  const home = createTempHome();
  const paths = resolvePaths({ HOME: home, USERPROFILE: home });
  const projectDirectory = join(home, "project");
  putFile(paths.secretFile, SECRET);
  putFile(join(projectDirectory, "README"), "");

  const proxy = {
    createProof: (challenge: string): string | undefined => computeChallengeResponse(SECRET, PORT, challenge),
    status: { providers: [], startedAt: "2027-01-01T00:00:00Z" } as Record<string, unknown>,
    /** Returns the JSON body for each path other than `/_status`. */
    handleRequest: (_url: URL): unknown => undefined,
  };
  const env: Record<string, string | undefined> = { HOME: home, USERPROFILE: home, ANTHROPIC_BASE_URL: BASE_URL };
  const settings: Record<string, unknown> = {};
  const $ = {
    plugin: { root: "/plugin" },
    ui: { log: vi.fn(), status: vi.fn(), ask: vi.fn() },
    http: {
      fetch: vi.fn(async (target: string, _init?) => {
        const url = new URL(target);
        const body =
          url.pathname === "/_status"
            ? { ...proxy.status, proof: proxy.createProof(url.searchParams.get("challenge")) }
            : await proxy.handleRequest(url);
        return { status: body ? 200 : 404, headers: {}, text: JSON.stringify(body ?? {}) };
      }),
    },
    model: { complete: vi.fn(async () => ({})) },
    process: { run: vi.fn(async (_argv, _init) => ({ exitCode: 0, stdout: "", stderr: "" })), spawn: vi.fn() },
    fs: {
      read: (path: string) => readFile(path, "utf8"),
      write: async (path: string, text: string) => putFile(path, text),
      remove: (path: string) => rm(path),
      exists: async (path: string) => existsSync(path),
      stat: (path: string) => stat(path).catch((error) => Promise.reject(new Error(`${path}: ${error.code}`))),
    },
    settings: { read: async () => settings },
    session: {
      id: async () => SESSION_ID,
      cwd: async () => projectDirectory,
      root: async () => projectDirectory,
      model: async () => MODEL,
      turns: async () => 0,
      surfaces: vi.fn(async () => ["terminal"]),
    },
    turn: { abort: vi.fn(async () => {}) },
    // Timers never fire. A test calls the recorded callback.
    clock: { after: () => ({ cancel() {} }), every: vi.fn((_ms, _callback) => ({ cancel() {} })) },
    env: { get: async (name) => env[name], set: async (name, value) => Object.assign(env, { [name]: value }) },
    agent: { register: vi.fn() },
  };

  const registrations = [];
  const { register } = await import(`${MODULE_BUNDLE_URL}?instance=${++instanceCount}`);
  register((eventName, matcher, hook) => {
    const registration = { eventName, matcher, hook };
    registrations.push(registration);
    return { catch: (errorHandler) => Object.assign(registration, { errorHandler }) };
  });

  const abortController = new AbortController();

  /** Runs the hooks on `eventName` in order of registration, and then `engine`, the client's own handler. */
  const emitEvent = (eventName: string, event, engine, plugin = "engine", startIndex = 0) => {
    const index = registrations.findIndex(
      (entry, entryIndex) =>
        entryIndex >= startIndex && entry.eventName === eventName && matchesEvent(entry.matcher, event),
    );
    if (index < 0) return engine(event);
    const { hook, errorHandler } = registrations[index];
    const next = Object.assign(
      (nextEvent) => {
        next.called = true;
        return emitEvent(eventName, nextEvent, engine, plugin, index + 1);
      },
      { origin: { plugin }, signal: abortController.signal, called: false },
    );
    const result = hook($, event, next);
    if (!errorHandler) return result;
    if (eventName !== "turn.step") return result.catch(() => errorHandler($, event, next));
    return (async function* () {
      try {
        return yield* result;
      } catch {
        return yield* errorHandler($, event, next);
      }
    })();
  };

  /** Runs one step. A request for which `isRejected` returns true ends as the client's errors do. */
  const runStep = async (isRejected = (_model: string): boolean | Promise<boolean> => false, overrides = {}) => {
    const sentModels: string[] = [];
    async function* sendStep({ model }) {
      sentModels.push(model);
      const hasFailed = await isRejected(model);
      yield hasFailed ? { kind: "engine" } : { kind: "text", index: 0, text: `response from ${model}` };
      return { stopReason: hasFailed ? null : "end_turn" };
    }
    const step = { turnId: "turn-1", index: 0, model: MODEL, ...overrides };
    const chunks: any[] = await Array.fromAsync(emitEvent("turn.step", step, sendStep));
    return { sentModels, chunks };
  };

  /** Sends one request to `/v1/messages`. `getStatus` returns the response status for a model. */
  const sendRequest = async (body: object, getStatus = (_model: string) => 200, plugin = "engine") => {
    const sentBodies = [];
    const request = { url: `${BASE_URL}/v1/messages?beta=true`, init: { body: JSON.stringify(body) } };
    const send = async ({ init }) => {
      sentBodies.push(JSON.parse(init.body));
      return { value: { status: getStatus(sentBodies.at(-1).model) } };
    };
    return { result: await emitEvent("http.fetch", request, send, plugin), sentBodies };
  };

  /** Submits a prompt, and returns the value of `CC_PROXY_MODULE` that the command hook would read. */
  const submitPrompt = async (result: { drop?: string } = {}) => {
    let marker: string | undefined;
    await emitEvent("prompt.submit", { text: "hello" }, async () => {
      marker = env.CC_PROXY_MODULE;
      return result;
    });
    return marker;
  };

  const getNotices = (): string[] => $.ui.log.mock.calls.map(([text]) => text);

  const fields = { $, env, settings, proxy, paths, projectDirectory, abortController };
  return { ...fields, emitEvent, runStep, sendRequest, submitPrompt, getNotices };
}

export type FakeClient = Awaited<ReturnType<typeof createFakeClient>>;
