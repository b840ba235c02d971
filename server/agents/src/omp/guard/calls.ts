// Every tool call, a subagent's too, is put to the daemon as it begins, and reported when it has ended.

import type { ExtensionAPI, ExtensionContext, FinalToolCallEvent } from "@oh-my-pi/pi-coding-agent";
import { type Daemon, messageOf } from "../../pi_rpc/channel.ts";
import { inspectEdit } from "./edits.ts";
import { runningCommands } from "./jobs.ts";
import type { Patches } from "./patches.ts";
import type { Rules } from "./rules.ts";
import { isSubagent } from "./runtime.ts";
import { withoutDetour } from "./services.ts";

const WRITING_TOOLS = ["write", "edit"];
/** Ends the id of a tool that runs as a command in a line of `bash`. */
const AS_COMMAND = /:cmd:\d+$/;

/** A call, from the moment that the model has made it. */
interface OpenCall {
  id: string;
  tool: string;
  context: ExtensionContext;
  /** Another call has made it. */
  isNested: boolean;
  ended: PromiseWithResolvers<void>;
  /** What has made OMP want to ask about it, and what has come of that. */
  ownQuestion?: { source: string; outcome: "passedOn" | "confirmed" | "stopped" };
  input?: unknown;
  /** Whether the daemon wants to hear of its end. */
  isWatched?: Promise<boolean>;
}

export class ToolCalls {
  /** In the order in which they were made. */
  readonly #open = new Map<string, OpenCall>();
  /** Known once the main agent has started. */
  rules: Rules | undefined;

