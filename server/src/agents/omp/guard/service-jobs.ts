// The services that this runtime has started, as jobs. OMP's broker keeps them, beside any of the user's own.
// This reads along on OMP's own connection to the broker, and asks over that. OMP ignores an answer that it has not asked for.

import type { Duplex } from "node:stream";

const net: typeof import("node:net") = require("node:net");

export const BROKER_SOCKET = "/broker.sock";
/** Milliseconds that a look at the jobs waits for a broker. After that its latest answer counts. */
const LIST_PATIENCE = 500;
/** Milliseconds that a service gets to end by itself. */
const STOP_GRACE = 1000;
const ENDED = ["exited", "failed"];

interface Spec {
  name: string;
  application: string;
  args: string[];
  env?: Record<string, string>;
}

interface Request {
  id: string;
  token: string;
  operation: { op: string; name?: string; owner?: string; spec?: Spec };
}

interface Listed {
  name: string;
  state: string;
  startedAt: number;
  owner?: string;
}

interface Answer {
  id?: string;
  result?: { daemons?: Listed[] };
}

export interface Job {
  id: string;
  label: string;
  started: number;
}

/** A start that OMP has asked for. It may fail, or name a service of the user's. */
interface Claim extends Job {
  /** The id of the request, until that is answered. */
  request?: string;
}

const brokers = new Map<string, Broker>();
/** The thread that is open, and each agent that has started a service here. */
const owners = new Set<string>();

class Broker {
  readonly #claims = new Map<string, Claim>();
  readonly #waiting = new Map<string, (answer: Answer) => void>();
  #running: Job[] = [];
  #token = "";
  #write: ((line: string) => void) | undefined;

  watch(socket: Duplex): void {
    const write = socket.write.bind(socket);
    let isRead = false;
    Reflect.set(socket, "write", (line: string, ...more: never[]) => {
      // Only now does OMP read the socket too. An earlier listener would take what is meant for it.
      if (!isRead) this.#readAlong(socket, write);
      isRead = true;
      const request = parse<Request>(String(line));
      if (request?.operation) this.#noteRequest(request);
      return write(line, ...more);
    });
  }

  #readAlong(socket: Duplex, write: (line: string) => void): void {
    this.#write = write;
    let unfinished = "";
    socket.on("data", (text) => {
      const lines = (unfinished + text).split("\n");
      unfinished = lines.pop() ?? "";
      for (const line of lines) this.#noteAnswer(parse<Answer>(line) ?? {});
    });
    socket.on("close", () => {
      if (this.#write === write) this.#write = undefined;
    });
  }

  #noteRequest({ id, token, operation: { op, name, owner, spec } }: Request): void {
    this.#token = token;
    const claim = { started: Date.now(), request: id };
    // What OMP starts for itself, such as a shared browser, has no owner.
    if (op === "start" && owner && spec) {
      owners.add(owner);
      const isTaken = this.#running.some((job) => job.id === spec.name);
      // The broker may refuse a name that is in use, and the service that has it then runs on.
      const earlier = isTaken ? this.#claims.get(spec.name) : undefined;
      const started = earlier?.started ?? claim.started;
      this.#claims.set(spec.name, { ...claim, started, id: spec.name, label: commandOf(spec) });
    }
    if (op === "restart" && name && !this.#claims.has(name))
      this.#claims.set(name, { ...claim, id: name, label: name });
  }

  #noteAnswer(answer: Answer): void {
    if (!answer.id) return;
    for (const claim of this.#claims.values()) {
      if (claim.request === answer.id) claim.request = undefined;
    }
    this.#waiting.get(answer.id)?.(answer);
  }

  /** `undefined` if there is no answer in time. */
  async #ask(operation: object, patience: number): Promise<Answer | undefined> {
    if (!this.#write) return undefined;
    const id = crypto.randomUUID();
    const { promise, resolve } = Promise.withResolvers<Answer | undefined>();
    const timer = setTimeout(resolve, patience);
    this.#waiting.set(id, resolve);
    this.#write(`${JSON.stringify({ id, token: this.#token, operation })}\n`);
    const answer = await promise;
    clearTimeout(timer);
    this.#waiting.delete(id);
    return answer;
  }

  async jobs(): Promise<Job[]> {
    if (this.#claims.size === 0 || !this.#write) return [];
    const answered = [...this.#claims.values()].filter((claim) => !claim.request);
    const listed = (await this.#ask({ op: "list" }, LIST_PATIENCE))?.result?.daemons;
    if (!listed) return this.#running;
    const runs = (claim: Claim) => listed.some((service) => isRunningFor(claim, service));
    for (const claim of answered) {
      if (!runs(claim) && this.#claims.get(claim.id) === claim) this.#claims.delete(claim.id);
    }
    this.#running = [...this.#claims.values()].filter(runs).map(({ id, label, started }) => ({ id, label, started }));
    return this.#running;
  }

  /** As of the latest look. */
  runs(name: string): boolean {
    return this.#running.some((job) => job.id === name);
  }

  async stop(name: string): Promise<void> {
    await this.#ask({ op: "stop", name, timeoutMs: STOP_GRACE }, 3 * STOP_GRACE);
  }

  stopAll(): void {
    for (const job of this.#running) void this.stop(job.id);
  }
}

function isRunningFor(claim: Claim, { name, state, startedAt, owner }: Listed): boolean {
  return name === claim.id && startedAt >= claim.started && owners.has(owner ?? "") && !ENDED.includes(state);
}

/** The command as the model wrote it, without the shell that OMP or the sandbox has put around it. */
function commandOf({ application, args, env }: Spec): string {
  const shellLine = args.at(-2) === "-c" ? args.at(-1) : undefined;
  return env?.OMP_ACP_SERVICE ?? shellLine ?? [application, ...args].join(" ");
}

function parse<T>(line: string): T | undefined {
  try {
    return JSON.parse(line);
  } catch {
    return undefined;
  }
}

function watchBroker(path: string, socket: Duplex): void {
  const broker = brokers.get(path) ?? new Broker();
  // A broker that the user's terminal has started outlives this runtime, and would keep the services running.
  if (!brokers.has(path)) process.prependOnceListener("SIGTERM", () => broker.stopAll());
  brokers.set(path, broker);
  broker.watch(socket);
}

/** The preload makes a sandbox's connections, and has its own instance of each module. */
export const connections = globalThis as { ompAcpWatchBroker?: typeof watchBroker };

/** From now on, each connection to a broker is read along. */
export function watchServices(): void {
  connections.ompAcpWatchBroker = watchBroker;
  const { connect } = net.Socket.prototype;
  Reflect.set(net.Socket.prototype, "connect", function (this: Duplex, ...given: unknown[]) {
    const { path } = (given.flat()[0] ?? {}) as { path?: unknown };
    const connected = Reflect.apply(connect, this, given);
    // Only now, since connecting resets the socket's `write`.
    if (typeof path === "string" && path.endsWith(BROKER_SOCKET)) watchBroker(path, this);
    return connected;
  });
}

/** A service that this thread has started in an earlier runtime is its own too, once it is restarted here. */
export async function runningServices(thread: string): Promise<Job[]> {
  owners.add(thread);
  const lists = await Promise.all([...brokers.values()].map((broker) => broker.jobs()));
  return lists.flat();
}

/** False if this runtime has no such service. */
export async function stopService(name: string): Promise<boolean> {
  const keeping = [...brokers.values()].filter((broker) => broker.runs(name));
  await Promise.all(keeping.map((broker) => broker.stop(name)));
  return keeping.length > 0;
}
