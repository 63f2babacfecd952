/**
 * @typedef {{sessionID: string, callID?: string, tool: string, args?: object}} Call
 * @typedef {(call: Call, output: {args: object, output?: string, env: Record<string, string>}) => Promise<void>} Handler
 * @type {(context: {directory: string}) => Promise<Record<string, Handler>>}
 */
export const Sandwatch = async ({ directory }) => {
  /** @type {(call: Call, input?: object) => object} */
  const describe = (call, input) => ({
    session_id: call.sessionID,
    cwd: directory,
    tool_use_id: call.callID,
    tool_name: call.tool,
    tool_input: input,
  });
  return {
    "tool.execute.before": async (call, { args }) => {
      const { refusal } = await announce("opencode", { hook_event_name: "PreToolUse", ...describe(call, args) });
      if (refusal) throw new Error(refusal);
    },
    "tool.execute.after": async (call, result) => {
      const ending = { hook_event_name: "PostToolUse", tool_response: result?.output };
      const { note } = await announce("opencode", { ...ending, ...describe(call, call.args) });
      if (note && typeof result?.output === "string") result.output += `\n\n${note}`;
    },
    // So that equal commands can be told apart.
    "shell.env": async ({ callID }, { env }) => {
      if (callID) env.SANDWATCH_CALL_ID = callID;
    },
  };
};
