// All that the guard does to OMP or Bun beyond their public surface. Each patch is for a feature, and no promise
// rests on one: `OMP_ACP_PATCHES=off` turns them all off.

import type { AgentSession, ExtensionAPI, ExtensionContext, ExtensionToolWrapper } from "@oh-my-pi/pi-coding-agent";
import type { ClientBridge } from "@oh-my-pi/pi-coding-agent/session/client-bridge";
import type {} from "@oh-my-pi/pi-coding-agent/tools/context";
import type { Daemon } from "../../pi_rpc/channel.ts";
import { launchDirectory, need } from "./runtime.ts";

/** What is lost without each patch, by the names of `Feature` in the daemon. */
// biome-ignore format: One patch a line.
export const PATCHES = {
  "AgentSession.setClientBridge": ["editor-services"],
  "AgentSession.getToolByName": ["edit-preview", "tool-commands"],
  "AgentSession.yieldQueue.enqueueWithReceipt": ["job-hand-over"],
  "AgentSession.extensionRunner.emit": ["extension-start"],
  "ExtensionToolWrapper.execute": ["subagent-rules"],
  "Bun.spawn": ["credential-commands", "extension-directory"],
};

/** What OMP's terminal shows of an edit before it is made. */
export interface Preview {
  path: string;
  diff?: string;
}

type Sdk = Partial<ExtensionAPI["pi"]> & { ExtensionToolWrapper?: typeof ExtensionToolWrapper };
type SessionManager = ExtensionContext["sessionManager"];

/** Milliseconds after which a question goes without its preview. */
const PREVIEW_PATIENCE = 2000;
/** Stands in for a command that prints a key. */
const RELAY =
  "const { output, code } = await Bun.stdin.json(); await Bun.write(Bun.stdout, output); process.exit(code)";

export class Patches {
  readonly #sdk: Sdk;

  constructor(
    pi: ExtensionAPI,
    private readonly daemon: Daemon,
  ) {
    this.#sdk = pi.pi;
  }

