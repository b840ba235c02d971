// The editor's MCP servers, joined to the user's own for the life of this runtime.

import type { MCPServerConfig } from "@oh-my-pi/pi-coding-agent/mcp";
import { connectServers, connectUsersServers, type ServerStatus } from "./internals.ts";

/** Milliseconds that a runtime's first prompt waits for a server of the user's that has never been seen to start. */
const SHORT_PATIENCE = 10_000;
/** The same for one that has, and for one of the editor's. OMP itself gives up after 30 s. */
const LONG_PATIENCE = 35_000;

/** By each server's name: true if it has started, and false if it has kept a runtime waiting in vain. */
export type Starts = Record<string, boolean>;

type Pairs = { name: string; value: string }[];

export interface McpServer {
  name: string;
  type?: "http" | "sse";
  command?: string;
  args?: string[];
  env?: Pairs;
  url?: string;
  headers?: Pairs;
}

/** One server's start. OMP waits only a moment for it, and the first prompt needs its tools. */
class Start {
  readonly #began = Date.now();
  readonly #end = Promise.withResolvers<void>();
  #ended: number | undefined;
  hasConnected = false;
  failure: string | undefined;

  end(failure?: string): void {
    this.#ended = Date.now();
    this.hasConnected = failure === undefined;
    this.failure = failure;
    this.#end.resolve();
  }

  /** It has taken long, and has not connected. */
  get isInVain(): boolean {
    return !this.hasConnected && (this.#ended ?? Date.now()) - this.#began >= SHORT_PATIENCE;
  }

  async wait(patience: number): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    const timer = setTimeout(resolve, Math.max(0, this.#began + patience - Date.now()));
    await Promise.race([promise, this.#end.promise]);
    clearTimeout(timer);
  }
}

const starts = new Map<string, Start>();

export function noteServerStatus(status: ServerStatus): void {
  if (status.type === "connecting") {
    for (const name of status.serverNames) starts.set(name, new Start());
  }
  if (status.type === "connected") starts.get(status.serverName)?.end();
  if (status.type === "failed") starts.get(status.serverName)?.end(status.error);
}

/** What this runtime has seen so far, for those that come after it. */
export function seenStarts(): Starts {
  const decided = [...starts].filter(([, start]) => start.hasConnected || start.isInVain);
  return Object.fromEntries(decided.map(([name, start]) => [name, start.hasConnected]));
}

/**
 * Starts the editor's servers, and the user's too if `usersDirectory` is given. Then it waits for all, also for those
 * that OMP has started by itself. `problems` has a line for each that is late, and each of the editor's that failed.
 */
export async function startServers(editors: McpServer[], usersDirectory: string | null, earlier: Starts) {
  const problems: string[] = [];
  if (usersDirectory !== null) await connectUsersServers(usersDirectory);
  if (editors.length > 0) {
    const configurations = Object.fromEntries(editors.map((server) => [server.name, configuration(server)]));
    const isTaken = await connectServers(configurations, noteServerStatus);
    if (!isTaken) problems.push("The editor's MCP servers are not available with this OMP.");
  }
  const isEditors = (name: string) => editors.some((server) => server.name === name);
  await Promise.all([...starts].map(([name, start]) => start.wait(patienceFor(earlier[name], isEditors(name)))));
  for (const [name, { hasConnected, failure }] of starts) {
    if (hasConnected) continue;
    if (failure === undefined)
      problems.push(`The MCP server ${name} has not started yet. This turn goes on without it.`);
    else if (isEditors(name)) problems.push(`The MCP server ${name} is not available: ${failure}`);
  }
  return { problems, hasNewTools: starts.size > 0 };
}

function patienceFor(hasStartedBefore: boolean | undefined, isEditors: boolean): number {
  if (hasStartedBefore === false) return 0;
  return hasStartedBefore || isEditors ? LONG_PATIENCE : SHORT_PATIENCE;
}

function configuration({ type, command, args, env, url, headers }: McpServer): MCPServerConfig {
  if (command) return { type: "stdio", command, args, env: record(env) };
  return { type: type ?? "http", url: url ?? "", headers: record(headers) };
}

function record(pairs: Pairs = []): Record<string, string> {
  return Object.fromEntries(pairs.map(({ name, value }) => [name, value]));
}
