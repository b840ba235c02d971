// Above read-only: every tool call, a subagent's too, waits until the daemon allows it.

import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { type Daemon, messageOf } from "../../pi_rpc/channel.ts";
import { foreseen, previewedPaths, watchWrites, withCheckedWrites, withLentCheck } from "./changes.ts";
import { noteAgent, refuseMissingDevice } from "./devices.ts";
import type { Editor, OldFile, Services } from "./editor.ts";
import { changeOf, isLarge, unsavedOnly } from "./excerpts.ts";
import {
  type Execute,
  hasPreviews,
  interceptTools,
  isIntercepted,
  previewEdit,
  type Rulings,
  rulingsFor,
  type Tool,
  type ToolContext,
  withoutOwnQuestion,
} from "./internals.ts";
import { runtime } from "./runtime.ts";
import { noteStaged, takeStaged } from "./staged.ts";

const UNASKED = "Refused: omp-acp could not be asked about this call. `omp-acp doctor` checks the OMP release.";
const NO_SUBAGENTS =
  "Refused: with this OMP release, omp-acp could not prove that subagents ask first. Do it yourself.";

/** Ends the id of a tool that runs as a command in a line of `bash`. */
const AS_COMMAND = /:cmd:\d+$/;

/** Only a preview finds the files of such an edit. */
const MOVES_OR_DELETES = /MV|REM|Move to|Delete File|"rename"|"op"/;

type Result = Awaited<ReturnType<Execute>>;

/** The daemon's yes. */
interface Permit {
  outcome: "allowed";
  services: Services;
  /** The user has just been asked about this very call. */
  wasAsked: boolean;
  onlyReads: boolean;
  /** To be handed back with each file that the call writes. */
  writes: { destinations: string[] } | null;
  equipment: Equipment | null;
}

/** The daemon's answer to a proposal that it does not refuse. */
type Outcome = Permit | { outcome: "needsPreview" };

/** What the daemon wants looked at before a call is proposed. */
interface Parts {
  paths: string[];
  commands: string[];
}

/** What a call is about to touch. */
interface Survey extends Parts {
  /** The call, as the daemon is told of it. */
  described: { call: string; tool: string; input: unknown; cwd: string; previewed: string[] | null };
  files: OldFile[];
  lacksPreview: boolean;
}

interface Call {
  id: string;
  /** Our own number for it. A call that is made by another may have the same id as that one. */
  run: number;
  tool: Tool;
  input: Parameters<Execute>[1];
  context: ToolContext;
  signal: AbortSignal | undefined;
  rulings: Rulings | null;
  /** Whether the user's own patterns allow this command. */
  allows(command: string): boolean;
  execute(context: ToolContext, input: unknown): Promise<Result>;
}

/** A call that the daemon has allowed, while it runs. */
interface Running {
  call: Call;
  wasAsked: boolean;
  /** It takes the place of the model's arguments. */
  replacement?: object | null;
  /** Set when OMP wanted to ask by itself, and a subagent had nobody to ask. */
  stoppedFor?: { reason: string | undefined };
}

/** Returns what sets an agent's hooks. */
export function askBeforeTools(daemon: Daemon, editor: Editor, containment?: Containment): (pi: ExtensionAPI) => void {
  const approvals = new Approvals(daemon, editor, containment);
  watchWrites();
  // A subagent's own settings approve everything, so the user's are the main agent's.
  let mainContext: ToolContext;
  let calls = 0;
  interceptTools((tool, run, id, input, signal, onUpdate, context) => {
    if (context?.sessionManager === runtime.history) mainContext = context;
    const rulings = rulingsFor(tool, input, mainContext ?? context);
    const execute = (context: ToolContext, given: unknown) => run(id, given, signal, onUpdate, context);
    const allows = (command: string) => isAllowedByRule(rulingsFor(tool, { command }, mainContext ?? context));
    return approvals.handle({ id, run: ++calls, tool, input, context, signal, rulings, allows, execute });
  });

  // The second layer, on OMP's public hooks. It blocks a call that would not be put to the daemon.
  // If a call has run unasked all the same, it blocks every later call.
  let wasBypassed = false;
  return (pi) => {
    containment?.setHooks(pi);
    noteAgent(pi);
    pi.on("tool_call", ({ toolCallId, toolName }, { sessionManager }) => {
      const needsSubagents = toolName === "task" || sessionManager !== runtime.history;
      if (needsSubagents && runtime.lost.includes("subagents")) return { block: true, reason: NO_SUBAGENTS };
      const isAsked = approvals.find(toolCallId) !== undefined || isIntercepted(sessionManager, toolName);
      return isAsked && !wasBypassed ? undefined : { block: true, reason: UNASKED };
    });
    pi.on("tool_result", ({ toolCallId, isError }) => {
      if (!isError && !approvals.find(toolCallId)) wasBypassed = true;
    });
    pi.on("tool_approval_requested", ({ toolCallId, reason }, { hasUI }) =>
      approvals.noteOwnQuestion(toolCallId, reason, hasUI),
    );
  };
}

