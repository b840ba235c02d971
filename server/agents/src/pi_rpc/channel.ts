// Calls in both directions between this runtime and the daemon, as JSON lines on descriptor 3.

import { fstatSync } from "node:fs";
import { connect, type NetConnectOpts, Socket } from "node:net";
import { StringDecoder } from "node:string_decoder";
import { isMainThread } from "node:worker_threads";

/** A standalone binary has its script inside it. */
export const isStandalone = process.argv[1]?.includes("$bunfs") ?? false;

export interface Setup {
  /** Tells our descriptor 3 from whatever a child process has there. */
  inode: number;
  loads: "nothing" | "users" | "project";
  /** For OMP: the runtime serves the mode `plan`. */
  plans?: boolean;
  /** For OMP: whether the patches in `patches.ts` are made. */
  hasPatches?: boolean;
  /** For OMP: what is added to an argument list that the operator has fixed. */
  arguments?: string[];
  /** For OMP in a sandbox: what the model is told of that. */
  sandboxNote?: string;
  bunOptions: string | null;
  nodeOptions?: string | null;
  gate: Gate;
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

  /** Says that the guard is in place, and in which program. */
  reportIn(): Promise<void> {
    return this.call("hello", { executable: process.execPath, script: isStandalone ? null : process.argv[1] });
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

/** `undefined` anywhere but in the runtime's own process. */
export function readSetup(): Setup | undefined {
  const setup: Setup | null = JSON.parse(process.env.OMP_ACP_GUARD || "null");
  return setup && isMainThread && hasChannel(setup) ? setup : undefined;
}

/** Only the first call in the runtime's own process gets the channel. It clears our variables, so no command sees them. */
export function openChannel(): Daemon | undefined {
  const setup = readSetup();
  if (!setup) return undefined;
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
