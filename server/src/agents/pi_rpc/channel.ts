// Calls in both directions between this runtime and the daemon, as JSON lines on descriptor 3.

import { fstatSync, readSync, writeSync } from "node:fs";
import type { NetConnectOpts } from "node:net";
import { StringDecoder } from "node:string_decoder";
import { isMainThread } from "node:worker_threads";

// Not imported: an import fixes a module's functions before they can be replaced.
const { connect, Socket } = process.getBuiltinModule("node:net");

export interface Setup {
  /** Tells our descriptor 3 from whatever a child process has there. */
  inode: number;
  loads: "nothing" | "users" | "project";
  /** For OMP: the runtime serves the mode `plan`. */
  plans?: boolean;
  /** For OMP: what the preload adds to its command line. */
  arguments: string[];
  bunOptions: string | null;
  nodeOptions?: string | null;
  /** Headers that the user's settings add to requests, in lower case. */
  secretHeaders?: string[];
  gate: Gate;
  /** For OMP in the mode `sandbox`: the command that stands in for a program, up to its ticket. */
  door?: string[] | null;
  /** For OMP: the user's settings may need its previews of an edit that is still streaming. */
  usesStreamedPreviews?: boolean;
  isTrial: boolean;
}

export interface Gate {
  textKinds: string[];
  note: string;
  credentialCommands: string[][];
  /** For pi: the folders of the project that hold only text. */
  resources: { skillPaths: string[]; promptPaths: string[] };
}

interface Frame {
  id: string;
  type: string;
  data?: unknown;
  error?: string;
}

export class Daemon {
  readonly #socket = process.versions.bun ? connect({ fd: 3 } as unknown as NetConnectOpts) : new Socket({ fd: 3 });
  readonly #waiting = new Map<string, { resolve(data: unknown): void; reject(error: Error): void }>();
  readonly #handlers = new Map<string, (command: never) => unknown>();
  readonly #secrets = new Set<string>();
  readonly #decoder = new StringDecoder("utf8");
  #partialLine = "";
  #nextId = 0;

  constructor(readonly setup: Setup) {
    this.#socket.on("data", (bytes: Buffer) => this.#take(bytes));
    // Nobody is left to ask, so nothing may go on.
    this.#socket.on("close", () => process.kill(process.pid, "SIGTERM"));
    this.#socket.on("error", () => {});
    this.#socket.unref();
  }

  call<T>(type: string, fields: object): Promise<T> {
    const id = String(this.#nextId++);
    const response = new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject }));
    this.#socket.ref();
    this.#send({ id, type, ...fields });
    return response as Promise<T>;
  }

  /** For code that replaces a synchronous function. It blocks the whole runtime until the daemon answers. */
  callSync<T>(type: string, fields: object): T {
    const id = String(this.#nextId++);
    let outcome: { data?: unknown; error?: Error } | undefined;
    this.#waiting.set(id, {
      resolve(data) {
        outcome = { data };
      },
      reject(error) {
        outcome = { error };
      },
    });
    writeSync(3, `${JSON.stringify({ id, type, ...fields })}\n`);
    while (!outcome) this.#take(readWhenReady());
    if (outcome.error) throw outcome.error;
    return outcome.data as T;
  }

  /** Says that the guard is in place, and in which program. A standalone binary has its script inside it. */
  reportIn(): Promise<void> {
    const script = process.argv[1]?.includes("$bunfs") ? null : process.argv[1];
    return this.call("hello", { executable: process.execPath, script });
  }

  async reportSecret(value: unknown): Promise<void> {
    if (typeof value !== "string" || this.#secrets.has(value)) return;
    await this.call("secret", { value });
    this.#secrets.add(value);
  }

  serve<T>(type: string, handler: (command: T) => unknown): void {
    this.#handlers.set(type, handler);
  }

  #take(bytes: Buffer): void {
    const lines = this.#decoder.write(bytes).split("\n");
    lines[0] = this.#partialLine + lines[0];
    this.#partialLine = lines.pop() ?? "";
    for (const line of lines) void this.#receive(JSON.parse(line));
  }

  async #receive(frame: Frame): Promise<void> {
    if (frame.type === "response") {
      const response = this.#waiting.get(frame.id);
      this.#waiting.delete(frame.id);
      if (this.#waiting.size === 0) this.#socket.unref();
      if (frame.error === undefined) response?.resolve(frame.data);
      else response?.reject(new Error(frame.error));
      return;
    }
    try {
      const handler = this.#handlers.get(frame.type);
      if (!handler) throw new Error(`the guard has no command ${frame.type}`);
      this.#send({ id: frame.id, type: "response", data: await handler(frame as never) });
    } catch (error) {
      this.#send({ id: frame.id, type: "response", error: messageOf(error) });
    }
  }

  #send(frame: Frame): void {
    this.#socket.write(`${JSON.stringify(frame)}\n`);
  }
}

function readWhenReady(): Buffer {
  const buffer = Buffer.alloc(64 * 1024);
  for (;;) {
    try {
      const length = readSync(3, buffer);
      if (length === 0) throw new Error("omp-acp has gone");
      return buffer.subarray(0, length);
    } catch (error) {
      if ((error as { code?: string }).code !== "EAGAIN") throw error;
      Bun.sleepSync(2);
    }
  }
}

/** Only the first call in the runtime's own process gets the channel. It clears our variables, so no command sees them. */
export function openChannel(): Daemon | undefined {
  const setup: Setup | null = JSON.parse(process.env.OMP_ACP_GUARD || "null");
  if (!setup || !isMainThread || !hasChannel(setup)) return undefined;
  // Bun deletes a variable only from its own copy, and OMP's shell lays that copy over the real ones.
  process.env.OMP_ACP_GUARD = "";
  if (process.env.BUN_OPTIONS) process.env.BUN_OPTIONS = setup.bunOptions ?? "";
  if (setup.nodeOptions === null) delete process.env.NODE_OPTIONS;
  else if (setup.nodeOptions) process.env.NODE_OPTIONS = setup.nodeOptions;
  return new Daemon(setup);
}

function hasChannel({ inode }: Setup): boolean {
  try {
    return fstatSync(3).ino === inode;
  } catch {
    return false;
  }
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** Each agent loads extensions through a loader of its own, so one instance is shared by this key. */
export const shared = globalThis as {
  ompAcpDaemon?: Daemon;
  /** For pi: its tools before any thread was opened, and what each allowed write may do, by its path. */
  ompAcpUsualTools?: string[];
  ompAcpWrites?: Map<string, object>;
};