class Approvals {
  /** In the order of their start. A call that is made by another call may have the same id as that one. */
  readonly #running: Running[] = [];
  /** The files that the calls of the latest message have been allowed to write. */
  #batch: { id?: string; destinations: string[] } = { destinations: [] };

  constructor(
    private readonly daemon: Daemon,
    private readonly editor: Editor,
    private readonly containment?: Containment,
  ) {}

  find(id: string): Running | undefined {
    return this.#running.findLast(({ call }) => call.id === id);
  }

  async handle(call: Call): Promise<Result> {
    const lacksTrust = this.daemon.setup.loads === "users" && !this.containment;
    refuseMissingDevice(call.context?.sessionManager, call.tool.name, call.input, lacksTrust);
    const outer = this.#outerCall(call);
    // In the sandbox a call is judged by the arguments that it really gets, and a command needs its own door.
    const isJudgedAnew = this.containment && (!outer?.wasAsked || call.tool.name === "bash");
    const needsOwnPermit = call.rulings?.hasRule || isJudgedAnew;
    if (outer && !needsOwnPermit) {
      const run = () => this.#run({ call, wasAsked: outer.wasAsked });
      return this.containment?.within(call.tool.name, run) ?? run();
    }

    let survey = (await this.#surveyOfLargeEdit(call)) ?? (await this.#survey(call));
    // Set once the daemon watches what the call changes.
    let before: OldFile[] | undefined;
    try {
      let permit = await this.#askDaemon(call, survey);
      while (permit.outcome === "needsPreview") {
        survey = await this.#survey(call);
        permit = await this.#askDaemon(call, survey);
      }
      this.editor.offer(permit.services);
      if (!permit.onlyReads || survey.paths.length > 0) {
        // The files may have changed while the user was being asked.
        before = await this.#read(survey.paths);
        await this.#announce(call, before, permit);
      }
      const result = await this.#runAllowed(call, survey, permit);
      await this.#report(call, survey, before, result);
      return result;
    } catch (error) {
      this.containment?.abandon(call.run);
      const failure = { content: [{ type: "text", text: messageOf(error) }], isError: true };
      await this.#report(call, survey, before, failure);
      throw error;
    }
  }

  async #announce({ run, context }: Call, files: OldFile[], { writes }: Permit): Promise<void> {
    const isSubagent = context?.sessionManager !== runtime.history;
    const agentSince = isSubagent ? context?.sessionManager?.getHeader()?.timestamp : undefined;
    const namesAllFiles = writes !== null && !runtime.lost.includes("checked-writes");
    await this.daemon.call("changing", { run, files: files.map(unsavedOnly), namesAllFiles, agentSince });
  }

