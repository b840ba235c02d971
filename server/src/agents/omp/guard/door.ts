// In the mode `sandbox`: every program that OMP starts is replaced by a door to the thread's sandbox.
// The kernel refuses one that is started in any other way.

import { AsyncLocalStorage } from "node:async_hooks";
import type { Daemon } from "../../pi_rpc/channel.ts";
import { refuse } from "./credentials.ts";
import { vetMessages } from "./language-servers.ts";
import { keepServicesInside } from "./services.ts";

// Not imported: an import fixes a module's functions before they can be replaced.
const fs: typeof import("node:fs") = require("node:fs");

export interface Options {
  cmd: string[];
  cwd?: string;
  env?: Record<string, string | undefined>;
  stdin?: unknown;
  stdout?: unknown;
  stdio?: unknown[];
}

interface Shared {
  /** The tool call that the present code runs for. */
  calls: AsyncLocalStorage<{ tool: string; proxy: string | null }>;
  /** The words of the user's and the editor's MCP servers, each as JSON. */
  servers: Set<string>;
}

/** The preload and the extension each have their own instance of this module. */
const holder = globalThis as { ompAcpDoor?: Shared };
holder.ompAcpDoor ??= { calls: new AsyncLocalStorage(), servers: new Set() };
export const { calls } = holder.ompAcpDoor;
const { servers } = holder.ompAcpDoor;

/** This MCP server is to run outside the sandbox. */
export function noteServer({ command, args }: { command?: string; args?: string[] }): void {
  if (command) servers.add(JSON.stringify([command, ...(args ?? [])]));
}

export function spawnThroughDoor(daemon: Daemon, door: string[]): void {
  const { spawn, spawnSync } = Bun;
  const temporaryFolder = `${process.env.TMPDIR}/`;

  const replaced = (options: Options, isServer: boolean) => {
    // OMP would run what a shell writes for it, such as the user's functions, inside the runtime.
    if (calls.getStore()?.tool === "bash" && !isServer && !options.env?.OMP_DAEMON_RUNTIME_DIR) refuse();
    // OMP looks for a graphics card as it opens a thread. That is not worth a sandbox, which binds the runtime to the thread.
    if (!calls.getStore() && options.cmd.join(" ") === "lspci") refuse();
    const ticket = crypto.randomUUID();
    const scriptAt = options.cmd.findIndex((word) => word.startsWith(temporaryFolder) && word.endsWith(".py"));
    const announcement = {
      ticket,
      words: options.cmd,
      cwd: options.cwd ?? process.cwd(),
      variables: changedVariables(options.env ?? {}),
      script: scriptAt < 0 ? null : [scriptAt, fs.readFileSync(options.cmd[scriptAt] ?? "", "utf8")],
      isServer,
      mayPause: !options.env?.OMP_DAEMON_RUNTIME_DIR,
    };
    // If this fails, the door says so.
    daemon.call("spawn", announcement).catch(() => {});
    return { ...withoutOurStreams(options), cmd: [...door, ticket], cwd: "/", env: {}, argv0: undefined };
  };
  const spawnInside = (options: Options) => spawn(replaced(options, false) as never);
  const asService = keepServicesInside(spawnInside, () => (calls.getStore()?.tool ?? "task") !== "task");

  Reflect.set(Bun, "spawn", (first: string[] | Options, second?: Options) => {
    const options = optionsOf(first, second);
    if (servers.has(JSON.stringify(options.cmd))) return spawn(replaced(options, true) as never);
    const child = asService(options) ?? spawnInside(options);
    if (options.stdin === "pipe" && calls.getStore()?.tool !== "eval") vetMessages(child, daemon);
    return child;
  });
  Reflect.set(Bun, "spawnSync", (first: string[] | Options, second?: Options) =>
    spawnSync(replaced(optionsOf(first, second), false) as never),
  );
  refuseWorkers();
  openBridge(daemon);
}

function optionsOf(first: string[] | Options, second?: Options): Options {
  return Array.isArray(first) ? { ...second, cmd: first } : first;
}

/** The sandbox has variables of its own, with no secret among them. */
function changedVariables(variables: Record<string, string | undefined>): Record<string, string> {
  const changed: Record<string, string> = {};
  for (const [name, value] of Object.entries(variables)) {
    if (value !== undefined && value !== process.env[name]) changed[name] = value;
  }
  return changed;
}

/** The runtime's own input and output are its line to the daemon. */
function withoutOurStreams(options: Options): Options {
  const closed = (stream: unknown) => (["inherit", 0, 1].includes(stream as never) ? "ignore" : stream);
  return {
    ...options,
    stdin: closed(options.stdin),
    stdout: closed(options.stdout),
    stdio: options.stdio?.map(closed),
  };
}

/** If `eval` cannot start its process, it runs the model's code on a thread. Only one thread is known to be harmless. */
function refuseWorkers(): void {
  globalThis.Worker = new Proxy(Worker, {
    construct(usual, given) {
      const name = `${given[0]} ${given[1]?.argv ?? ""}`;
      if (!/(__omp_worker_terminal_output|\/terminal-output-worker\.ts )$/.test(name)) refuse();
      return Reflect.construct(usual, given);
    },
  });
}

/** Python's `eval` calls tools through a server of OMP's, which checks a token. Those calls are judged like any other. */
function openBridge(daemon: Daemon): void {
  const { serve } = Bun;
  Reflect.set(Bun, "serve", (options: never) => {
    const server = serve(options);
    if (calls.getStore()?.tool === "eval") daemon.call("listening", { port: server.port }).catch(() => {});
    return server;
  });
}
