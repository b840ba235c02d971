// OMP's bridge to an editor's buffers and terminals, by way of the daemon.

import type { ClientBridge, ClientBridgeTerminalHandle } from "@oh-my-pi/pi-coding-agent/session/client-bridge";
import type { Daemon } from "../../pi_rpc/channel.ts";

import { Buffers, digest, type Seen } from "./buffers.ts";
import { checkWrite, withCheckedWrites } from "./changes.ts";

export interface Services {
  readTextFile: boolean;
  writeTextFile: boolean;
  terminal: boolean;
}

/** A file's text before a call, or `null` if it had none. */
export interface OldFile {
  path: string;
  old: string | null;
  /** The editor has no newer text, so the daemon can read it itself. */
  isOnDisk: boolean;
}

/** What the checks of unsaved text need to know of earlier turns, by each file's path. */
export interface Memory {
  shown: [string, string][];
  seen: [string, Seen][];
}

/** How many files one runtime tells the next about. */
const HANDED_OVER = 512;
/** Milliseconds that the editor gets to reload a file that has changed on disk. */
const RELOAD_TIME = 500;
/** Bytes. A file of this size or more is not shown as a diff. */
const TOO_LARGE = 8 * 1024 * 1024;

export class Editor implements ClientBridge {
  readonly capabilities: Services = { readTextFile: false, writeTextFile: false, terminal: false };

  readonly buffers = new Buffers();
  /** The version of each file that the model last read or wrote. */
  readonly #shown = new Map<string, string>();
  /** OMP reads these back from the disk as soon as they are written. */
  readonly #editing = new Set<string>();

  constructor(private readonly daemon: Daemon) {}

  offer(services: Services): void {
    Object.assign(this.capabilities, services);
  }

  /** For the runtime that takes this one's place. */
  memory(): Memory {
    return { shown: [...this.#shown].slice(-HANDED_OVER), seen: this.buffers.memory().slice(-HANDED_OVER) };
  }

  recall({ shown, seen }: Memory): void {
    for (const [path, version] of shown) this.#shown.set(path, version);
    this.buffers.recall(seen);
  }

  /** The newer version of a file. */
  async version(path: string): Promise<OldFile> {
    const { text, disk } = await this.#versions(path);
    return { path, old: text, isOnDisk: text === disk };
  }

  /** OMP reads the file itself when this fails. */
  async readTextFile({ path, line = 1, limit = Infinity }: { path: string; line?: number; limit?: number }) {
    const { text } = await this.#versions(path);
    if (text === null) throw new Error("the editor does not have it");
    this.#shown.set(path, digest(text));
    return text
      .split(/(?<=\n)/)
      .slice(line - 1, line - 1 + limit)
      .join("");
  }

  /**
   * Runs a `write` or an `edit` of files that were `old` when it was allowed, without losing unsaved text.
   * An edit starts from the disk, so that is given the buffer's text first.
   */
  async change<T>(tool: string, files: OldFile[], run: () => Promise<T>): Promise<T> {
    const savedForEdit = new Map<string, { disk: string; buffer: string }>();
    try {
      // An editor that shows no buffers has nothing unsaved to lose.
      for (const { path, old } of this.capabilities.readTextFile ? files : []) {
        const { relation, disk, text } = await this.#versionsWithoutConflict(path);
        if (relation !== "unsaved" || disk === null || text === null) continue;
        if (tool === "write" && (text !== old || this.#wasShownOther(path, text))) {
          throw new Error(`${path} has unsaved changes that you have not seen. Read it again.`);
        }
        if (tool === "edit") {
          const buffer = disk.includes("\r\n") ? text.replace(/\r?\n/g, "\r\n") : text;
          savedForEdit.set(path, { disk, buffer });
          await Bun.write(path, buffer);
          this.buffers.supersede(path);
        }
      }
      if (tool === "edit") {
        for (const { path } of files) this.#editing.add(path);
      }
      return await run();
    } finally {
      for (const { path } of files) this.#editing.delete(path);
      // An edit that came to nothing leaves the user's text unsaved, as it was.
      for (const [path, { disk, buffer }] of savedForEdit) {
        if ((await onDisk(path)) !== buffer) continue;
        await Bun.write(path, disk);
        this.buffers.forget(path);
      }
    }
  }

  /** Whether the model last saw another version of the file than this text. */
  #wasShownOther(path: string, text: string): boolean {
    const shown = this.#shown.get(path);
    return shown !== undefined && shown !== digest(text);
  }

  async #versionsWithoutConflict(path: string) {
    const first = await this.#versions(path);
    if (first.relation !== "conflict") return first;
    await Bun.sleep(RELOAD_TIME);
    const second = await this.#versions(path);
    if (second.relation !== "conflict") return second;
    throw new Error(
      `${path} has changed on disk, and the editor has another version. Ask the user to save or reload it.`,
    );
  }

  async writeTextFile({ path, content }: { path: string; content: string }): Promise<void> {
    await checkWrite(path, content);
    await withCheckedWrites(undefined, () => this.#write(path, content));
  }

  async #write(path: string, content: string): Promise<void> {
    const before = await this.#versions(path);
    const reply = await this.#call("fs/write_text_file", { path, content });
    this.buffers.supersede(path);
    this.#shown.set(path, digest(content));
    const hasEditorSaved = reply !== null && (await onDisk(path)) !== before.disk;
    if (hasEditorSaved) return;
    const buffer = reply === null ? null : await this.#buffer(path);
    const isInBuffer = buffer !== null && digest(buffer) === digest(content);
    // An allowed write must not be lost, so it goes to the disk if the editor has gone or does not hold this file.
    if (!isInBuffer || before.disk === null || this.#editing.has(path)) await Bun.write(path, content);
    else this.buffers.forget(path);
  }

  async #buffer(path: string): Promise<string | null> {
    if (!this.capabilities.readTextFile) return null;
    return this.#use<{ content?: string }>("fs/read_text_file", { path }).then(
      ({ content }) => content ?? null,
      () => null,
    );
  }

  async #versions(path: string) {
    const disk = await onDisk(path);
    const buffer = disk === null ? null : await this.#buffer(path);
    const relation = disk === null || buffer === null ? "same" : this.buffers.relate(path, disk, buffer);
    return { relation, disk, text: relation === "unsaved" ? buffer : disk };
  }

  async createTerminal(params: object): Promise<ClientBridgeTerminalHandle> {
    const { terminalId } = await this.#use<{ terminalId: string }>("terminal/create", params);
    return {
      terminalId,
      waitForExit: () => this.#use("terminal/wait_for_exit", { terminalId }),
      currentOutput: () => this.#use("terminal/output", { terminalId }),
      kill: () => this.#use("terminal/kill", { terminalId }),
      release: () => this.#use("terminal/release", { terminalId }),
    };
  }

  /** `null` if the editor has gone. */
  #call<T>(method: string, params: object): Promise<{ result: T } | null> {
    return this.daemon.call("editor", { method, params: { ...params, sessionId: "" } });
  }

  async #use<T>(method: string, params: object): Promise<T> {
    const reply = await this.#call<T>(method, params);
    if (reply === null) throw new Error("the editor has gone");
    return reply.result;
  }
}

/** `null` where there is no such file, or it is too large to be worth a diff. */
export async function onDisk(path: string): Promise<string | null> {
  const file = Bun.file(path);
  const isText = await file.stat().then(
    (status) => status.isFile() && status.size < TOO_LARGE,
    () => false,
  );
  return isText ? file.text().catch(() => null) : null;
}
