const GATEWAY = "http://127.83.87.1/api/";
// pi reads none of these variables. Each has the provider that it is for, and what pi expects at the URL's end.
const BASE_URLS = [
  ["ANTHROPIC_BASE_URL", "anthropic", ""],
  ["OPENAI_BASE_URL", "openai", ""],
  ["GOOGLE_GEMINI_BASE_URL", "google", "/v1beta"],
];

/**
 * @typedef {{toolCallId: string, toolName: string, input: object, content: object[], isError?: boolean}} ToolEvent
 * @typedef {{cwd: string, sessionManager: {getSessionId(): string}}} Context
 */

/** @type {(event: ToolEvent, context: Context) => object} */
const describe = (event, context) => ({
  session_id: context.sessionManager.getSessionId(),
  cwd: context.cwd,
  tool_use_id: event.toolCallId,
  tool_name: event.toolName,
  tool_input: event.input,
});

/**
 * @param {{
 *   registerProvider(name: string, settings: {baseUrl: string}): void,
 *   on(name: string, handler: (event: ToolEvent, context: Context) => Promise<object | undefined>): void,
 * }} pi
 */
export default function (pi) {
  for (const [variable, provider, end] of BASE_URLS) {
    const url = process.env[variable];
    if (url?.startsWith(GATEWAY)) pi.registerProvider(provider, { baseUrl: url + end });
  }
  pi.on("tool_call", async (event, context) => {
    const { refusal } = await announce("pi", { hook_event_name: "PreToolUse", ...describe(event, context) });
    return refusal ? { block: true, reason: refusal } : undefined;
  });
  pi.on("tool_result", async (event, context) => {
    const ending = { hook_event_name: "PostToolUse", tool_response: event.content, is_error: event.isError };
    const { note } = await announce("pi", { ...ending, ...describe(event, context) });
    return note ? { content: [...event.content, { type: "text", text: note }] } : undefined;
  });
}
