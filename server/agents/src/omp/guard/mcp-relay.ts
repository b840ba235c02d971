// Runs the MCP servers of the sandboxes, outside. An OMP inside reaches each as a server over HTTP, and the daemon
// is asked about every call.

import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import { createMCPToolName, loadAllMCPConfigs, MCPManager } from "@oh-my-pi/pi-coding-agent/mcp";
import { type Daemon, messageOf } from "../../pi_rpc/channel.ts";
import { type McpServer, withEditors } from "./mcp.ts";
import { Rules } from "./rules.ts";

/** They only read. */
const UNASKED = [
  "ping",
  "tools/list",
  "prompts/list",
  "prompts/get",
  "resources/list",
  "resources/read",
  "resources/templates/list",
];
const NO_SUCH_METHOD = -32601;
const FAILED = -32603;

interface NewClient {
  client: string;
  cwd: string;
  isTrusted: boolean;
  servers: McpServer[];
}

interface Client {
  manager: MCPManager;
  names: string[];
  /** Has the reason for each server that could not be started. */
  started: Promise<{ errors: Map<string, string> }>;
}

interface Message {
  id?: string | number;
  method: string;
  params?: Record<string, unknown>;
}

export class McpRelay {
  readonly #clients = new Map<string, Client>();
  readonly #rules: Rules;

  constructor(
    pi: ExtensionAPI,
    private readonly context: ExtensionContext,
    private readonly daemon: Daemon,
  ) {
    this.#rules = new Rules(pi, context);
    daemon.serve("addClient", async (wanted: NewClient) => {
      const client = this.#clients.get(wanted.client) ?? (await this.#start(wanted));
      this.#clients.set(wanted.client, client);
      return client.names;
    });
    daemon.serve("dropClient", async ({ client }: { client: string }) => {
      const manager = this.#clients.get(client)?.manager;
      this.#clients.delete(client);
      await manager?.disconnectAll();
    });
  }

  async #start({ cwd, isTrusted, servers }: NewClient): Promise<Client> {
    // The guard's own folder is no project.
    const found = await loadAllMCPConfigs(isTrusted ? cwd : import.meta.dir, { enableProjectConfig: isTrusted });
    const { configs, sources } = withEditors(found, servers);
    const manager = new MCPManager(cwd);
    manager.setAuthStorage(this.context.modelRegistry.authStorage);
    return { manager, names: Object.keys(configs), started: manager.connectServers(configs, sources) };
  }

  /** `path` is `/mcp/CLIENT/NUMBER`. */
  async serve(request: Request, path: string): Promise<Response> {
    const [, , name = "", number] = path.split("/");
    const client = this.#clients.get(name);
    const server = client?.names[Number(number)];
    if (!client || server === undefined) return new Response(null, { status: 404 });
    if (request.method !== "POST") return new Response(null, { status: 405 });
    const message = (await request.json()) as Message;
    if (message.id === undefined) return new Response(null, { status: 202 });
    const answer = await this.#answer(name, client, server, message, request.signal).catch((error) => ({
      error: { code: FAILED, message: messageOf(error) },
    }));
    return Response.json({ jsonrpc: "2.0", id: message.id, ...answer });
  }

  async #answer(name: string, client: Client, server: string, message: Message, signal: AbortSignal): Promise<object> {
    const { method, params: { _meta, ...params } = {} } = message;
    if (![...UNASKED, "initialize", "tools/call"].includes(method)) {
      return { error: { code: NO_SUCH_METHOD, message: "Method not found" } };
    }
    const failure = (await client.started).errors.get(server);
    if (failure) throw new Error(failure);
    const { transport, capabilities, serverInfo, instructions } = await client.manager.waitForConnection(server);
    if (method === "initialize") {
      const offered = Object.entries(capabilities).filter(([kind]) => ["tools", "prompts", "resources"].includes(kind));
      const withoutNews = Object.fromEntries(offered.map(([kind]) => [kind, {}]));
      return {
        result: { protocolVersion: params.protocolVersion, capabilities: withoutNews, serverInfo, instructions },
      };
    }
    if (method === "tools/call") {
      const tool = createMCPToolName(server, String(params.name));
      const rule = this.#rules.of(tool, params.arguments);
      await this.daemon.call("relayedCall", { client: name, tool, input: params.arguments ?? {}, rule });
    }
    return { result: await transport.request(method, params, { signal }) };
  }
}
