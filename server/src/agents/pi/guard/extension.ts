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
  const watched = new WatchedCalls(daemon);
  pi.on("session_start", () => regainTools(pi));

  pi.on("tool_call", ({ toolCallId: call, toolName: tool, input }, { cwd }) =>
    blockOnError(async () => {
      const described = { call, tool, input, cwd, previewed: [] };
      const isWrite = ["write", "edit"].includes(tool);
      const { paths } = isWrite ? await daemon.call<{ paths: string[] }>("parts", described) : { paths: [] };
      const proposal = { ...described, files: await readAll(paths) };
      const { writes, onlyReads } = await watched.pausedDuring(() => daemon.call<Permit>("approve", proposal));
      if (onlyReads) return;
      for (const path of paths) if (writes) shared.ompAcpWrites?.set(path, writes);
      await watched.begin({ call, tool, cwd, paths, namesAllFiles: writes !== null });
    }),
  );

  pi.on("tool_result", ({ toolCallId }) => watched.end(toolCallId));
  // A call that was aborted, or that another extension has blocked, has no result.
  pi.on("tool_execution_end", ({ toolCallId }) => watched.end(toolCallId));
  pi.on("agent_end", async () => {
    shared.ompAcpWrites?.clear();
    await watched.endAll();
  });
}

interface AllowedCall {
  call: string;
  tool: string;
  cwd: string;
  paths: string[];
  namesAllFiles: boolean;
}

/** The calls whose changes the daemon watches. */
class WatchedCalls {
  readonly #byId = new Map<string, { allowed: AllowedCall; run: number; files: Change[] }>();

  constructor(private readonly daemon: Daemon) {}

  async begin(allowed: AllowedCall): Promise<void> {
    // The files may have changed while the user was being asked.
    const files = await readAll(allowed.paths);
    const run = ++calls;
    this.#byId.set(allowed.call, { allowed, run, files });
    await this.daemon.call("changing", { run, files, namesAllFiles: allowed.namesAllFiles });
  }

  async end(id: string): Promise<void> {
    const watched = this.#byId.get(id);
    if (!watched) return;
    this.#byId.delete(id);
    const files = await Promise.all(watched.files.map(async (file) => ({ ...file, new: await textOf(file.path) })));
    const { call, tool, cwd } = watched.allowed;
    await this.daemon.call("ran", { run: watched.run, call, tool, cwd, files });
  }

  async endAll(): Promise<void> {
    for (const id of [...this.#byId.keys()]) await this.end(id);
  }

  /** pi runs the calls of a message only once all are allowed. What the user saves during a question is not theirs. */
  async pausedDuring<T>(question: () => Promise<T>): Promise<T> {
    const waiting = [...this.#byId.values()].map(({ allowed }) => allowed);
    await this.endAll();
    try {
      return await question();
    } finally {
      for (const allowed of waiting) await this.begin(allowed);
    }
  }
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
