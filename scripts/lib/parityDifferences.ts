export interface ParityDifference {
  /**
   * Matches `<backend> <login|no-login> <sign><property>`. The sign is `+` for a property that only the proxied request
   * has, and `-` for one that only the direct request has.
   */
  readonly pattern: RegExp;
  readonly description: string;
  readonly reason: string;
}

/** Every permitted difference from a direct connection. The parity test enforces this list, and the manual prints it. */
export const PARITY_DIFFERENCES: ReadonlyArray<ParityDifference> = [
  {
    pattern: /^(?!claude )\S+ \S+ [+-]header\.accept-encoding: /,
    description: "`accept-encoding` is `identity`, except for Claude.",
    reason: "The proxy parses the response.",
  },
  {
    pattern: /^(?!claude )\S+ \S+ [+-]body\.metadata\.user_id: /,
    description: "`metadata.user_id` is hashed, except for Claude.",
    reason: "It contains your device and account ids.",
  },
  {
    pattern: /^(?!claude )\S+ \S+ -system\.text: x-anthropic-billing-header:/,
    description: "The billing block is removed from `system`, except for Claude.",
    reason: "It differs for each session, which causes cache misses.",
  },
  {
    pattern: /^(fireworks|huggingface|openrouter) \S+ \+header\.x-(session-affinity|hf-session-id|session-id): /,
    description: "Fireworks, Hugging Face and OpenRouter get a cache affinity header.",
    reason: "It routes a session to the replica that has its cache.",
  },
  {
    pattern: /^(?!claude )\S+ \S+ \+header\.x-proxy-via: /,
    description: "A backend at a URL of your own gets `x-proxy-via`, with a random id.",
    reason: "It may be another cc-proxy, and the header detects a forwarding loop.",
  },
  {
    pattern: /^\S+ \S+ [+-]message\.text: You are powered by the model /,
    description: "The prompt names the model as you selected it, with its selector.",
    reason: "Claude Code writes the id before the proxy routes it.",
  },
  {
    pattern:
      /^openrouter \S+ -(beta: (context-management|mid-conversation-tool-changes|advanced-tool-use)-|body\.context_management\.)/,
    description: "OpenRouter gets no `context_management`, and no beta values for it or for tool search.",
    reason: "It rejects them for other models than Claude's.",
  },
  {
    pattern: /^(?!claude )\S+ \S+ -tool\.\w+\.defer_loading: /,
    description: "Some backends get no `defer_loading` on tools.",
    reason: "They do not support tool references, so the proxy replaces those.",
  },
  {
    pattern: /^(?!claude )\S+ \S+ -tool\.\w+\.input_schema\.\S+\.pattern: /,
    description: "Some backends get tool schemas without `pattern`.",
    reason: "They reject some regular expressions.",
  },
  {
    pattern: /^(?!claude |gateway )\S+ \S+ -message\.role: system$/,
    description: "Local servers and some providers get `system` messages merged into `user` messages.",
    reason: "They reject that role, or are not known to accept it.",
  },
  {
    pattern: /^(deepseek|kimi|mimo) \S+ \+message\.type: thinking$/,
    description: "DeepSeek, Kimi and MiMo get an empty thinking block before a tool call that has none.",
    reason: "They reject the call without it.",
  },
  {
    pattern: /^qwen login ([+-]cache_control: \{"type":"ephemeral"(,"ttl":"1h")?\}$|\+beta: extended-cache-ttl-)/,
    description: "With a login, Qwen4 gets one-hour cache markers, and the beta value for them.",
    reason: "It honours them, which costs less in interactive sessions.",
  },
  {
    pattern: /^\S+ no-login \+system\.text: This iteration of Claude is Claude Fable/,
    description: "Without a login, the model behind the `fable` alias gets a paragraph about Claude Fable.",
    reason: "Setup assigns a model to each alias, and Claude Code adds the paragraph for that one.",
  },
  {
    pattern: /^(?!claude )\S+ login [+-]tool\.ScheduleWakeup\.description: /,
    description: "With a login, the description of `ScheduleWakeup` assumes a one-hour cache.",
    reason: "Claude Code selects that text by the login.",
  },
  {
    pattern: /^(?!claude )\S+ login \+message\.text: (RemoteTrigger$|- schedule: )/,
    description: "With a login, the prompt lists the `RemoteTrigger` tool and the `schedule` skill.",
    reason: "They are features of your Claude account.",
  },
  {
    pattern: /^(?!claude )\S+ login -system\.text: # Memory$/,
    description: "With a login, a project that was previously used without it has no auto-memory instructions.",
    reason: "Claude Code disables auto-memory there until you run `/provider-memory`.",
  },
];
