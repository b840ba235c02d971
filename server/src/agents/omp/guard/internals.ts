// Everything in OMP that the guard patches or reaches past its extension API, each with the promise that it carries.
// None of it is trusted for being here: the daemon's trial of each executable looks for the effect.

import type { AgentSession, ExtensionAPI, ExtensionToolWrapper } from "@oh-my-pi/pi-coding-agent";
import type { SourceMeta } from "@oh-my-pi/pi-coding-agent/capability";
import type {} from "@oh-my-pi/pi-coding-agent/tools/context";
import type { Daemon } from "../../pi_rpc/channel.ts";

export type Omp = ExtensionAPI["pi"] & {
  ExtensionToolWrapper: typeof ExtensionToolWrapper;
  core: Partial<typeof import("@oh-my-pi/pi-agent-core")>;
  capability: typeof import("@oh-my-pi/pi-coding-agent/capability");
  mcp: typeof import("@oh-my-pi/pi-coding-agent/mcp");
  approval: typeof import("@oh-my-pi/pi-coding-agent/tools/approval");
};
export type Tool = ExtensionToolWrapper & Partial<NonNullable<ReturnType<AgentSession["getToolByName"]>>>;
export type Execute = ExtensionToolWrapper["execute"];
export type Discovered = { _source: SourceMeta; content?: string; kind?: string };

export function mainSession(omp: Omp): AgentSession {
  const session = omp.AgentRegistry.global().get("Main")?.session;
  if (!session) throw new Error("OMP has no main session");
  return session;
}

/**
 * Promise: in `ask`, nothing is written or run unasked. A hook cannot do this: it has a time limit, other extensions
 * may change the call after it, and OMP would ask again. The result says whether an agent's tool goes through `around`.
 */
export function interceptTools(
  omp: Omp,
  around: (tool: Tool, run: Execute, ...call: Parameters<Execute>) => ReturnType<Execute>,
): (history: object, tool: string) => boolean {
  const tools = omp.ExtensionToolWrapper.prototype;
  const { execute } = tools;
  const intercepted: Execute = function (this: Tool, ...call) {
    return around(this, execute.bind(this), ...call);
  };
  tools.execute = intercepted;
  return (history, tool) => {
    const agents = omp.AgentRegistry.global().list();
    const session = agents.find((agent) => agent.session?.sessionManager === history)?.session ?? mainSession(omp);
    return session.getToolByName(tool)?.execute === intercepted;
  };
}

/** Promise: a write that was allowed does not change what is asked. Settings are those that the runtime began with. */
export function freezeSettings(omp: Omp): void {
  Object.assign(omp.Settings.prototype, { startWatching() {}, async reloadFromDisk() {} });
}

/** Promise: no setting of the project applies. OMP reads `.omp/config.yml` past its discovery. */
export function ignoreProjectSettings(omp: Omp): void {
  omp.Settings.prototype.reloadForCwd = async () => {};
}

/** Promises: no code of the project loads, and its instructions bring in nothing from outside. */
export function filterDiscovery(
  omp: Omp,
  filter: (kind: string, load: () => Promise<Discovered[]>) => Promise<Discovered[]>,
): void {
  for (const kind of omp.capability.listCapabilities()) {
    for (const provider of omp.capability.getCapability<Discovered>(kind)?.providers ?? []) {
      const load = provider.load.bind(provider);
      provider.load = async (context) => ({ items: await filter(kind, async () => (await load(context)).items) });
    }
  }
}

/** Promise: an `@path` mention reads only inside the thread's directories. OMP looks at a file this way first. */
export function beforeFileIsRead(admit: (path: string) => Promise<unknown>): void {
  const files = Object.getPrototypeOf(Bun.file("/"));
  const { stat } = files;
  files.stat = async function (this: Bun.BunFile) {
    const status = await stat.call(this);
    await admit(this.name ?? "");
    return status;
  };
}

/** Promise: no secret reaches an editor. A refreshed token or a command's output is in no file that the daemon reads. */
export function reportKeys(omp: Omp, daemon: Daemon): void {
  const registry = omp.ModelRegistry.prototype;
  for (const [name, { value: resolve }] of Object.entries(Object.getOwnPropertyDescriptors(registry))) {
    if (!name.includes("ApiKey") || resolve?.constructor.name !== "AsyncFunction") continue;
    Reflect.set(registry, name, async function (this: unknown, ...parameters: unknown[]) {
      const resolved = await resolve.apply(this, parameters);
      if (resolved?.headers) await daemon.call("headers", { headers: resolved.headers });
      await daemon.reportSecret(resolved?.apiKey ?? resolved);
      return resolved;
    });
  }
}

/** Promise: no turn is lost. OMP's exit note hangs on the last entry that it knows, and would hide later turns. */
export function keepQuietAtExit(session: AgentSession): void {
  const history = session.sessionManager;
  const append = history.appendCustomEntry.bind(history);
  history.appendCustomEntry = (kind, data) =>
    kind === "session_exit" && !session.isStreaming ? "" : append(kind, data);
}

/** Promise: no turn is lost. A job's report starts a turn, which must wait for those of other runtimes, and follow them. */
export function beforeJobReports(session: AgentSession, awaitTurn: () => Promise<unknown>): void {
  const queue = session.yieldQueue;
  const enqueue = queue.enqueueWithReceipt.bind(queue);
  queue.enqueueWithReceipt = async (kind, entry) => {
    if (!session.isStreaming) await awaitTurn();
    return enqueue(kind, entry);
  };
}

/** The user's MCP servers see the project as their directory and their root, though OMP has started elsewhere. */
export function moveServers(manager: object, cwd: string): void {
  Reflect.set(manager, "cwd", cwd);
}

/**
 * Only a speed-up. Once started, OMP looks for new models, which blocks it for a third of a second. Put off a little,
 * that passes while the user types or the provider thinks.
 */
export function putOffModelRefresh(omp: Omp): void {
  const registry = omp.ModelRegistry.prototype;
  const { refresh, refreshInBackground } = registry;
  registry.refreshInBackground = function (...strategy) {
    registry.refreshInBackground = refreshInBackground;
    // From within, so that whatever awaits the refresh still does.
    registry.refresh = (...options) => Bun.sleep(500).then(() => refresh.apply(this, options));
    refreshInBackground.apply(this, strategy);
    registry.refresh = refresh;
  };
}

/** Only a speed-up. To let other work in, OMP sleeps 20 ms before each step, and again and again while it streams. */
export function yieldWithoutSleeping({ core: { YieldGate } }: Omp): void {
  if (!YieldGate?.prototype.yieldIfDue) return;
  const gate = new YieldGate({ intervalMs: 5, sleep: () => new Promise((resolve) => setImmediate(resolve)) });
  YieldGate.prototype.yieldIfDue = gate.yieldIfDue.bind(gate);
}
