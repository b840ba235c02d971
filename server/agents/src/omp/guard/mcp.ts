// The editor's MCP servers, joined to the user's own for the life of this runtime.

import type { SourceMeta } from "@oh-my-pi/pi-coding-agent/capability";
import type { MCPManager, MCPServerConfig } from "@oh-my-pi/pi-coding-agent/mcp";
import { provide } from "./discovery.ts";
import { omp } from "./exports.ts";
import { launchDirectory } from "./runtime.ts";

/** Milliseconds that a runtime's first prompt waits for a server of the user's that has never been seen to start. */
const SHORT_PATIENCE = 10_000;
/** The same for one that has, and for one of the editor's. OMP itself gives up after 30 s. */
const LONG_PATIENCE = 35_000;
/** Milliseconds that OMP gets to begin with the user's servers, once it has moved into the project. */
const DISCOVERY_PATIENCE = 1000;
const LOOK_MS = 5;

/** By each server's name: true if it has started, and false if it has kept a runtime waiting in vain. */
export type ServerStarts = Record<string, boolean>;

type Servers = { configs: Record<string, MCPServerConfig>; sources: Record<string, SourceMeta> };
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

/** How many servers OMP has found for the user, once it has looked in the project. `undefined` where it starts there. */
let usersServers: Promise<number> | undefined;

/** OMP starts the user's servers again when it moves into the project, so none need start before. */
export function putOffUsersServers(): void {
  const { promise, resolve } = Promise.withResolvers<number>();
  usersServers = promise;
  provide("mcps", async (found, cwd) => {
    const users = found.filter((server) => server._source.level !== "project");
    if (cwd === launchDirectory) return users.map((server) => ({ ...server, enabled: false }));
    resolve(users.length);
    return [];
  });
}

/**
 * Starts the editor's servers, and waits for all, also for those that OMP has started by itself.
 * `problems` has a line for each that is late, and for each of the editor's that has failed.
 */
export async function startServers(editors: McpServer[], earlier: ServerStarts) {
  const problems: string[] = [];
  const starts: ServerStarts = {};
  const manager = omp.MCPManager?.instance() as MCPManager | undefined;
  if (!manager) {
    if (editors.length > 0) problems.push("The editor's MCP servers are not available with this OMP.");
    return { problems, starts, hasNewTools: false };
  }
  await awaitDiscovery(manager);
  const began = Date.now();
  const { configs, sources } = withEditors({ configs: {}, sources: {} }, editors);
  if (editors.length > 0) await manager.connectServers(configs, sources);

  const isEditors = (name: string) => editors.some((server) => server.name === name);
  const isAwaited = (name: string) => Date.now() - began < patienceFor(earlier[name], isEditors(name));
  let status = await manager.waitForStartup(1);
  while (status.pending.some(isAwaited)) {
    await Bun.sleep(LOOK_MS);
    status = await manager.waitForStartup(1);
  }
  for (const name of status.connected) starts[name] = true;
  for (const name of status.pending) {
    starts[name] = false;
    problems.push(`The MCP server ${name} has not started yet. This turn goes on without it.`);
  }
  for (const { name, error } of status.failed) {
    if (isEditors(name)) problems.push(`The MCP server ${name} is not available: ${error}`);
  }
  return { problems, starts, hasNewTools: status.connected.length > 0 };
}

/** The names of the servers that have started by now. */
export function startedServers(): string[] {
  return omp.MCPManager?.instance()?.getConnectedServers() ?? [];
}

async function awaitDiscovery(manager: MCPManager): Promise<void> {
  const deadline = Date.now() + DISCOVERY_PATIENCE;
  const count = await Promise.race([usersServers ?? 0, Bun.sleep(DISCOVERY_PATIENCE).then(() => 0)]);
  while (count > 0 && manager.getAllServerNames().length === 0 && Date.now() < deadline) await Bun.sleep(LOOK_MS);
}

/** These servers, and the editor's, which go before one of the same name. */
export function withEditors(found: Servers, servers: McpServer[]): Servers {
  const configs = { ...found.configs };
  const sources = { ...found.sources };
  for (const server of servers) {
    configs[server.name] = configuration(server);
    sources[server.name] = { provider: "acp", providerName: "Editor", path: server.name, level: "project" };
  }
  return { configs, sources };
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
