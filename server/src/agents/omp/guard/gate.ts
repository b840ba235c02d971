// The read-only gate: the daemon is asked before any file is read, in whatever way.

import type { ContextEvent, ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { type Daemon, messageOf } from "../../pi_rpc/channel.ts";
import { gitTool } from "../../pi_rpc/git.ts";
import { gateMentions, skillFolders } from "./mentions.ts";
import { isPlanApproved, isPlanning, PLAN_NOTE } from "./plan.ts";

/** Returns what sets an agent's hooks. */
export function gateTools(main: ExtensionAPI, daemon: Daemon): (pi: ExtensionAPI) => void {
  const setMentionHooks = gateMentions(main, daemon);
  return (pi) => {
    setMentionHooks(pi);
    pi.registerTool(gitTool(daemon));
    pi.on("session_start", async () => {
      const active = pi.getActiveTools();
      if (!active.includes("git")) await pi.setActiveTools([...active, "git"]);
    });
    pi.on("tool_call", async ({ toolName, input }) => {
      const skills = skillFolders(main);
      try {
        await daemon.call("toolCall", { tool: toolName, input, skills });
        return undefined;
      } catch (error) {
        return { block: true, reason: messageOf(error) };
      }
    });
    pi.on("before_agent_start", ({ systemPrompt }) => ({
      systemPrompt: [...systemPrompt, isPlanning() ? PLAN_NOTE : daemon.setup.gate.note],
    }));
    pi.on("context", async ({ messages }, context) => {
      if (isPlanApproved()) context.abort();
      await explainMissingTools(messages, daemon);
      return { messages };
    });
  };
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
