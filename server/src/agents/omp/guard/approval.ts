// Above read-only: every tool call, a subagent's too, waits for the daemon's word.

import { homedir } from "node:os";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { type Daemon, messageOf } from "../../pi_rpc/channel.ts";
import type { Editor, Services } from "./editor.ts";
import { interceptTools, mainSession, type Omp, type Tool } from "./internals.ts";

interface Preview {
  path: string;
  diff?: string;
  op?: string;
  rename?: string;
}

const UNASKED = "Refused: omp-acp could not be asked about this call. `omp-acp doctor` checks the OMP release.";

/** Returns what sets an agent's hooks. */
export function askBeforeTools(omp: Omp, daemon: Daemon, editor: Editor): (pi: ExtensionAPI) => void {
  const { resolveApproval, resolveApprovalFromContext } = omp.approval;
  const running = new Set<string>();

  const isIntercepted = interceptTools(omp, async (tool, execute, call, input, signal, onUpdate, context) => {
    const run = (approved: typeof context) => {
      running.add(call);
      return execute(call, input, signal, onUpdate, approved).finally(() => running.delete(call));
    };
    // A subagent's own settings approve everything, so the user's are the main agent's.
    const { settings, sessionManager } = mainSession(omp);
    const { approvalMode, userPolicies } = resolveApprovalFromContext({ settings });
    const byRules = resolveApproval(tool, input, "always-ask", userPolicies);
    const bySettings = resolveApproval(tool, input, approvalMode, userPolicies);
    // The user has just allowed the `write` to `xd://` through which this tool is called.
    if (context?.xdevApproved && byRules.source === "mode") {
      return running.has(call) ? execute(call, input, signal, onUpdate, context) : run(context);
    }
    const userRules = { onlyReads: byRules.tier === "read", byRules: byRules.policy, bySettings: bySettings.policy };

    const cwd = (context?.sessionManager ?? sessionManager).getCwd();
    const isEdit = tool.name === "edit" && !userRules.onlyReads;
    const previews = isEdit ? await foresee(tool, call, input) : [];
    // Only the forecast knows where an edit moves a file to.
    const moves = (previews ?? []).flatMap(({ path, rename }) => [path, rename ?? path]);
    const named = [...new Set([...namedPaths(tool, input), ...moves])];
    const paths = [...new Set(named.flatMap((path) => fileOf(path, cwd)))];
    const current = (path: string) => editor.text(path);
    const read = () => Promise.all(paths.map(async (path) => ({ path, old: await current(path) })));
    const isPlain = previews?.every(({ op, rename }) => !rename && (op ?? "update") === "update");
    const diffOf = (file: string) => previews?.find(({ path }) => isPlain && resolve(cwd, path) === file)?.diff;
    const files = (await read()).map((file) => ({ ...file, diff: diffOf(file.path) }));
    const proposal = { call, tool: tool.name, input, cwd, userRules, files, named: previews && named };
    let before: Awaited<ReturnType<typeof read>> = [];
    const finish = async (result: object) => {
      const files = await Promise.all(before.map(async (file) => ({ ...file, new: await current(file.path) })));
      // Only the main agent's calls appear in OMP's own stream.
      const unseen = context?.sessionManager !== sessionManager;
      if (unseen || files.length)
        await daemon.call("ran", { call, tool: tool.name, cwd, files, result: unseen ? result : null });
    };
    try {
      editor.offer(await unlessAborted(daemon.call<Services>("approve", proposal), signal));
      before = await read();
      if (paths.length) await daemon.call("changing", { call, entry: sessionManager.getLeafId() ?? "", files: before });
      const approved = () => run(context && { ...context, acpApprovedArgs: structuredClone(input) });
      const isCommand = paths.length === 0 && !userRules.onlyReads;
      const result = await (isCommand ? editor.buffers.during(approved) : editor.change(tool.name, files, approved));
      await finish(result);
      return result;
    } catch (error) {
      await finish({ content: [{ type: "text", text: messageOf(error) }], isError: true });
      throw error;
    }
  });

  // The second layer, on OMP's public hooks: a call that would not come past the daemon is blocked,
  // and after one that has run unasked all the same, so is every other.
  let wasBypassed = false;
  return (pi) => {
    pi.on("tool_call", ({ toolCallId, toolName }, { sessionManager }) => {
      const isAsked = running.has(toolCallId) || isIntercepted(sessionManager, toolName);
      return isAsked && !wasBypassed ? undefined : { block: true, reason: UNASKED };
    });
    pi.on("tool_result", ({ toolCallId, isError }) => {
      wasBypassed ||= !isError && !running.has(toolCallId);
    });
  };
}

/** The preview that OMP's terminal shows of an edit. `null` if there is none. */
async function foresee(tool: Tool, call: string, input: unknown): Promise<Preview[] | null> {
  const { promise, resolve: finish } = Promise.withResolvers<Preview[]>();
  const stream = tool.openArgStream?.({
    toolCallId: `${call}-preview`,
    toolName: tool.name,
    emit: (batch) => {
      const { streaming, files } = batch as { streaming: boolean; files: Preview[] };
      if (!streaming) finish(files);
    },
  });
  if (!stream) return null;
  stream.push(JSON.stringify(input));
  stream.end(input);
  const previews = await Promise.race([promise, Bun.sleep(2000).then(() => null)]);
  stream.cancel();
  return previews;
}

/** The edit tool knows each of its own syntaxes. */
function namedPaths(tool: Tool, input: unknown): readonly string[] {
  if (tool.name !== "write" && tool.name !== "edit") return [];
  return tool.matcherPaths?.(input) ?? [(input as { path?: string }).path ?? "://"];
}

/** Nothing for an address that is no file. */
function fileOf(path: string, cwd: string): string[] {
  if (path.startsWith("file:///")) return [fileURLToPath(path)];
  return path.includes("://") ? [] : [resolve(cwd, path.replace(/^~(?=\/)/, homedir))];
}

function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(new Error("Cancelled before it was allowed"));
    signal?.addEventListener("abort", abort, { once: true });
    work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
    if (signal?.aborted) abort();
  });
}
