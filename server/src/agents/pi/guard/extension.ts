// The extension that omp-acp loads into pi and gsd. It asks, and the daemon decides.

import { readFile } from "node:fs/promises";
import { dirname, resolve } from "node:path";
import { type ExtensionAPI, SettingsManager } from "@mariozechner/pi-coding-agent";
import { messageOf, openChannel, shared } from "../../pi_rpc/channel.ts";
import { gitTool } from "../../pi_rpc/git.ts";
import { slimFrames, watchRequests } from "../../pi_rpc/globals.ts";

const UNGUARDED = "Refused: this agent runs where omp-acp cannot be asked about its calls.";

interface Change {
  path: string;
  old: string | null;
}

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
  }
  // A thread's choice must not become the user's default.
  SettingsManager.prototype.setDefaultModelAndProvider = () => {};
  SettingsManager.prototype.setDefaultThinkingLevel = () => {};

  const skills = () => {
    const loaded = pi.getCommands().filter((command) => command.source === "skill");
    return Object.fromEntries(loaded.map(({ name, sourceInfo }) => [name, dirname(sourceInfo?.path ?? "/none/none")]));
  };
  if (loads === "nothing") pi.registerTool(gitTool(daemon));
  else pi.on("session_start", () => regainTools(pi));
  const changes = new Map<string, Change>();

  pi.on("tool_call", async ({ toolCallId: call, toolName: tool, input }, { cwd, sessionManager }) => {
    try {
      if (loads === "nothing") return void (await daemon.call("toolCall", { tool, input, skills: skills() }));
      const named = "path" in input && input.path;
      const path = ["write", "edit"].includes(tool) && typeof named === "string" ? resolve(cwd, named) : null;
      const files = path ? [{ path, old: await textOf(path) }] : [];
      await daemon.call("approve", { call, tool, input, cwd, files, named: path ? [named] : null });
      if (path) {
        changes.set(call, { path, old: await textOf(path) });
        await daemon.call("changing", { call, entry: sessionManager.getLeafId() ?? "", files: [changes.get(call)] });
      }
      return undefined;
    } catch (error) {
      return { block: true, reason: messageOf(error) };
    }
  });

  pi.on("tool_result", async ({ toolCallId: call, toolName: tool }, { cwd }) => {
    const change = changes.get(call);
    changes.delete(call);
    if (change) await daemon.call("ran", { call, tool, cwd, files: [{ ...change, new: await textOf(change.path) }] });
  });

  if (loads === "nothing")
    pi.on("before_agent_start", ({ systemPrompt }) => ({ systemPrompt: `${systemPrompt}\n\n${gate.note}` }));
  // Later releases have a trust of their own, without which they skip the project's skills and prompts too.
  pi.on("project_trust" as "session_start", () => ({ trusted: loads === "project" ? "yes" : "no" }) as never);
  if (loads !== "project") pi.on("resources_discover", () => gate.resources);
  void daemon.reportIn();
}

/** Later releases open a thread with the tools of its last turn, which may have been read-only. */
function regainTools(pi: ExtensionAPI): void {
  const active = pi.getActiveTools();
  shared.ompAcpUsualTools ??= active;
  if (!active.some((tool) => ["write", "edit", "bash"].includes(tool))) pi.setActiveTools(shared.ompAcpUsualTools);
}

function textOf(path: string): Promise<string | null> {
  return readFile(path, "utf8").catch(() => null);
}
