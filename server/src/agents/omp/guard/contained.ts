// What the mode `sandbox` adds to each tool call, and to each agent.

import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { type Daemon, messageOf } from "../../pi_rpc/channel.ts";
import { checkWrite } from "./changes.ts";
import { calls } from "./door.ts";
import { gateMentions, skillFolders } from "./mentions.ts";

/** What the daemon has prepared for a call. */
export interface Equipment {
  input: object | null;
  proxy: string | null;
}

type Result = { content: object[]; isError?: boolean };

/** How a program says that the sandbox has stopped it. */
const DENIED = /Read-only file system|EROFS|resource busy|Permission denied|Network is unreachable|resolve host/i;
const HINT =
  "The sandbox may have stopped this. If it must run outside, give `bash` the command with `# outside the sandbox` " +
  "as its first line, and the user is asked.";

export class Containment {
  readonly #setMentionHooks: (pi: ExtensionAPI) => void;

  constructor(
    private readonly main: ExtensionAPI,
    private readonly daemon: Daemon,
  ) {
    this.#setMentionHooks = gateMentions(main, daemon);
    fetchThroughProxy();
  }

  /** A release without them has no write made for it. It then fails its trial, and is not used in this mode. */
  get hasHooks(): boolean {
    return "registerFileWriteFallback" in this.main && "registerFileDeleteFallback" in this.main;
  }

  setHooks(pi: ExtensionAPI): void {
    this.#setMentionHooks(pi);
    pi.on("before_agent_start", ({ systemPrompt }) => ({
      systemPrompt: [...systemPrompt, this.daemon.setup.gate.note],
    }));
    pi.registerFileWriteFallback?.(({ dst, content }) => checkWrite(dst, content));
    pi.registerFileDeleteFallback?.(({ dst }) => checkWrite(dst, null));
  }

  /** What the daemon needs to know of a call, beyond what it does in any mode. */
  describe(run: number, agent: string): object {
    return { run, agent, skills: skillFolders(this.main) };
  }

  /** Runs a call that was allowed, and adds to its result what the sandbox has to say. */
  async run<T extends Result>(run: number, tool: string, equipment: Equipment | null, work: () => Promise<T>) {
    // OMP's shell is inside the runtime, so it must never get the model's own line.
    if (tool === "bash" && !equipment?.input) throw new Error("Refused: this command has no way into the sandbox.");
    let result: T;
    try {
      result = await calls.run({ tool, proxy: equipment?.proxy ?? null }, work);
    } catch (error) {
      const notes = await this.#notes(run, messageOf(error));
      throw notes.length === 0 ? error : new Error([messageOf(error), ...notes].join("\n\n"));
    }
    const notes = await this.#notes(run, result.isError ? JSON.stringify(result.content) : "");
    return { ...result, content: [...result.content, ...notes.map((text) => ({ type: "text", text }))] };
  }

  /** Runs a call that is made through another, which has the permit for both. */
  within<T>(tool: string, work: () => T): T {
    return calls.run({ tool, proxy: calls.getStore()?.proxy ?? null }, work);
  }

  /** For a call that may have been allowed, and has not run. */
  abandon(run: number): void {
    this.#notes(run, "").catch(() => {});
  }

  async #notes(run: number, failure: string): Promise<string[]> {
    const notes = await this.daemon.call<string[]>("finish", { run });
    return DENIED.test(failure) ? [...notes, HINT] : notes;
  }
}

/** The daemon's proxy then decides about each host that a tool fetches from, that of a redirect too. */
function fetchThroughProxy(): void {
  const send = globalThis.fetch;
  const fetch = (target: string | URL | Request, options?: RequestInit) => {
    const call = calls.getStore();
    if (call?.proxy) return send(target, { ...options, proxy: call.proxy });
    const isReading = ["read", "grep", "glob", "ast_grep"].includes(call?.tool ?? "");
    // A question about an image is posted to the model's provider.
    if (isReading && options?.method !== "POST")
      return Promise.reject(new Error("Refused: write the address with http:// or https://."));
    return send(target, options);
  };
  globalThis.fetch = Object.assign(fetch, send);
}

/** The daemon puts the start of a command before its door, to name the job. */
export function labelOf(line: string): string {
  return /^: '([^']*)'/.exec(line)?.[1] ?? line;
}
