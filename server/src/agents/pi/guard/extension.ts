// The extension that omp-acp loads into pi and gsd. It asks, and the daemon decides.

import { promises } from "node:fs";
import { syncBuiltinESMExports } from "node:module";
import { dirname } from "node:path";
import { type ExtensionAPI, SettingsManager } from "@mariozechner/pi-coding-agent";
import { type Daemon, messageOf, openChannel, shared } from "../../pi_rpc/channel.ts";
import { gitTool } from "../../pi_rpc/git.ts";
import { slimFrames, watchRequests } from "../../pi_rpc/globals.ts";

const LARGEST_TEXT = 8 * 1024 * 1024;
const UNGUARDED = "Refused: this agent runs where omp-acp cannot be asked about its calls.";

interface Change {
  path: string;
  old: string | null;
}

interface Permit {
  writes: object | null;
  onlyReads: boolean;
}

let calls = 0;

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

  if (loads === "nothing") gateTools(pi, daemon);
  else askBeforeTools(pi, daemon);
  // Later releases have a trust of their own, without which they skip the project's skills and prompts too.
  pi.on("project_trust" as "session_start", () => ({ trusted: loads === "project" ? "yes" : "no" }) as never);
  if (loads !== "project") pi.on("resources_discover", () => gate.resources);
  void daemon.reportIn();
}

/** At read-only, the daemon's gate decides each call. */
function gateTools(pi: ExtensionAPI, daemon: Daemon): void {
  pi.registerTool(gitTool(daemon));
  pi.on("tool_call", ({ toolName, input }) =>
    blockOnError(() => daemon.call("toolCall", { tool: toolName, input, skills: skillFolders(pi) })),
  );
  pi.on("before_agent_start", ({ systemPrompt }) => ({ systemPrompt: `${systemPrompt}\n\n${daemon.setup.gate.note}` }));
}

/** By the name of the skill's command. */
function skillFolders(pi: ExtensionAPI): Record<string, string> {
  const skills = pi.getCommands().filter((command) => command.source === "skill");
  return Object.fromEntries(skills.map(({ name, sourceInfo }) => [name, dirname(sourceInfo?.path ?? "/none/none")]));
}

/** Above read-only, each call waits until the daemon allows it, and the daemon is told what it changed. */
function askBeforeTools(pi: ExtensionAPI, daemon: Daemon): void {
  /** The calls whose changes the daemon watches, by their ids. */
  const running = new Map<string, { run: number; tool: string; files: Change[] }>();
  pi.on("session_start", () => regainTools(pi));

  pi.on("tool_call", ({ toolCallId: call, toolName: tool, input }, { cwd }) =>
    blockOnError(async () => {
      const described = { call, tool, input, cwd, previewed: [] };
      const isWrite = ["write", "edit"].includes(tool);
      const { paths } = isWrite ? await daemon.call<{ paths: string[] }>("parts", described) : { paths: [] };
      const proposal = { ...described, files: await readAll(paths) };
      const { writes, onlyReads } = await daemon.call<Permit>("approve", proposal);
      if (onlyReads) return;
      // The files may have changed while the user was being asked.
      const files = await readAll(paths);
      for (const { path } of files) if (writes) shared.ompAcpWrites?.set(path, writes);
      const run = ++calls;
      running.set(call, { run, tool, files });
      await daemon.call("changing", { run, files, namesAllFiles: writes !== null });
    }),
  );

  async function report(call: string, cwd: string): Promise<void> {
    const ran = running.get(call);
    if (!ran) return;
    running.delete(call);
    const files = await Promise.all(ran.files.map(async (file) => ({ ...file, new: await textOf(file.path) })));
    await daemon.call("ran", { ...ran, call, cwd, files });
  }
  pi.on("tool_result", ({ toolCallId }, { cwd }) => report(toolCallId, cwd));

  pi.on("agent_end", async (_, { cwd }) => {
    shared.ompAcpWrites?.clear();
    // A call that was aborted, or that another extension has blocked, has no result.
    for (const call of [...running.keys()]) await report(call, cwd);
  });
}

/** The answer to a `tool_call` hook: the call is blocked if `check` throws. */
async function blockOnError(check: () => Promise<unknown>) {
  try {
    await check();
    return undefined;
  } catch (error) {
    return { block: true, reason: messageOf(error) };
  }
}

function readAll(paths: string[]): Promise<Change[]> {
  return Promise.all(paths.map(async (path) => ({ path, old: await textOf(path) })));
}

/** Later releases open a thread with the tools of its last turn, which may have been read-only. */
function regainTools(pi: ExtensionAPI): void {
  const active = pi.getActiveTools();
  shared.ompAcpUsualTools ??= active;
  if (!active.some((tool) => ["write", "edit", "bash"].includes(tool))) pi.setActiveTools(shared.ompAcpUsualTools);
}

/** pi may run a call some time after it was allowed, so its file is checked again as it is written. */
function watchWrites(daemon: Daemon): void {
  const allowedByPath = new Map<string, object>();
  shared.ompAcpWrites = allowedByPath;
  const { writeFile } = promises;
  promises.writeFile = async (path, ...rest) => {
    const allowed = typeof path === "string" ? allowedByPath.get(path) : undefined;
    if (allowed) await daemon.call("writing", { path, allowed, isScript: false });
    return writeFile(path, ...rest);
  };
  syncBuiltinESMExports();
}

/** `null` for what is no plain file, or too large to show. */
async function textOf(path: string): Promise<string | null> {
  try {
    const status = await promises.stat(path);
    return status.isFile() && status.size < LARGEST_TEXT ? await promises.readFile(path, "utf8") : null;
  } catch {
    return null;
  }
}