  /** What a patch needs, unless that is missing or patches are off. */
  #use<T>(patch: keyof typeof PATCHES, found: T | undefined): T | undefined {
    return need(this.daemon.setup.hasPatches ? found : undefined, PATCHES[patch]);
  }

  #session(history: SessionManager): Partial<AgentSession> | undefined {
    const agents = this.#sdk.AgentRegistry?.global?.().list?.() ?? [];
    const sessions = agents.map((agent) => agent.session as Partial<AgentSession> | null);
    return sessions.find((session) => session?.sessionManager === history) ?? undefined;
  }

  #tool(history: SessionManager, name: string) {
    const session = this.#session(history);
    return this.#use("AgentSession.getToolByName", session?.getToolByName)?.call(session, name);
  }

  /** OMP then reads and writes files through the editor's buffers. */
  useEditor(history: SessionManager, editor: ClientBridge): void {
    const session = this.#session(history);
    this.#use("AgentSession.setClientBridge", session?.setClientBridge)?.call(session, editor);
  }

  /** Whether OMP runs this line of `bash` as calls of its own tools, and starts no program for it. */
  isLineOfTools(history: SessionManager, input: unknown): boolean {
    const approval = this.#tool(history, "bash")?.approval;
    return typeof approval === "function" && approval(input) === "read";
  }

  async previewEdit(history: SessionManager, input: unknown): Promise<Preview[]> {
    const { promise, resolve } = Promise.withResolvers<Preview[]>();
    const stream = this.#tool(history, "edit")?.openArgStream?.({
      toolCallId: crypto.randomUUID(),
      toolName: "edit",
      emit: (batch) => {
        const { streaming, files } = batch as { streaming: boolean; files: Preview[] };
        if (!streaming) resolve(files);
      },
    });
    if (!need(stream, ["edit-preview"]) || !stream) return [];
    stream.push(JSON.stringify(input));
    stream.end(input);
    const previews = await Promise.race([promise, Bun.sleep(PREVIEW_PATIENCE).then(() => [])]);
    stream.cancel();
    return previews;
  }

  /** A job's report starts a turn. `around` gets the delivery, which ends when the model has been told, and when the job was started. */
  aroundJobReports(
    history: SessionManager,
    around: (deliver: () => Promise<void>, started?: number) => Promise<void>,
  ): void {
    const queue = this.#session(history)?.yieldQueue;
    const enqueue = this.#use("AgentSession.yieldQueue.enqueueWithReceipt", queue?.enqueueWithReceipt);
    if (!queue || !enqueue) return;
    queue.enqueueWithReceipt = (...report) => {
      const { job } = report[1] as { job?: { startTime: number } };
      return around(() => enqueue.apply(queue, report), job?.startTime);
    };
  }

  /** Tells the user's extensions that a session has started. */
  async repeatSessionStart(history: SessionManager): Promise<void> {
    const runner = this.#session(history)?.extensionRunner;
    await this.#use("AgentSession.extensionRunner.emit", runner?.emit)?.call(runner, { type: "session_start" });
  }

  /** A subagent fails a call that OMP's settings say to ask about. It is made again, for the daemon to ask. */
  repeatUnaskedCalls(wasStoppedForQuestion: (call: string) => boolean): void {
    const tools = this.#sdk.ExtensionToolWrapper?.prototype;
    const canBeToldOfYes = String(this.#sdk.ExtensionToolWrapper).includes("acpApprovedArgs");
    const execute = this.#use("ExtensionToolWrapper.execute", canBeToldOfYes ? tools?.execute : undefined);
    if (!tools || !execute) return;
    tools.execute = async function (call, input, signal, onUpdate, context) {
      try {
        return await execute.call(this, call, input, signal, onUpdate, context);
      } catch (error) {
        if (!context || !wasStoppedForQuestion(call)) throw error;
        const told = { ...context, acpApprovedArgs: structuredClone(input) };
        return execute.call(this, call, input, signal, onUpdate, told);
      }
    };
  }

  /** An extension's `exec` keeps the directory in which OMP started, and that is an empty one. */
  runInProject(): void {
    const spawn = this.#use("Bun.spawn", Bun.spawn);
    if (!spawn) return;
    const moved = (command: string[], options?: { cwd?: string }) => {
      // Bun itself would read the project's `bunfig.toml`.
      const isMoved = options?.cwd === launchDirectory && command[0] !== process.execPath;
      return spawn(command, isMoved ? { ...options, cwd: process.cwd() } : options);
    };
    Object.assign(Bun, { spawn: moved });
  }

  /** In the kernel's jail OMP cannot run the user's commands that print a key. The daemon runs them outside. */
  relayCredentialCommands(): void {
    const { daemon } = this;
    const commands = daemon.setup.gate.credentialCommands.map((words) => JSON.stringify(words));
    const spawn = commands.length > 0 ? this.#use("Bun.spawn", Bun.spawn) : undefined;
    if (!spawn) return;
    const relay = (command: string[], options?: { env?: Record<string, string> }) => {
      // On Linux OMP wraps the command in a supervisor of its own.
      const index = commands.indexOf(options?.env?.OMP_PTREE_SUBREAPER_COMMAND ?? JSON.stringify(command));
      if (index < 0) return spawn(command, options);
      const child = spawn([process.execPath, "-e", RELAY], {
        cwd: launchDirectory,
        env: { BUN_BE_BUN: "1" },
        stdin: "pipe",
        stdout: "pipe",
        stderr: "pipe",
      });
      daemon
        .call("runCredentialCommand", { index })
        .then(async (result) => {
          child.stdin.write(JSON.stringify(result));
          await child.stdin.end();
        })
        .catch(() => child.kill());
      return child;
    };
    Object.assign(Bun, { spawn: relay });
  }
}
