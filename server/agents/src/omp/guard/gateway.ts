// The OMP outside the sandboxes. On a Unix socket for each, it makes their requests to the models, with the user's logins.

import { rmSync } from "node:fs";
import type { Api, Model } from "@oh-my-pi/pi-ai";
import { createAuthGatewayRouter } from "@oh-my-pi/pi-ai/auth-gateway";
import { PROVIDER_DESCRIPTORS } from "@oh-my-pi/pi-catalog/provider-models";
import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import { getAllProvidersInfo } from "@oh-my-pi/pi-coding-agent/capability";
import { all as allSettings } from "@oh-my-pi/pi-coding-agent/config/registry";
import type { Daemon } from "../../pi_rpc/channel.ts";
import { metered } from "./cost.ts";
import { McpRelay } from "./mcp-relay.ts";

/** These only answer. A provider with any other could run an agent of its own out here, with tools. */
const PLAIN_APIS = [
  "openai-completions",
  "openai-responses",
  "openai-codex-responses",
  "azure-openai-responses",
  "openrouter",
  "anthropic-messages",
  "bedrock-converse-stream",
  "google-generative-ai",
  "google-vertex",
  "google-interactions",
  "kiro-api",
  "ollama-chat",
];
/** Milliseconds that a list of models waits for those that OMP is still looking for. */
const DISCOVERY_PATIENCE = 5000;
const LARGEST_REQUEST = 512 * 1024 * 1024;

/** The daemon knows the refusal by these words, which are also OMP's. */
const CAPPED = { error: { type: "cost_cap", message: "Cost cap reached" } };

/** In dollars. */
interface Budget {
  client?: string;
  cap: number | null;
  spent: number;
}

const isPlain = (model: Model<Api>) => PLAIN_APIS.includes(model.api);

export function serveGateway(pi: ExtensionAPI, context: ExtensionContext, daemon: Daemon): void {
  const registry = context.modelRegistry;
  const listModels = () => registry.getAvailable().filter(isPlain);
  const resolveModel = (name: string) => listModels().find(({ provider, id }) => `${provider}/${id}` === name);
  // As a client, a caller cannot set the provider's headers.
  const client = {
    name: "sandbox",
    limitsModels: true,
    allows: isPlain,
    allowsProvider: () => true,
    credentialSessionId: (_: string, session: string) => session,
    retain: () => () => {},
  };
  const relay = new McpRelay(pi, context, daemon);

  const serve = (socket: string) => {
    const budget: Budget = { cap: null, spent: 0 };
    const storage = metered(registry.authStorage, (dollars) => {
      if (budget.cap === null) return;
      budget.spent += dollars;
      void daemon.call("relayedCost", { client: budget.client, dollars });
    });
    const router = createAuthGatewayRouter({ storage, resolveModel, listModels });
    const fetch = async (request: Request): Promise<Response> => {
      const { pathname } = new URL(request.url);
      const route = `${request.method} ${pathname}`;
      if (route === "GET /v1/pi/models") {
        await Promise.race([registry.awaitBackgroundRefresh(), Bun.sleep(DISCOVERY_PATIENCE)]);
      } else if (route !== "POST /v1/pi/stream") {
        return pathname.startsWith("/mcp/") ? relay.serve(request, pathname) : new Response(null, { status: 404 });
      } else if (budget.cap !== null && budget.spent >= budget.cap) {
        return Response.json(CAPPED, { status: 400 });
      }
      return router.route(request, client.name, client);
    };
    const server = Bun.serve({ unix: socket, maxRequestBodySize: LARGEST_REQUEST, idleTimeout: 0 as never, fetch });
    return { server, budget };
  };
  const served = new Map<string, ReturnType<typeof serve>>();
  daemon.serve("serveSandbox", async ({ socket }: { socket: string }) => {
    await served.get(socket)?.server.stop(true);
    rmSync(socket, { force: true });
    served.set(socket, serve(socket));
  });
  daemon.serve("capSandbox", ({ socket, client, cap, spent }: Budget & { socket: string }) => {
    const budget = served.get(socket)?.budget;
    if (!budget) throw new Error("the sandbox has no socket");
    Object.assign(budget, { client, cap, spent: Math.max(spent, budget.spent) });
  });

  daemon.serve("describe", () => {
    const models = listModels();
    const first = context.model && isPlain(context.model) ? context.model : models[0];
    if (!first) throw new Error("each of your providers runs an agent of its own, which no sandbox would hold");
    const providers = new Set([...models.map(({ provider }) => provider), ...registry.getDiscoverableProviders()]);
    return {
      settings: usersSettings(pi),
      providers: [...providers],
      unused: modelProviders().filter((name) => !providers.has(name)),
      first: [first.provider, definitionOf(first)],
    };
  });
}

/** Those that can be turned off by name. The same setting turns off the web search, and sources of rules such as `cursor`. */
function modelProviders(): string[] {
  const others = ["web", "local", ...getAllProvidersInfo().map(({ id }) => id)];
  return PROVIDER_DESCRIPTORS.map(({ providerId }) => providerId).filter((name) => !others.includes(name));
}

function usersSettings({ pi: { settings } }: ExtensionAPI): [readonly string[], unknown][] {
  const own = allSettings().filter((setting) => ["global", "env"].includes(setting.provenance(settings)));
  const harmless = own.filter((setting) => !setting.isCredential && setting.segments[0] !== "auth");
  return harmless.map((setting) => [setting.segments, setting.get(settings)]);
}

/** As `models.yml` has it. */
function definitionOf({ id, name, api, reasoning, thinking, input, cost, contextWindow, maxTokens }: Model<Api>) {
  const limits = { contextWindow: contextWindow ?? undefined, maxTokens: maxTokens ?? undefined };
  return { id, name, api, reasoning, thinking, input, cost, ...limits };
}
