// An `@path` mention is no tool call, and a subagent's prompt may have one too. The daemon is asked about each.

import { dirname } from "node:path";
import type { ContextEvent, ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { type Daemon, messageOf } from "../../pi_rpc/channel.ts";
import { discoveredSkills } from "./discovery.ts";
import { runtime } from "./runtime.ts";

type Admit = (path: string) => Promise<unknown>;

/** Returns what sets an agent's hooks. */
export function gateMentions(main: ExtensionAPI, daemon: Daemon): (pi: ExtensionAPI) => void {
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

  // With the second layer's hook OMP copies the whole conversation for each step. Read-only has such a hook anyway.
  // This is for all agents, since a subagent that is woken loads the extension again, and has its earlier prompts.
  let needsSecondLayer = daemon.setup.loads === "nothing";

  return (pi) => {
    pi.on("agent_end", () => unread.clear());
    pi.on("before_agent_start", () => ({
      message: unread.size ? { customType: "omp-acp", content: [...unread].join("\n"), display: false } : undefined,
    }));
    let hasSecondLayer = false;
    const addSecondLayer = () => {
      if (hasSecondLayer) return;
      hasSecondLayer = true;
      pi.on("context", async ({ messages }) => {
        await checkMentions(messages, started, admit);
        return { messages };
      });
    };
    if (needsSecondLayer) addSecondLayer();
    pi.on("before_agent_start", ({ prompt }) => {
      const mentionsNothing = typeof prompt === "string" && !prompt.includes("@");
      if (mentionsNothing) return;
      needsSecondLayer = true;
      addSecondLayer();
    });
  };
}

/** By name. Skills from the user's own list of folders are not discovered, but have a command. */
export function skillFolders(pi: ExtensionAPI): Record<string, string> {
  const folders = Object.fromEntries(discoveredSkills);
  for (const { name, source, path } of pi.getCommands()) {
    if (source === "skill" && path) folders[name.replace(/^skill:/, "")] = dirname(path);
  }
  return folders;
}

/** OMP looks at a mentioned file with Bun's `stat` before it reads it. */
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