  /** A preview of a large file costs as much as its edit, and only a question shows it. Each write is checked anyway. */
  async #surveyOfLargeEdit({ id, tool, input, context }: Call): Promise<Survey | undefined> {
    if (tool.name !== "edit" || !hasPreviews(tool) || MOVES_OR_DELETES.test(JSON.stringify(input))) return undefined;
    const described = { call: id, tool: tool.name, input, cwd: directoryOf(context), previewed: [] };
    const { paths, commands } = await this.#parts(described);
    if (paths.length !== 1 || !paths.every(isLarge)) return undefined;
    const files = paths.map((path) => ({ path, old: null, isOnDisk: true }));
    return { described, paths, commands, files, lacksPreview: true };
  }

  async #survey({ id, tool, input, context }: Call): Promise<Survey> {
    const cwd = directoryOf(context);
    const previews = tool.name === "edit" ? await previewEdit(tool, id, input) : [];
    const described = { call: id, tool: tool.name, input, cwd, previewed: previewedPaths(previews) };
    const { paths, commands } = await this.#parts(described);
    const oldFiles = await this.#read(paths);
    const files = oldFiles.map((file) => ({ ...file, ...foreseen(previews, file.path, cwd) }));
    return { described, paths, commands, files, lacksPreview: false };
  }

  /** Throws if the call is refused. */
  #askDaemon(call: Call, { described, commands, files, lacksPreview }: Survey): Promise<Outcome> {
    const { tool, input, context, rulings, signal } = call;
    // A pattern that asks about the whole line goes before those that allow its parts.
    const asksAboutLine = rulings?.hasRule && rulings.byRules === "prompt";
    const allowedCommands = asksAboutLine ? [] : commands.filter(call.allows);
    const appliesAllowedEdit = takeStaged(context?.sessionManager ?? runtime, tool.name, input);
    const contained = this.containment?.describe(call.run, context?.sessionManager?.getSessionId() ?? "");
    const judged = { userRules: rulings, allowedCommands, appliesAllowedEdit, contained };
    const asked = this.daemon.call<Outcome>("approve", { ...described, ...judged, files, lacksPreview });
    return unlessAborted(asked, signal).catch((error) => {
      asked.then(() => this.containment?.abandon(call.run)).catch(() => {});
      throw error;
    });
  }

  #runAllowed(call: Call, { paths, files }: Survey, permit: Permit): Promise<Result> {
    const run = () => this.#run({ call, wasAsked: permit.wasAsked, replacement: permit.equipment?.input });
    const isCommand = paths.length === 0 && !permit.onlyReads;
    const change = () => (isCommand ? this.editor.buffers.during(run) : this.editor.change(call.tool.name, files, run));
    // A language server's edit arrives in the code of the call that has started that server.
    const checked = this.containment && call.tool.name === "lsp" ? withLentCheck : withCheckedWrites;
    const work = () => checked(this.#checkOf(call, permit), change);
    return this.containment?.run(call.run, call.tool.name, permit.equipment, work) ?? work();
  }

  /** Tells the daemon what it cannot learn from OMP's own stream: how files changed, and some calls' results. */
  async #report(call: Call, { described }: Survey, before: OldFile[] | undefined, result: object): Promise<void> {
    const { id, run, tool, context } = call;
    const withNewText = async (file: OldFile) => changeOf(file, await this.editor.version(file.path));
    const files = await Promise.all((before ?? []).map(withNewText));
    // That stream has only the main agent's calls, and not the commands inside them.
    const isUnseen = context?.sessionManager !== runtime.history || AS_COMMAND.test(id);
    if (!isUnseen && !before) return;
    const { cwd } = described;
    await this.daemon.call("ran", { call: id, run, tool: tool.name, cwd, files, result: isUnseen ? result : null });
  }

  /** OMP is about to put a question of its own, for a reason that the daemon may or may not have weighed. */
  async noteOwnQuestion(id: string, reason: string | undefined, canAsk: boolean): Promise<void> {
    const running = this.find(id);
    if (!running) return;
    if (!canAsk) {
      running.stoppedFor = { reason };
      return;
    }
    await this.daemon.call("ownQuestion", { tool: running.call.tool.name, isAnswered: isAnswered(running, reason) });
  }

  /** The allowed call through which this one is made, if its permission named this one. */
  #outerCall({ id, tool }: Call): Running | undefined {
    const device = this.find(id);
    const { path } = (device?.call.input ?? {}) as { path?: unknown };
    if (device?.call.tool.name === "write" && path === `xd://${tool.name}`) return device;
    // A tool that runs as a command in a line which the user has read.
    const line = this.find(id.replace(AS_COMMAND, ""));
    return line !== device && line?.wasAsked ? line : undefined;
  }

  async #parts(described: Survey["described"]): Promise<Parts> {
    if (!["write", "edit", "bash"].includes(described.tool)) return { paths: [], commands: [] };
    // A write's content may be long, and names no file.
    const input = { ...(described.input as object), content: undefined };
    return this.daemon.call<Parts>("parts", { ...described, input });
  }

  /** The check of each file that this call writes, if the daemon wants one. */
  #checkOf({ run, tool, context, signal }: Call, permit: Permit) {
    const mayWrite = this.containment && ["write", "edit", "lsp"].includes(tool.name);
    const writes = permit.writes ?? (mayWrite ? { destinations: [], mayMakeExecutable: false } : null);
    if (!writes) return undefined;
    // OMP may format the files of all the calls in one message as the last of them ends.
    const id = context?.toolCall?.batchId;
    const earlier = id !== undefined && this.#batch.id === id ? this.#batch.destinations : [];
    const allowed = { ...writes, destinations: [...earlier, ...writes.destinations] };
    this.#batch = { id, destinations: allowed.destinations };
    const notes = (context?.sessionManager ?? runtime.history)?.getArtifactsDir();
    return (path: string, written: unknown) => {
      const isScript = tool.name === "write" && typeof written === "string" && written.startsWith("#!");
      const content = this.containment?.hasHooks ? contentOf(written) : undefined;
      return unlessAborted(
        this.daemon.call<boolean>("writing", { run, path, allowed, isScript, notes, content }),
        signal,
      );
    };
  }

  async #run(running: Running): Promise<Result> {
    const { tool, context, rulings, execute } = running.call;
    const input = running.replacement ?? running.call.input;
    // OMP's own question would be about a line that the model has not written.
    const isSettled = running.wasAsked || Boolean(running.replacement);
    this.#running.push(running);
    try {
      const result = await execute(isSettled ? withoutOwnQuestion(context, input) : context, input);
      if (tool.name === "ast_edit") {
        noteStaged(context?.sessionManager ?? runtime, result, running.wasAsked || isAllowedByRule(rulings));
      }
      return result;
    } catch (error) {
      if (!running.stoppedFor || running.wasAsked) throw error;
      const { reason } = running.stoppedFor;
      if (!isAnswered(running, reason)) await this.#askAbout(running.call, reason);
      return await execute(withoutOwnQuestion(context, input), input);
    } finally {
      this.#running.splice(this.#running.indexOf(running), 1);
    }
  }

  async #askAbout({ tool, input, signal }: Call, reason: string | undefined): Promise<void> {
    const question = { title: `Allow tool: ${tool.name}`, message: `${reason ?? ""}\n${JSON.stringify(input)}`.trim() };
    const isAllowed = await unlessAborted(this.daemon.call<boolean>("confirm", question), signal);
    if (!isAllowed) throw new Error("Refused: the user did not allow this.");
  }

  #read(paths: string[]): Promise<OldFile[]> {
    return Promise.all(paths.map((path) => this.editor.version(path)));
  }
}

function directoryOf(context: ToolContext): string {
  return (context?.sessionManager ?? runtime.history)?.getCwd() ?? process.cwd();
}

/** What the daemon is to make of a file. It writes only text. */
function contentOf(written: unknown): object | string | undefined {
  if (written === null) return "deleted";
  return typeof written === "string" ? { text: written } : undefined;
}

function isAllowedByRule(rulings: Rulings | null): boolean {
  return Boolean(rulings?.hasRule && rulings.byRules === "allow");
}

/** Whether the daemon's yes already covers the question that OMP asks for this reason. */
function isAnswered({ call: { rulings }, wasAsked }: Running, reason: string | undefined): boolean {
  // Where OMP can be told of the user's yes, it asks again only if an extension has changed the call since.
  if (wasAsked) return runtime.lost.includes("subagent-rules");
  return rulings?.bySettings === "prompt" && rulings.reason === reason;
}

export function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(new Error("Cancelled before it was allowed"));
    signal?.addEventListener("abort", abort, { once: true });
    work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
    if (signal?.aborted) abort();
  });
}
