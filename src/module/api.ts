// The subset of Claude Code's module API that cc-proxy uses. `$` is the client's API, `e` is the event, and `next`
// calls the next hook or the client's own handler.
//
// The client statically analyzes the bundle, and rejects the entire module unless:
// - each use of `$` has the form `$.noun.verb(...)`, and `$` and `on` are passed only to top-level functions, in
//   calls without a spread argument;
// - event names and environment variable names are literals;
// - at most one hook per event has no matcher. Every hook here therefore has one, which may be `{}`.

export interface HttpInit {
  readonly method?: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body?: string | { readonly base64: string };
  readonly timeoutMs?: number;
  readonly redirect?: "follow" | "manual";
}

export interface HttpResponse {
  readonly status: number;
  readonly headers: Readonly<Record<string, string>>;
  /** Empty if the client itself sent the request. */
  readonly text: string;
}

export interface ProcessResult {
  readonly exitCode: number;
  readonly stdout: string;
  readonly stderr: string;
}

export type ProcessOutput = AsyncIterable<{ readonly stream: "stdout" | "stderr"; readonly text: string }>;

export interface ProcessInit {
  readonly env?: Readonly<Record<string, string>>;
  readonly stdin?: string;
  /** Defaults to 30 seconds. The maximum is 10 minutes. */
  readonly timeoutMs?: number;
}

export interface AgentSpec {
  readonly name: string;
  readonly description: string;
  readonly prompt: string;
  readonly model?: string;
  readonly tools?: ReadonlyArray<string>;
}

type StartTimer = (delayMs: number, callback: () => void) => { cancel(): void };

export interface ClientApi {
  readonly plugin: { readonly root: string };
  readonly ui: {
    log(text: string): void;
    status(text: string | undefined): void;
    /** Rejects in print mode, and if the user presses Esc. */
    ask(question: string, options: { header?: string; options: ReadonlyArray<string> }): Promise<string>;
  };
  readonly http: { fetch(url: string, init?: HttpInit): Promise<HttpResponse> };
  readonly model: { complete(request: { model: string; prompt: string }): Promise<unknown> };
  readonly process: {
    run(argv: ReadonlyArray<string>, init?: ProcessInit): Promise<ProcessResult>;
    /** Has no timeout. The child process is terminated when the user interrupts. */
    spawn(request: { argv: ReadonlyArray<string>; env: ProcessInit["env"]; input: string }): ProcessOutput;
  };
  readonly fs: {
    read(path: string): Promise<string>;
    /** Creates missing parent directories. */
    write(path: string, text: string): Promise<unknown>;
    remove(path: string): Promise<unknown>;
    exists(path: string): Promise<boolean>;
    /** Rejects with a message that ends in the error code, such as `ENOENT`. */
    stat(path: string): Promise<{ readonly mtimeMs: number }>;
  };
  /** The options of `/config`. The value of `model` is the session's model as it was selected, such as an alias. */
  readonly config: { list(): Promise<ReadonlyArray<{ readonly key: string; readonly value: unknown }>> };
  readonly settings: { read(): Promise<Readonly<Record<string, unknown>>> };
  readonly session: {
    id(): Promise<string>;
    cwd(): Promise<string>;
    root(): Promise<string>;
    model(): Promise<string>;
    /** The number of user prompts in the transcript. */
    turns(): Promise<number>;
    /** The user interfaces that display the session. Empty in print mode. */
    surfaces(): Promise<ReadonlyArray<string>>;
  };
  readonly prompt: { submit(prompt: { text: string }): Promise<unknown> };
  readonly turn: { abort(turn: { turnId: string }): Promise<void> };
  readonly clock: {
    now(): Promise<number>;
    sleep(delayMs: number): Promise<void>;
    readonly after: StartTimer;
    readonly every: StartTimer;
  };
  readonly env: {
    get(name: string): Promise<string | undefined>;
    set(name: string, value: string | undefined): Promise<unknown>;
  };
  readonly command: { register(spec: { name: string; description: string; argumentHint?: string }): Promise<unknown> };
  readonly agent: { register(spec: AgentSpec): Promise<unknown> };
}

/** One model request of an agent, including its retries. */
export interface Step {
  readonly turnId: string;
  readonly index: number;
  readonly model: string;
  /** Absent for the main agent. */
  readonly agentId?: string;
}

export type StepChunk =
  | { readonly kind: "text" | "thinking"; readonly index: number; readonly text: string }
  | { readonly kind: "stop"; readonly stopReason: string | null; readonly usage: unknown }
  | { readonly kind: "tool" | "input" | "engine" };

export interface StepResult {
  readonly turnId: string;
  readonly index: number;
  readonly answer: string;
  readonly toolUses: ReadonlyArray<unknown>;
  /** Null if no response was received. */
  readonly stopReason: string | null;
  readonly usage: { readonly model?: string } | null;
}

export type StepStream = AsyncGenerator<StepChunk, StepResult>;

/** Maps each event name to its input type and its hook's return type. */
interface Events {
  "session.start": [{ readonly cwd: string; readonly isInteractive: boolean }, Promise<unknown>];
  "prompt.submit": [
    { readonly text: string; readonly origin?: { readonly kind: string } },
    Promise<{ readonly text?: string; readonly drop?: string }>,
  ];
  "prompt.mention": [{ readonly path: string; readonly agentId?: string }, Promise<{ readonly deny?: string }>];
  "turn.start": [{ readonly text: string; readonly turnId: string; readonly agentId?: string }, Promise<unknown>];
  "turn.step": [Step, StepStream];
  "http.fetch": [
    { readonly url: string; readonly init?: HttpInit },
    Promise<{ readonly value?: HttpResponse; readonly deny?: string }>,
  ];
  /** The input also has the tool's arguments. */
  "tool.call": [
    { readonly tool: string; readonly agentId?: string },
    Promise<{ readonly result?: unknown; readonly deny?: string }>,
  ];
  "tool.judge": [
    { readonly tool: string; readonly tool_use_id: string; readonly agentId?: string },
    Promise<{ readonly decision: "allow" | "ask" | "deny"; readonly reason?: string }>,
  ];
  "agent.spawn": [
    {
      readonly subagentType: string;
      readonly provider: { readonly plugin: string };
      readonly parentModel: string;
      /** The model in the tool call. A model set in the agent's definition file is not included. */
      readonly model?: string;
    },
    Promise<{ readonly model?: string; readonly deny?: string }>,
  ];
  "command.run": [
    { readonly command: string; readonly args: string },
    Promise<{ readonly text?: string; readonly exitCode?: number; readonly isTextDisplayOnly?: true }>,
  ];
}

export type EventInput<Name extends keyof Events> = Events[Name][0];

export interface Next<Name extends keyof Events> {
  (e: EventInput<Name>): Events[Name][1];
  /** `plugin` is `engine` if the client itself caused the event. */
  readonly origin: { readonly plugin: string };
  readonly signal: AbortSignal;
}

export type Hook<Name extends keyof Events, NextExtras = unknown> = (
  $: ClientApi,
  e: EventInput<Name>,
  next: Next<Name> & NextExtras,
) => Events[Name][1];

type Matcher<Value> = { readonly [Key in keyof Value]?: Value[Key] | RegExp | Matcher<Value[Key]> };

export type On = <Name extends keyof Events>(
  event: Name,
  matcher: Matcher<EventInput<Name>>,
  hook: Hook<Name>,
) => {
  /**
   * Handles a hook that throws or times out, which the client otherwise skips. If `next.called` is true, `next` returns
   * its previous result.
   */
  catch(handler: Hook<Name, { readonly called: boolean }>): void;
};
