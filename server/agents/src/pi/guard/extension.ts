// The extension that omp-acp loads into pi and gsd. It asks, and the daemon decides.

import { promises } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { dirname } from "node:path";
import { type ExtensionAPI, SettingsManager } from "@mariozechner/pi-coding-agent";
import { type Daemon, messageOf, openChannel } from "../../pi_rpc/channel.ts";
import { gitTool } from "../../pi_rpc/git.ts";
import { slimFrames, watchRequests } from "./globals.ts";

const UNGUARDED = "Refused: this agent runs where omp-acp cannot be asked about its calls.";

/** pi loads its extensions through a loader of its own for each thread, so what outlives one is kept here. */
const shared = globalThis as {
  ompAcpDaemon?: Daemon;
  /** Its tools before any thread was opened. */
  ompAcpUsualTools?: string[];
};

export default function guard(pi: ExtensionAPI): void {
  // pi loads its extensions again for each thread.
  const isFirst = !shared.ompAcpDaemon;
  shared.ompAcpDaemon ??= openChannel();
  const daemon = shared.ompAcpDaemon;
  if (!daemon || (daemon.setup.loads !== "project" && !("ompAcpPreloaded" in globalThis))) {
    pi.on("tool_call", () => ({ block: true, reason: UNGUARDED }));
    return;
  }
  const { gate, loads } = daemon.setup;

  if (isFirst) {
    watchRequests(daemon);
    slimFrames();
    if (loads !== "nothing") watchWrites(daemon);
  }
  // A thread's choice must not become the user's default.
  SettingsManager.prototype.setDefaultModelAndProvider = () => {};
  SettingsManager.prototype.setDefaultThinkingLevel = () => {};

  if (loads === "nothing") addReadOnlyParts(pi, daemon);
  else pi.on("session_start", () => regainTools(pi));
  guardCalls(pi, daemon);
  // Later releases have a trust of their own, without which they skip the project's skills and prompts too.
  pi.on("project_trust" as "session_start", () => ({ trusted: loads === "project" ? "yes" : "no" }) as never);
  if (loads !== "project") pi.on("resources_discover", () => gate.resources);
  void daemon.reportIn();
}

function addReadOnlyParts(pi: ExtensionAPI, daemon: Daemon): void {
  pi.registerTool(gitTool(daemon));
  pi.on("before_agent_start", ({ systemPrompt }) => ({ systemPrompt: `${systemPrompt}\n\n${daemon.setup.gate.note}` }));
}

/** By the name of the skill's command. */
function skillFolders(pi: ExtensionAPI): Record<string, string> {
  const skills = pi.getCommands().filter((command) => command.source === "skill");
  return Object.fromEntries(skills.map(({ name, sourceInfo }) => [name, dirname(sourceInfo?.path ?? "/none/none")]));
}

/** Each call waits until the daemon allows it, and the daemon is told of its end. */
function guardCalls(pi: ExtensionAPI, daemon: Daemon): void {
  const watched = new Set<string>();
  const end = async (key: string) => {
    if (watched.delete(key)) await daemon.call("end", { key });
  };

  pi.on("tool_call", async ({ toolCallId: key, toolName: tool, input }, { cwd }) => {
    const skills = daemon.setup.loads === "nothing" ? skillFolders(pi) : {};
    try {
      const call = { key, call: key, tool, input, cwd, skills, waitsForOthers: true };
      if (await daemon.call<boolean>("begin", call)) watched.add(key);
      return undefined;
    } catch (error) {
      return { block: true, reason: messageOf(error) };
    }
  });
  pi.on("tool_result", ({ toolCallId }) => end(toolCallId));
  // A call that was aborted, or that another extension has blocked, has no result.
  pi.on("tool_execution_end", ({ toolCallId }) => end(toolCallId));
  pi.on("agent_end", async () => {
    for (const key of [...watched]) await end(key);
  });
}

/** Later releases open a thread with the tools of its last turn, which may have been read-only. */
function regainTools(pi: ExtensionAPI): void {
  const active = pi.getActiveTools();
  shared.ompAcpUsualTools ??= active;
  if (!active.some((tool) => ["write", "edit", "bash"].includes(tool))) pi.setActiveTools(shared.ompAcpUsualTools);
}

/** pi may run a call some time after it was allowed, so its file is checked again as it is written. */
function watchWrites(daemon: Daemon): void {
  const { writeFile } = promises;
  promises.writeFile = async (path, ...rest) => {
    if (typeof path === "string") await daemon.call("checkWrite", { path });
    return writeFile(path, ...rest);
  };
  syncBuiltinESMExports();
}
