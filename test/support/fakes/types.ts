import type { IncomingHttpHeaders, Server, ServerResponse } from "node:http";
import type { PromptCache } from "./promptCache.ts";

export type FakeProviderId = string;
/** A plan whose paths or models differ from those of its provider's default plan. */
export type FakePlanId = "kimi-code" | "qwen-coding" | "qwen-metered";
/** The providers that most tests use. `SELECTOR_FAKE_SPECS` has the others. */
export const CORE_PROVIDER_IDS: FakeProviderId[] = [
  "claude",
  "glm",
  "deepseek",
  "qwen",
  "openrouter",
  "kimi",
  "minimax",
  "lmstudio",
];

export interface RecordedRequest {
  method: string;
  url: string;
  headers: IncomingHttpHeaders;
  body: Buffer;
  /** Undefined if the body is not JSON. */
  json: any;
  /** Undefined until the response has begun. */
  readonly status: number | undefined;
  /** Set if the fake rejected the request. */
  errorMessage: string | undefined;
  /** Resolves when the response finishes or its connection closes. */
  closed: Promise<void>;
}

export interface ToolCall {
  name: string;
  input: object;
}

export interface Behaviour {
  /** Additional model ids that the fake lists and serves. */
  newModels?: string[];
  contextLimitBytes?: number;
  quotaExhausted?: boolean;
  rateLimited?: boolean;
  textOnly?: boolean;
  inputTokens?: number;
  /** A function chooses the call for each step. A fixed call is made once per prompt. */
  toolCall?: ToolCall | ((body: any) => ToolCall | undefined);
  /** A fixed id for every tool call, to simulate a model that repeats ids. */
  toolId?: string;
  /** A check from `reports.ts`. It runs before the provider's own checks. */
  report?: RequestValidator;
  serverTool?: boolean;
  emptyText?: boolean;
  /** Returns the text of a response that has no tool call. */
  buildAnswer?: (body: MessagesBody) => string;
  /** If set, responses report `cache_read_input_tokens`. */
  promptCache?: PromptCache;
}

export interface Fake {
  providerId: FakeProviderId;
  origin: string;
  baseUrl: string;
  key: string;
  model: string;
  server: Server;
  requests: RecordedRequest[];
  /** Runs before the fake handles a request. Returns true if it has written the response. */
  // biome-ignore lint/suspicious/noConfusingVoidType: an `intercept` callback that writes no response returns `void`
  intercept: undefined | ((request: RecordedRequest, response: ServerResponse) => boolean | void);
  behaviour: Behaviour;
  close(): Promise<void>;
}

export interface Block {
  type: string;
  [field: string]: any;
}

export interface MessagesBody {
  model: string;
  messages: { role: string; content: string | Block[] }[];
  [field: string]: any;
}

export interface FakeError {
  message: string;
  /** Defaults to 400. */
  status?: number;
  /** The provider's error code or type, if it has one. */
  code?: string;
  /** The invalid field. MiMo puts the reason here instead. */
  param?: string;
}

/** A string is a 400 with that message. `undefined` accepts the request. */
export type ValidationResult = FakeError | string | undefined;
export type RequestValidator = (
  body: MessagesBody,
  headers: IncomingHttpHeaders,
  behaviour: Behaviour,
) => ValidationResult;

/** Where a key may be sent. "raw" is an `authorization` header with no scheme. */
export type AuthScheme = "bearer" | "x-api-key" | "raw";

export interface Endpoint {
  /** Empty for a public endpoint. */
  auth: AuthScheme[];
  handle(request: RecordedRequest, response: ServerResponse, behaviour: Behaviour): ValidationResult;
  /** The body for an invalid key, at endpoints that return it with status 200. */
  invalidKeyResponse?: object;
}

/** Describes how one provider's fake differs from the others. */
export interface FakeSpec {
  providerId: FakeProviderId;
  basePath: string;
  model: string;
  /** The schemes that /v1/messages accepts. Empty if no key is needed. */
  auth: AuthScheme[];
  acceptsAnyKey?: boolean;
  isCountTokensUnsupported?: boolean;
  /** The first check that fails determines the response. */
  checks: RequestValidator[];
  /** Keyed by "METHOD /path". */
  endpoints?: Record<string, Endpoint>;

  buildErrorBody(error: FakeError & { status: number }): object;
  buildAuthError?(headers: IncomingHttpHeaders): FakeError;
  quotaExhausted?: FakeError;
  rateLimited?: FakeError;
  /** If absent, the fake reports an overflow as a successful empty turn. */
  buildOverflowError?(tokens: number, limit: number): ValidationResult;

  aliases?: Map<string, string>;
  generateMessageId?(): string;
  generateSignature(messageId: string, streamed: boolean): string;
  generateToolId(name: string, previousCallCount: number): string;
  redactedThinking?: string;
  buildServerToolBlocks?(): Block[];
}
