// OMP keeps services in a process of its own, its broker, and talks to that over a Unix socket.
// In the mode `sandbox` the broker runs inside, and the user's own broker must never be reached.

import type { Options } from "./door.ts";
import { BROKER_SOCKET, connections } from "./service-jobs.ts";

// Not imported: an import fixes a module's functions before they can be replaced.
const fs: typeof import("node:fs") = require("node:fs");
const net: typeof import("node:net") = require("node:net");
const { Duplex }: typeof import("node:stream") = require("node:stream");

/** Gives the broker the token that OMP will send, and starts it. */
const START =
  'mkdir -p "$OMP_DAEMON_RUNTIME_DIR" && printf %s "$0" >"$OMP_DAEMON_RUNTIME_DIR/broker.token" && exec "$@"';
/** Joins its input and output to the broker's socket, once that is there. */
const RELAY = `
const connect = (tries) => {
  const socket = require("node:net").connect(process.env.SOCKET);
  socket.once("error", () => (tries > 0 ? setTimeout(connect, 25, tries - 1) : process.exit(1)));
  socket.once("connect", () => {
    socket.on("close", () => process.exit(0));
    process.stdin.pipe(socket).pipe(process.stdout);
  });
};
connect(800);`;

type Start = (options: Options) => Bun.Subprocess;

/** Returns what starts a broker inside. That gives `undefined` for any other program. */
export function keepServicesInside(start: Start, isInCall: () => boolean) {
  useOwnFolder(isInCall);
  /** The folder inside of each running broker, by the folder that OMP has for it. */
  const folders = new Map<string, string>();

  const { createConnection } = net;
  const connect = (...given: [{ path?: string }]) => {
    const path = given[0]?.path;
    if (typeof path !== "string" || !path.endsWith(BROKER_SOCKET)) return createConnection(...(given as [never]));
    const inside = folders.get(path.slice(0, -BROKER_SOCKET.length));
    // OMP then starts a broker, and tries again.
    if (!inside) throw new Error("no broker is running");
    const socket = relayTo(inside + BROKER_SOCKET, start);
    connections.ompAcpWatchBroker?.(path, socket);
    return socket;
  };
  Object.assign(net, { createConnection: connect, connect });

  return (options: Options): Bun.Subprocess | undefined => {
    const folder = options.env?.OMP_DAEMON_RUNTIME_DIR;
    if (!folder) return undefined;
    const inside = `/tmp/.services-${crypto.randomUUID()}`;
    const token = fs.readFileSync(`${folder}/broker.token`, "utf8");
    const env = { ...options.env, OMP_DAEMON_RUNTIME_DIR: inside };
    const broker = start({ ...options, cmd: ["sh", "-c", START, token, ...options.cmd], env });
    folders.set(folder, inside);
    void broker.exited.then(() => folders.get(folder) === inside && folders.delete(folder));
    return broker;
  };
}

/**
 * OMP names a broker's folder by a hash of the project. The kernel closes that one, where the user's own broker has its
 * token, so the project gets the hash of the directory in which the runtime has started.
 */
function useOwnFolder(isInCall: () => boolean): void {
  const launchDirectory = process.cwd();
  const { wyhash } = Bun.hash;
  Bun.hash.wyhash = (text, seed) => {
    const isProject = isInCall() && text === process.cwd();
    return wyhash(isProject ? launchDirectory : text, seed ?? 0n);
  };
}

/** As much of a socket as OMP uses. */
function relayTo(path: string, start: Start) {
  const env = { BUN_BE_BUN: "1", SOCKET: path, OMP_DAEMON_RUNTIME_DIR: "relay" };
  const relay = start({ cmd: [process.execPath, "-e", RELAY], cwd: "/", env, stdin: "pipe", stdout: "pipe" });
  const input = relay.stdin as Bun.FileSink;
  const socket = new Duplex({
    read() {},
    write(bytes, _, done) {
      input.write(bytes);
      Promise.resolve(input.flush()).then(() => done(), done);
    },
    destroy(error, done) {
      relay.kill();
      done(error);
    },
  });
  const copyOutput = async () => {
    for await (const bytes of relay.stdout as ReadableStream<Uint8Array>) socket.push(bytes);
  };
  void copyOutput().finally(() => socket.destroy());
  setImmediate(() => socket.emit("connect"));
  return Object.assign(socket, { ref: () => socket, unref: () => socket });
}
