// Runs `agentwatch hook` around each of OpenCode's tool calls.
// `agentwatch init` rewrites this file, and `agentwatch uninit` removes it.
import { spawn } from "node:child_process";

// prettier-ignore
const AGENTWATCH_COMMAND = "";
const TIMEOUT_MS = 30_000;

/** @typedef {{ reason?: string, context?: string, notice?: string }} Answer */

/**
 * @param {string} cwd
 * @param {object} event
 * @returns {Promise<Answer>}
 */
async function runHook(cwd, event) {
  const hook = spawn("/bin/sh", ["-c", AGENTWATCH_COMMAND], {
    cwd,
    timeout: TIMEOUT_MS,
    killSignal: "SIGKILL",
  });
  let [output, errors] = ["", ""];
  hook.stdout.setEncoding("utf8").on("data", (text) => (output += text));
  hook.stderr.setEncoding("utf8").on("data", (text) => (errors += text));
  // The hook's status says whether it mattered that it did not read this.
  hook.stdin.on("error", () => {});
  hook.stdin.end(JSON.stringify({ client: "opencode", cwd, ...event }));
  const status = await new Promise((resolve, reject) => {
    hook.on("error", reject).on("close", resolve);
    hook.on("exit", (_, signal) => signal && resolve(signal));
  });
  if (status !== 0) throw new Error(`${errors.trim()} (${status})`);
  return JSON.parse(output.trim() || "{}");
}

/** @type {import("@opencode-ai/plugin").Plugin} */
export const Agentwatch = async ({ directory, client }) => {
  /** The calls that were allowed, and have not ended. */
  const open = new Set();
  let started = false;

  /**
   * A failure gives a reason, so a call that was not judged does not run.
   *
   * @param {string} name
   * @param {{ sessionID: string, tool?: string, callID?: string }} call
   * @param {object} [more]
   * @returns {Promise<Answer>}
   */
  async function send(name, { sessionID, tool, callID }, more) {
    const event = {
      hook_event_name: name,
      session_id: sessionID,
      tool_name: tool,
      tool_use_id: callID,
      ...more,
    };
    try {
      const answer = await runHook(directory, event);
      const message = answer.notice;
      if (message) {
        const toast = client.tui.showToast({
          body: { message, variant: "info" },
        });
        toast.catch(() => {});
      }
      return answer;
    } catch (error) {
      const fix = "The user can run `agentwatch init` again.";
      return { reason: `agentwatch: the hook failed. ${error}. ${fix}` };
    }
  }

  return {
    "chat.message": async (message) => {
      if (!started) await send("chat.message", message);
      started = true;
    },
    "tool.execute.before": async (call, { args }) => {
      const more = { tool_input: args };
      const { reason } = await send("tool.execute.before", call, more);
      if (reason) throw new Error(reason);
      open.add(call.callID);
    },
    "shell.env": async ({ callID }, { env }) => {
      if (callID) env.AGENTWATCH_CALL_ID = callID;
    },
    "tool.execute.after": async (call, result) => {
      open.delete(call.callID);
      const { context } = await send("tool.execute.after", call);
      if (context && typeof result?.output === "string") {
        result.output += `\n\n${context}`;
      }
    },
    // A call that fails, or that the user refuses, ends only with this.
    event: async ({ event }) => {
      if (event.type !== "message.part.updated") return;
      const { part } = event.properties;
      if (part.type !== "tool" || part.state.status !== "error") return;
      if (open.delete(part.callID)) await send("tool.execute.error", part);
    },
  };
};
