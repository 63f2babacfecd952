// Tells sandwatch of each tool call. `sandwatch hook install` writes this file, and `sandwatch hook uninstall` removes it.

import { execFile } from "node:child_process";

const PROGRAM = "@PROGRAM@";
const BLOCK = 2;

/**
 * Runs the hook, and gives its answer: a reason to refuse the call, or a note for the model.
 * @param {string} harness
 * @param {object} payload
 * @returns {Promise<{refusal?: string, note?: string}>}
 */
function announce(harness, payload) {
  return new Promise((resolve) => {
    const hook = execFile(PROGRAM, ["hook", harness], (error, stdout, stderr) => {
      if (error) return resolve(error.code === BLOCK ? { refusal: stderr.trim() } : {});
      const answer = JSON.parse(stdout || "{}").hookSpecificOutput;
      resolve({ refusal: answer?.permissionDecisionReason, note: answer?.additionalContext });
    });
    hook.stdin?.on("error", () => {}).end(JSON.stringify(payload));
  });
}