  constructor(
    private readonly daemon: Daemon,
    private readonly patches: Patches,
  ) {
    daemon.serve("preview", ({ key }: { key: string }) => {
      const call = this.#open.get(key);
      return call ? patches.previewEdit(call.context.sessionManager, call.input) : [];
    });
    daemon.serve("allowedCommands", ({ commands }: { commands: string[] }) =>
      commands.filter((command) => this.rules?.of("bash", { command }) === "allow"),
    );
    if (daemon.setup.loads !== "nothing") patches.repeatUnaskedCalls((id) => this.#takeStopped(id));
  }

  /** Each agent has hooks of its own. */
  setHooks(pi: ExtensionAPI): void {
    let step = 0;
    pi.on("turn_start", () => void step++);
    pi.on("tool_call", (event, context) => void this.#note(event, context));
    pi.on("tool_approval_requested", ({ toolCallId, approvalId, source = "tool", answerable }, context) => {
      // What is no tool call, such as a helper of `eval`, keeps OMP's own question.
      const call = this.#open.get(keyOf(toolCallId, context));
      if (!call) return;
      // The gate knows nothing of the user's rules, so there OMP keeps the questions that they call for.
      const isOurs = this.daemon.setup.loads !== "nothing" || source === "mode";
      const isPassedOn = isOurs && answerable && context.resolveToolApproval(approvalId, "once");
      const otherwise = context.hasUI ? "confirmed" : "stopped";
      call.ownQuestion = { source, outcome: isPassedOn ? "passedOn" : otherwise };
    });
    pi.on("tool_call_final", async (event, context) => {
      try {
        await this.#begin(pi, event, context, step);
        return undefined;
      } catch (error) {
        this.#forget(keyOf(event.toolCallId, context));
        return { block: true, reason: messageOf(error) };
      }
    });
    pi.on("tool_result", ({ toolCallId, content, details, isError }, context) =>
      this.#end(keyOf(toolCallId, context), { content, details, isError }),
    );
    // A call that was aborted, or that another extension has blocked, has no result.
    pi.on("tool_execution_end", ({ toolCallId }, context) => void this.#end(keyOf(toolCallId, context)));
    pi.on("agent_end", (_, { agent }) => {
      for (const [key, call] of this.#open) {
        const mayStillRun = call.isNested && call.isWatched;
        if (call.context.agent.id === agent.id && !mayStillRun) void this.#end(key);
      }
    });
  }

  #note(
    event: { toolCallId: string; toolName: string; parentToolCallId?: string },
    context: ExtensionContext,
  ): OpenCall {
    const key = keyOf(event.toolCallId, context);
    const isNested = event.parentToolCallId !== undefined || AS_COMMAND.test(event.toolCallId);
    const call = this.#open.get(key) ?? {
      id: event.toolCallId,
      tool: event.toolName,
      context,
      isNested,
      ended: Promise.withResolvers<void>(),
    };
    this.#open.set(key, call);
    return call;
  }

  /** Throws if the call is refused. */
  async #begin(pi: ExtensionAPI, event: FinalToolCallEvent, context: ExtensionContext, step: number): Promise<void> {
    const { toolCallId: id, toolName: tool } = event;
    const key = keyOf(id, context);
    const call = this.#note(event, context);
    if (WRITING_TOOLS.includes(tool) && !call.isNested) await this.#earlierCalls(call);
    if (this.#open.get(key) !== call) throw new Error("Cancelled before it was allowed");

    const history = context.sessionManager;
    const input = tool === "bash" ? withoutDetour(event.input, context) : event.input;
    call.input = input;
    const isLineOfTools = tool === "bash" && this.patches.isLineOfTools(history, input);
    const described = {
      key,
      call: id,
      tool,
      input,
      cwd: history.getCwd(),
      step: `${context.agent.id} ${step}`,
      isNested: call.isNested,
      line: AS_COMMAND.test(id) ? key.replace(AS_COMMAND, "") : undefined,
      subagent: isSubagent(context) ? { since: history.getHeader()?.timestamp } : undefined,
      hasSecret: event.masked,
      edit: tool === "edit" ? inspectEdit(pi, context, input) : undefined,
      commandTools: isLineOfTools ? pi.getActiveTools() : undefined,
      skills: this.daemon.setup.loads === "nothing" ? skillFolders(context) : undefined,
      settings: {
        rule: this.rules?.of(tool, input),
        hasPatterns: this.rules?.hasPatterns,
        approvalMode: this.rules?.approvalMode,
        ownQuestion: call.ownQuestion,
      },
    };
    const begun = this.daemon.call<boolean>("begin", described);
    call.isWatched = begun.catch(() => false);
    await begun;
  }

  /** OMP lets a write wait for the earlier calls of its message only after this hook. It is judged by what they leave. */
  async #earlierCalls(call: OpenCall): Promise<void> {
    const earlier = [];
    for (const other of this.#open.values()) {
      if (other === call) break;
      const isOfSameAgent = other.context.agent.id === call.context.agent.id;
      if (isOfSameAgent && !other.isNested) earlier.push(other.ended.promise);
    }
    await Promise.all(earlier);
  }

  async #end(key: string, result?: object): Promise<undefined> {
    const call = this.#open.get(key);
    if (!call) return;
    this.#open.delete(key);
    try {
      // OMP's stream has the results of the main agent's own calls.
      const isInStream = !isSubagent(call.context) && !call.isNested;
      if (await call.isWatched) {
        const jobs = runningCommands(call.context);
        await this.daemon.call("end", { key, result: isInStream ? undefined : result, jobs });
      }
    } finally {
      call.ended.resolve();
    }
  }

  #forget(key: string): void {
    this.#open.get(key)?.ended.resolve();
    this.#open.delete(key);
  }

  /** Whether OMP has failed this call for lack of anyone to ask. From now on, the daemon is to ask. */
  #takeStopped(id: string): boolean {
    for (const call of this.#open.values()) {
      if (call.id !== id || call.ownQuestion?.outcome !== "stopped") continue;
      call.ownQuestion.outcome = "passedOn";
      return true;
    }
    return false;
  }
}

/** Two agents may give their calls the same id. */
function keyOf(call: string, { agent }: ExtensionContext): string {
  return `${agent.id} ${call}`;
}

/** By the name of each loaded skill. */
export function skillFolders({ skills }: ExtensionContext): Record<string, string> {
  return Object.fromEntries(skills.map(({ name, baseDir }) => [name, baseDir]));
}
