// The editor's MCP servers, joined to the user's own for the life of this runtime.

import type { AgentSession } from "@oh-my-pi/pi-coding-agent";
import type { MCPServerConfig } from "@oh-my-pi/pi-coding-agent/mcp";
import { messageOf } from "../../pi_rpc/channel.ts";
import { moveServers, type Omp } from "./internals.ts";

/** Milliseconds that the first prompt waits for one of the user's servers. A slower one joins later. */
const PATIENCE = 3000;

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

/** Returns a line for each server that could not be reached. */
export async function connectServers(
  { mcp: { MCPManager } }: Omp,
  session: AgentSession,
  servers: McpServer[],
  startsUsers: boolean,
): Promise<string[]> {
  const manager = MCPManager.instance() ?? new MCPManager(session.sessionManager.getCwd());
  if (startsUsers) {
    moveServers(manager, session.sessionManager.getCwd());
    await manager.discoverAndConnect({ enableProjectConfig: false, filterExa: false });
    const connected = manager
      .getAllServerNames()
      .map((name) => manager.waitForConnection(name).then(() => manager.refreshServerTools(name)));
    await Promise.race([Promise.allSettled(connected), Bun.sleep(PATIENCE)]);
  }
  if (servers.length === 0 && !(startsUsers && manager.getAllServerNames().length > 0)) return [];
  const byName = <T>(describe: (server: McpServer) => T) =>
    Object.fromEntries(servers.map((server) => [server.name, describe(server)]));
  const source = ({ name }: McpServer) =>
    ({ provider: "acp", providerName: "Editor", path: name, level: "project" }) as const;
  const { errors } = await manager.connectServers(byName(configuration), byName(source));

  const problems = await Promise.all(
    servers.map(async ({ name }) => {
      try {
        // OMP only waits a moment for a server, and the first prompt needs its tools.
        await manager.waitForConnection(name);
        await manager.refreshServerTools(name);
        return [];
      } catch (error) {
        return [`The MCP server ${name} is not available: ${errors.get(name) ?? messageOf(error)}`];
      }
    }),
  );
  await session.refreshMCPTools(manager.getTools());
  return problems.flat();
}

function configuration({ type, command, args, env, url, headers }: McpServer): MCPServerConfig {
  const record = (pairs: Pairs = []) => Object.fromEntries(pairs.map(({ name, value }) => [name, value]));
  return command
    ? { type: "stdio", command, args, env: record(env) }
    : { type: type ?? "http", url: url ?? "", headers: record(headers) };
}
