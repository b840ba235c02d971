// The editor's MCP servers, joined to the user's own for the life of this runtime.

import type { MCPServerConfig } from "@oh-my-pi/pi-coding-agent/mcp";
import { noteServer } from "./door.ts";
import { connectServers, connectUsersServers, type ServerStatus } from "./internals.ts";

/** Milliseconds that the first prompt waits for one of the user's servers. A slower one joins later. */
const USERS_PATIENCE = 3000;
/** The same for one of the editor's. OMP itself gives up after 30 s. */
const EDITORS_PATIENCE = 35_000;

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

/** OMP waits only a moment for a server, and the first prompt needs its tools. This waits for the slower ones. */
class Connections {
  readonly failures = new Map<string, string>();
  readonly #ended = new Set<string>();
  #starting: string[] = [];
  #onChange = () => {};

  readonly note = (status: ServerStatus): void => {
    if (status.type === "connecting") this.#starting = status.serverNames;
    if (status.type === "connected" || status.type === "failed") this.#ended.add(status.serverName);
    if (status.type === "failed") this.failures.set(status.serverName, status.error);
    this.#onChange();
  };

  /** Returns whether there was any server to wait for. */
  async settle(patience: number): Promise<boolean> {
    const { promise, resolve } = Promise.withResolvers<void>();
    const timer = setTimeout(resolve, patience);
    this.#onChange = () => {
      if (this.#starting.every((name) => this.#ended.has(name))) resolve();
    };
    this.#onChange();
    await promise;
    clearTimeout(timer);
    return this.#starting.length > 0;
  }
}

/** The user's servers start too if `usersDirectory` is given. `problems` has a line for each of the editor's that failed. */
export async function startServers(editors: McpServer[], usersDirectory: string | null) {
  const problems: string[] = [];
  let hasNewTools = false;
  if (usersDirectory !== null) {
    const users = new Connections();
    await connectUsersServers(usersDirectory, users.note);
    hasNewTools = await users.settle(USERS_PATIENCE);
  }
  if (editors.length > 0) {
    for (const server of editors) noteServer(server);
    const connections = new Connections();
    const configurations = Object.fromEntries(editors.map((server) => [server.name, configuration(server)]));
    const isTaken = await connectServers(configurations, connections.note);
    if (!isTaken) problems.push("The editor's MCP servers are not available with this OMP.");
    const hasStartedAny = await connections.settle(EDITORS_PATIENCE);
    if (hasStartedAny) hasNewTools = true;
    for (const [name, error] of connections.failures) {
      problems.push(`The MCP server ${name} is not available: ${error}`);
    }
  }
  return { problems, hasNewTools };
}

function configuration({ type, command, args, env, url, headers }: McpServer): MCPServerConfig {
  if (command) return { type: "stdio", command, args, env: record(env) };
  return { type: type ?? "http", url: url ?? "", headers: record(headers) };
}

function record(pairs: Pairs = []): Record<string, string> {
  return Object.fromEntries(pairs.map(({ name, value }) => [name, value]));
}
