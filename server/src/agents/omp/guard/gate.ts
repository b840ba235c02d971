// The read-only gate: the daemon is asked before any file is read, in whatever way.

import { dirname } from "node:path";
import type { ContextEvent, ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { type Daemon, messageOf } from "../../pi_rpc/channel.ts";
import { gitTool } from "../../pi_rpc/git.ts";
import { discoveredSkills } from "./discovery.ts";
import { isPlanApproved, isPlanning, PLAN_NOTE } from "./plan.ts";
import { runtime } from "./runtime.ts";

type Admit = (path: string) => Promise<unknown>;

/** Returns what sets an agent's hooks. */
export function gateTools(main: ExtensionAPI, daemon: Daemon): (pi: ExtensionAPI) => void {
  const started = Date.now();
  const admit: Admit = (path) => {
    const skills = runtime.history ? skillFolders(main) : {};
    const outputs = runtime.history?.getArtifactsDir() ?? [];
    return daemon.call("open", { path, own: Object.values(skills).concat(outputs) });
  };

  // The mentioned files that were refused, each with the reason. The model is told of them.
  const unread = new Set<string>();
  beforeFileIsRead(async (path) => {
    try {
      await admit(path);
    } catch (error) {
      unread.add(`${path}: ${messageOf(error)}`);
      throw Object.assign(error as Error, { code: "EACCES" });
    }
  });

  return (pi) => {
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
    pi.on("agent_end", () => unread.clear());
    pi.on("before_agent_start", ({ systemPrompt }) => ({
      systemPrompt: [...systemPrompt, isPlanning() ? PLAN_NOTE : daemon.setup.gate.note],
      message: unread.size ? { customType: "omp-acp", content: [...unread].join("\n"), display: false } : undefined,
    }));
    pi.on("context", async ({ messages }, context) => {
      if (isPlanApproved()) context.abort();
      await checkMentions(messages, started, admit);
      await explainMissingTools(messages, daemon);
      return { messages };
    });
  };
}

/** By name. Skills from the user's own list of folders are not discovered, but have a command. */
function skillFolders(pi: ExtensionAPI): Record<string, string> {
  const folders = Object.fromEntries(discoveredSkills);
  for (const { name, source, path } of pi.getCommands()) {
    if (source === "skill" && path) folders[name.replace(/^skill:/, "")] = dirname(path);
  }
  return folders;
}

/** An `@path` mention is no tool call. OMP looks at such a file with Bun's `stat` before it reads it. */
function beforeFileIsRead(admit: Admit): void {
  const files = Object.getPrototypeOf(Bun.file("/"));
  const { stat } = files;
  files.stat = async function (this: Bun.BunFile) {
    const status = await stat.call(this);
    await admit(this.name ?? "");
    return status;
  };
}

/** The second layer for mentions: what this runtime has read is checked again on its way to the model. */
async function checkMentions(messages: ContextEvent["messages"], since: number, admit: Admit): Promise<void> {
  for (const message of messages) {
    if (message.role !== "fileMention" || message.timestamp < since) continue;
    for (const file of message.files) {
      try {
        await admit(file.path);
      } catch (error) {
        file.content = messageOf(error);
        file.image = undefined;
      }
    }
  }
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
