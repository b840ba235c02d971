// What a read-only runtime has besides the daemon's check of each call.

import type { ContextEvent, ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import type { Daemon } from "../../pi_rpc/channel.ts";
import { gitTool } from "../../pi_rpc/git.ts";
import { skillFolders } from "./calls.ts";
import { isPlanApproved, planNote } from "./plan.ts";
import { hasEarlierStart } from "./request-start.ts";
import { isSubagent } from "./runtime.ts";

/** Each agent has hooks of its own. */
export function setGateHooks(pi: ExtensionAPI, daemon: Daemon): void {
  gateMentions(pi, daemon);
  pi.registerTool(gitTool(daemon));
  pi.on("session_start", async () => {
    const active = pi.getActiveTools();
    if (!active.includes("git")) await pi.setActiveTools([...active, "git"]);
  });
  pi.on("before_agent_start", ({ systemPrompt }, context) => {
    if (!daemon.setup.plans) return { systemPrompt: [...systemPrompt, daemon.setup.gate.note] };
    if (isSubagent(context)) return undefined;
    return { message: { customType: "omp-acp", content: planNote(daemon), display: false } };
  });
  pi.on("context", async ({ messages }, context) => {
    if (isPlanApproved()) context.abort();
    // The next runtime would send these messages as the history has them.
    if (!hasEarlierStart()) await explainMissingTools(messages, daemon);
    return { messages };
  });
}

/** OMP reads each file that a prompt mentions as `@path`, with no tool call. The daemon has checked the user's own text. */
function gateMentions(pi: ExtensionAPI, daemon: Daemon): void {
  const withoutMentions = <T>(texts: T, context: ExtensionContext) =>
    daemon.call<T | null>("withoutMentions", { texts, skills: skillFolders(context) });

  pi.on("tool_call", async ({ toolName, input }, context) => {
    const revised = toolName === "task" ? await withoutMentions(input, context) : null;
    return revised ? { input: revised } : undefined;
  });
  // This sees every prompt as OMP has put it together, such as a skill's, before anything of it is stored or sent.
  pi.on("before_agent_start", async ({ prompt }, context) => {
    if (!prompt.includes("@")) return;
    const revised = await withoutMentions(prompt, context).catch(() => "unchecked");
    if (revised !== null) context.abort();
  });
}

/** A tool that is not on offer never reaches a hook: OMP only says that it was not found. */
async function explainMissingTools(messages: ContextEvent["messages"], daemon: Daemon): Promise<void> {
  for (const message of messages) {
    const result = message.role === "toolResult" ? message.content[0] : undefined;
    if (result?.type !== "text") continue;
    const missing = /^Tool (\S+) not found/.exec(result.text);
    if (missing) result.text = await daemon.call<string>("explainRefusal", { tool: missing[1] });
  }
}
