// The read-only gate: the daemon is asked before any file is read, in whatever way.

import { AsyncLocalStorage } from "node:async_hooks";
import type { ContextEvent, ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { type Daemon, messageOf } from "../../pi_rpc/channel.ts";
import { gitTool } from "../../pi_rpc/git.ts";
import { unlessAborted } from "./approval.ts";
import { interceptTools, isIntercepted } from "./internals.ts";
import { gateMentions, skillFolders } from "./mentions.ts";
import { GIT_DEVICE, isPlanApproved, isPlanning, planNote } from "./plan.ts";
import { hasEarlierStart } from "./request-start.ts";
import { runtime } from "./runtime.ts";

/** The tools whose calls the user may be asked about. */
const READING_TOOLS = ["read", "grep", "glob"];

/** Returns what sets an agent's hooks. */
export function gateTools(main: ExtensionAPI, daemon: Daemon): (pi: ExtensionAPI) => void {
  const setMentionHooks = gateMentions(main, daemon);
  if (daemon.setup.plans) interceptPlanCalls(main, daemon);
  return (pi) => {
    setMentionHooks(pi);
    pi.registerTool(gitTool(daemon));
    pi.on("session_start", async () => {
      const active = pi.getActiveTools();
      if (!active.includes("git")) await pi.setActiveTools([...active, "git"]);
    });
    pi.on("tool_call", async ({ toolName, input }, { sessionManager }) => {
      const skills = skillFolders(main);
      const isSubagents = sessionManager !== runtime.history;
      const canWait = READING_TOOLS.includes(toolName) && isIntercepted(sessionManager, toolName);
      try {
        await daemon.call("toolCall", { tool: toolName, input, skills, isSubagents, canWait });
        return undefined;
      } catch (error) {
        return { block: true, reason: messageOf(error) };
      }
    });
    pi.on("before_agent_start", ({ systemPrompt }, { sessionManager }) => {
      if (!isPlanning()) return { systemPrompt: [...systemPrompt, daemon.setup.gate.note] };
      if (sessionManager !== runtime.history) return undefined;
      return { message: { customType: "omp-acp", content: planNote(daemon), display: false } };
    });
    pi.on("context", async ({ messages }, context) => {
      if (isPlanApproved()) context.abort();
      // The next runtime would send these messages as the history has them.
      if (!hasEarlierStart()) await explainMissingTools(messages, daemon);
      return { messages };
    });
  };
}

/** A hook has a time limit, so a read waits for the user's answer here, as it is about to run. */
function interceptPlanCalls(main: ExtensionAPI, daemon: Daemon): void {
  const reading = fetchOnlyNamedHosts();
  interceptTools(async (tool, run, callId, input, signal, onUpdate, context) => {
    const { path, content } = (input ?? {}) as { path?: unknown; content?: string };
    if (tool.name === "write" && path === GIT_DEVICE) return gitTool(daemon).execute(callId, JSON.parse(content ?? ""));
    const execute = () => run(callId, input, signal, onUpdate, context);
    if (!READING_TOOLS.includes(tool.name)) return execute();
    const isSubagents = context?.sessionManager !== runtime.history;
    const call = { tool: tool.name, input, skills: skillFolders(main), isSubagents, canWait: true };
    const asked = daemon.call<boolean>("askToRead", { callId, call });
    try {
      await unlessAborted(asked, signal);
      return await reading.run(JSON.stringify(input).toLowerCase(), execute);
    } finally {
      asked.then((wasAllowed) => wasAllowed && daemon.call("readEnded", { callId })).catch(() => {});
    }
  });
}

/** If a page has little text, OMP hands its address to a service. The store has the arguments that the user allowed. */
function fetchOnlyNamedHosts(): AsyncLocalStorage<string> {
  const reading = new AsyncLocalStorage<string>();
  const send = globalThis.fetch;
  const fetch = (target: string | URL | Request, options?: RequestInit) => {
    const allowed = reading.getStore();
    if (!allowed?.includes("://")) return send(target, options);
    const { hostname } = new URL(target instanceof Request ? target.url : target);
    if (allowed.includes(hostname)) return send(target, options);
    return Promise.reject(new Error(`Refused: the user has not allowed ${hostname}.`));
  };
  globalThis.fetch = Object.assign(fetch, send);
  return reading;
}

/** A tool that is not on offer never reaches `tool_call`: OMP only says that it was not found. */
async function explainMissingTools(messages: ContextEvent["messages"], daemon: Daemon): Promise<void> {
  for (const message of messages) {
    const result = message.role === "toolResult" ? message.content[0] : undefined;
    if (result?.type !== "text") continue;
    const missing = /^Tool (\S+) not found/.exec(result.text);
    if (missing) result.text = await daemon.call<string>("whyNot", { tool: missing[1] });
  }
}
