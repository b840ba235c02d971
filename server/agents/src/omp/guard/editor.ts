// OMP's bridge to an editor's buffers. The daemon knows which is the newer, a buffer or the disk.

import type { ClientBridge } from "@oh-my-pi/pi-coding-agent/session/client-bridge";
import type { Daemon } from "../../pi_rpc/channel.ts";

export interface EditorServices {
  readTextFile: boolean;
  writeTextFile: boolean;
}

export class Editor implements ClientBridge {
  readonly capabilities: EditorServices = { readTextFile: false, writeTextFile: false };

  constructor(private readonly daemon: Daemon) {}

  offer({ readTextFile, writeTextFile }: EditorServices): void {
    Object.assign(this.capabilities, { readTextFile, writeTextFile });
  }

  /** OMP reads the file itself when this fails. */
  async readTextFile({ path, line = 1, limit = Infinity }: { path: string; line?: number; limit?: number }) {
    const text = await this.daemon.call<string | null>("unsavedText", { path });
    if (text === null) throw new Error("the editor has nothing newer");
    const lines = text.split(/(?<=\n)/);
    return lines.slice(line - 1, line - 1 + limit).join("");
  }

  /** OMP reads the file back from the disk, so it must be there also if the editor has not saved it. */
  async writeTextFile({ path, content }: { path: string; content: string }): Promise<void> {
    const isSaved = await this.daemon.call<boolean>("writeThroughEditor", { path, content });
    if (!isSaved) await Bun.write(path, content);
  }
}
