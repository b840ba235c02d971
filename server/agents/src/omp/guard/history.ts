// Keeps the open thread's file whole. A conversation is the path from the file's last entry back to its first, and OMP
// adds entries after the last one that it knows: when a job ends, and as it exits. If the thread has gone on elsewhere
// since, that would hide those turns.

import { appendFileSync, readFileSync, statSync } from "node:fs";
import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import { omp } from "./exports.ts";

/** Starts the `customType` of each entry that omp-acp writes. Of all custom entries, only those choose a branch. */
const OURS = "omp-acp";
/** In milliseconds. */
const SAVE_PATIENCE = 2000;
const SAVE_POLL = 20;

interface HistoryEntry {
  type?: string;
  id?: string;
  customType?: string;
  activeLeafId?: string | null;
}

export class History {
  /** The last entry when this runtime last had the thread to itself. `undefined` while it has. */
  #restsAt: string | undefined;
  #stampAfterTurn: string | undefined;
  #stampAfterMend: string | undefined;
  /** The thread has gone on elsewhere, so OMP must read its file again. */
  isStale = false;

  constructor(
    private readonly pi: ExtensionAPI,
    private readonly main: ExtensionContext,
  ) {
    pi.on("agent_start", () => {
      if (this.mend()) main.abort();
    });
    pi.on("agent_end", () => {
      if (!this.mend()) this.rest();
      this.#stampAfterTurn = this.#stamp();
    });
    pi.on("tool_execution_update", () => {
      // OMP stores the end of a job after it has told its extensions.
      if (main.isIdle()) setImmediate(() => this.#mendIfChanged());
    });
    pi.on("session_switch", () => this.rest());
    pi.on("session_shutdown", () => void this.mend());
    // On a signal there is no such event. OMP's own handler writes its entry at once, so ours waits a tick for it.
    omp.postmortem?.register("omp-acp-history", () => Promise.resolve().then(() => void this.mend()));
  }

  /** The daemon has given this runtime the thread for a turn, as it is stored. */
  take(): void {
    this.#restsAt = undefined;
    this.isStale = false;
  }

  get isResting(): boolean {
    return this.#restsAt !== undefined;
  }

  rest(): void {
    this.#restsAt = this.main.sessionManager.getLeafId() ?? undefined;
  }

  /** Makes the conversation end where the others have left it. Returns whether they have added to it. */
  mend(): boolean {
    const file = this.main.sessionManager.getSessionFile();
    if (!file || this.#restsAt === undefined) return false;
    const entries = entriesFrom(file, this.#restsAt);
    const isOwn = ({ id = "" }: HistoryEntry) => this.main.sessionManager.getEntry(id) !== undefined;
    const choosesBranch = ({ type, customType }: HistoryEntry) => type !== "custom" || customType?.startsWith(OURS);
    const othersLast = entries.findLast((entry) => !isOwn(entry) && choosesBranch(entry));
    if (!othersLast) return false;
    this.isStale = true;
    if (entries.slice(entries.indexOf(othersLast)).some(isOwn)) {
      const parentId = othersLast.activeLeafId === undefined ? othersLast.id : othersLast.activeLeafId;
      const timestamp = new Date().toISOString();
      const entry = { type: "custom", customType: `${OURS}-branch`, id: crypto.randomUUID(), parentId, timestamp };
      appendFileSync(file, `${JSON.stringify(entry)}\n`);
    }
    return true;
  }

  #mendIfChanged(): void {
    if (this.#stamp() === this.#stampAfterMend) return;
    this.mend();
    this.#stampAfterMend = this.#stamp();
  }

  /**
   * After a failed write, OMP keeps the unsaved entries in memory. It refuses to open any history, the same one too,
   * until it has saved them, and tries that only when it gets another entry.
   */
  recover(): void {
    const stamp = this.#stamp();
    if (!stamp) throw new Error("the open history has no file");
    // OMP saves by writing the whole file from memory, which would erase what another program has added.
    if (stamp === this.#stampAfterTurn) this.pi.appendEntry("recovery");
  }

  /** Before another runtime reads the file: saves what a full disk has kept out of it. */
  async save(): Promise<void> {
    const file = this.main.sessionManager.getSessionFile();
    const leaf = this.main.sessionManager.getLeafId();
    if (!file || !leaf || this.#stamp() !== this.#stampAfterTurn) return;
    const isSaved = () => readFileSync(file).lastIndexOf(idField(leaf)) >= 0;
    if (isSaved()) return;
    this.recover();
    // OMP does not say when it has written.
    for (let waited = 0; waited < SAVE_PATIENCE && !isSaved(); waited += SAVE_POLL) await Bun.sleep(SAVE_POLL);
  }

  /** Changes whenever the file does. `undefined` if there is no such file. */
  #stamp(): string | undefined {
    const status = statSync(this.main.sessionManager.getSessionFile() ?? "", { throwIfNoEntry: false });
    return status && `${status.ino} ${status.size} ${status.mtimeMs}`;
  }
}

function idField(id: string): string {
  return `"id":${JSON.stringify(id)}`;
}

/** The entries after the one with this id. */
function entriesFrom(file: string, id: string): HistoryEntry[] {
  let bytes: Buffer;
  try {
    bytes = readFileSync(file);
  } catch {
    return [];
  }
  const start = bytes.lastIndexOf(idField(id));
  if (start < 0) return [];
  const entries: HistoryEntry[] = [];
  for (const line of bytes.toString("utf8", start).split("\n").slice(1)) {
    try {
      entries.push(JSON.parse(line));
    } catch {
      // It is blank, or still being written.
    }
  }
  return entries;
}
