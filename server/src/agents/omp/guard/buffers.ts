// A file has two versions, the editor's buffer and the disk. This knows which is the newer.

import { statSync } from "node:fs";

/** How long an editor may take to notice what a command has written, in milliseconds. */
const LAG = 30_000;
/** How many files are remembered. */
const REMEMBERED = 4096;

/** `behind`: the disk has changed under the buffer. `conflict`: and the buffer may hold text that is nowhere else. */
type Relation = "same" | "unsaved" | "behind" | "conflict";

export interface Seen {
  disk: string;
  buffer: string;
  relation: Relation;
}

/** Editors differ from the disk in line ends, the byte order mark and the last newline. */
export function digest(text: string): string {
  const plain = text
    .replace(/^\uFEFF/, "")
    .replaceAll("\r\n", "\n")
    .replace(/\n$/, "");
  return String(Bun.hash(plain));
}

export class Buffers {
  readonly #seen = new Map<string, Seen>();
  #commands: { start: number; end: number }[] = [];

  /** The file that was seen last is last. */
  memory(): [string, Seen][] {
    return [...this.#seen];
  }

  /** Takes in what another runtime has seen of the files that this one has not. */
  recall(memory: [string, Seen][]): void {
    for (const [path, seen] of memory) {
      if (!this.#seen.has(path)) this.#seen.set(path, seen);
    }
  }

  /** Runs a tool that may write any file past the editor. */
  async during<T>(run: () => Promise<T>): Promise<T> {
    // A file's time comes from a coarser clock.
    const command = { start: Date.now() - 20, end: Infinity };
    this.#commands = [...this.#recentCommands(), command];
    try {
      return await run();
    } finally {
      command.end = Date.now();
    }
  }

  #recentCommands() {
    return this.#commands.filter(({ end }) => end > Date.now() - LAG);
  }

  relate(path: string, diskText: string, bufferText: string): Relation {
    const disk = digest(diskText);
    const buffer = digest(bufferText);
    const before = this.#seen.get(path);
    const relation = disk === buffer ? "same" : this.#difference(path, disk, buffer, before);
    // A map keeps its order of insertion, so its first key is then the file that was seen longest ago.
    this.#seen.delete(path);
    this.#seen.set(path, { disk, buffer, relation });
    if (this.#seen.size > REMEMBERED) this.#seen.delete(this.#seen.keys().next().value ?? "");
    return relation;
  }

  /** Whatever the buffer held is in the file now, or was knowingly replaced. */
  supersede(path: string): void {
    const seen = this.#seen.get(path);
    if (!seen) return;
    seen.disk = seen.buffer;
    seen.relation = "same";
  }

  /** The buffer is the newer one, whatever the disk has. */
  forget(path: string): void {
    this.#seen.delete(path);
  }

  #difference(path: string, disk: string, buffer: string, before: Seen | undefined): Relation {
    if (buffer === before?.buffer) {
      if (disk === before.disk) return before.relation;
      return before.relation === "same" || before.relation === "behind" ? "behind" : "conflict";
    }
    // A buffer that was behind may have been typed in without a reload, and would then undo what the disk has.
    if (disk === before?.disk) return ["conflict", "behind"].includes(before.relation) ? "conflict" : "unsaved";
    const changed = statSync(path).ctimeMs;
    const wasWrittenByCommand = this.#recentCommands().some(({ start, end }) => start <= changed && changed <= end + 1);
    return wasWrittenByCommand ? "conflict" : "unsaved";
  }
}
