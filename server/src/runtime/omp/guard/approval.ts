// Above read-only: every tool call, a subagent's too, waits for the daemon's word.

import { resolve } from "node:path";
import type { Omp, Preview, Tool, ToolResult } from "@oh-my-pi/pi-coding-agent";
import { type Daemon, messageOf } from "../../family/channel.ts";
import { type Editor, onDisk, type Services } from "./editor.ts";
import { mainSession } from "./threads.ts";

export function askBeforeTools(omp: Omp, daemon: Daemon, editor: Editor): void {
  const tools = omp.ExtensionToolWrapper.prototype;
  const { execute } = tools;
  const { resolveApproval } = omp.approval;

  tools.execute = async function (call, input, signal, onUpdate, context) {
    // A subagent's own settings approve everything, so the user's are the main agent's.
    const { settings, sessionManager } = mainSession(omp);
    const rules = settings.get("tools.approval") ?? {};
    const byRules = resolveApproval(this, input, "always-ask", rules);
    const bySettings = resolveApproval(this, input, settings.get("tools.approvalMode"), rules);
    // The user has just allowed the `write` to `xd://` through which this tool is called.
    if (context?.xdevApproved && byRules.source === "mode")
      return execute.call(this, call, input, signal, onUpdate, context);
    const standing = { onlyReads: byRules.tier === "read", byRules: byRules.policy, bySettings: bySettings.policy };

    const cwd = (context?.sessionManager ?? sessionManager).getCwd();
    const paths = changedPaths(this.name, input).map((path) => resolve(cwd, path));
    // A write replaces the editor's buffer. An edit starts from the file.
    const current = (path: string) => (this.name === "write" ? editor.text(path) : onDisk(path));
    const read = () => Promise.all(paths.map(async (path) => ({ path, old: await current(path) })));
    const diffs =
      standing.byRules === "prompt" && this.name === "edit" ? await foresee(this, call, input, cwd, paths) : {};
    const files = (await read()).map((file) => ({ ...file, diff: diffs[file.path] }));
    const proposal = { call, tool: this.name, input, cwd, standing, files };

    const finish = async (result: ToolResult, files: object[]) => {
      // Only the main agent's calls appear in OMP's own stream.
      const unseen = context?.sessionManager !== sessionManager;
      if (unseen || files.length)
        await daemon.call("ran", { call, tool: this.name, cwd, files, result: unseen ? result : null });
    };
    try {
      editor.offer(await unlessAborted(daemon.call<Services>("approve", proposal), signal));
      const before = await read();
      const approved = context && { ...context, acpApprovedArgs: structuredClone(input) };
      const result = await execute.call(this, call, input, signal, onUpdate, approved);
      await finish(result, await Promise.all(before.map(async (file) => ({ ...file, new: await current(file.path) }))));
      return result;
    } catch (error) {
      await finish({ content: [{ type: "text", text: messageOf(error) }], isError: true }, []);
      throw error;
    }
  };
}

/** The preview that OMP's terminal shows of an edit, by path. Empty unless diffs of `paths` would show all that it does. */
async function foresee(
  tool: Tool,
  call: string,
  input: object,
  cwd: string,
  paths: string[],
): Promise<Record<string, string | undefined>> {
  const { promise, resolve: finish } = Promise.withResolvers<Preview[]>();
  const stream = tool.openArgStream?.({
    toolCallId: `${call}-preview`,
    emit: ({ streaming, files }) => streaming || finish(files),
  });
  if (!stream) return {};
  stream.push(JSON.stringify(input));
  stream.end(input);
  const previews = await Promise.race([promise, Bun.sleep(2000).then(() => [])]);
  stream.cancel();
  const isPlain = ({ path, op, rename }: Preview) =>
    !rename && (op ?? "update") === "update" && paths.includes(resolve(cwd, path));
  return Object.fromEntries(
    (previews.every(isPlain) ? previews : []).map(({ path, diff }) => [resolve(cwd, path), diff]),
  );
}

function changedPaths(tool: string, input: { path?: unknown; input?: unknown }): string[] {
  if (tool !== "write" && tool !== "edit") return [];
  if (typeof input.path === "string") return input.path.includes("://") ? [] : [input.path];
  const headers = String(input.input).matchAll(/^\[(.+)#\w+\]\s*$/gm);
  return [...new Set([...headers].map((header) => header[1] ?? ""))];
}

function unlessAborted<T>(work: Promise<T>, signal: AbortSignal | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = () => reject(new Error("Cancelled before it was allowed"));
    signal?.addEventListener("abort", abort, { once: true });
    work.then(resolve, reject).finally(() => signal?.removeEventListener("abort", abort));
    if (signal?.aborted) abort();
  });
}
