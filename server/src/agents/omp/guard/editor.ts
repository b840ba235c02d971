// OMP's bridge to an editor's buffers and terminals, by way of the daemon.

import type { ClientBridge, ClientBridgeTerminalHandle } from "@oh-my-pi/pi-coding-agent/session/client-bridge";
import type { Daemon } from "../../pi_rpc/channel.ts";

export interface Services {
  readTextFile: boolean;
  writeTextFile: boolean;
  terminal: boolean;
}

export class Editor implements ClientBridge {
  readonly capabilities: Services = { readTextFile: false, writeTextFile: false, terminal: false };

  constructor(private readonly daemon: Daemon) {}

  offer(services: Services): void {
    Object.assign(this.capabilities, services);
  }

  /** What the user sees of a file: its buffer, or else the file. */
  async text(path: string): Promise<string | null> {
    const saved = await onDisk(path);
    return saved !== null && this.capabilities.readTextFile ? this.readTextFile({ path }).catch(() => saved) : saved;
  }

  /** OMP reads the file itself when this fails. */
  async readTextFile(params: object): Promise<string> {
    return (await this.#use<{ content: string }>("fs/read_text_file", params)).content;
  }

  async writeTextFile(params: { path: string; content: string }): Promise<void> {
    // The write was allowed, so it is not lost with the editor.
    const reply = await this.#call("fs/write_text_file", params);
    if (reply === null) await Bun.write(params.path, params.content);
  }

  async createTerminal(params: object): Promise<ClientBridgeTerminalHandle> {
    const { terminalId } = await this.#use<{ terminalId: string }>("terminal/create", params);
    const on =
      <T>(method: string) =>
      () =>
        this.#use<T>(method, { terminalId });
    return {
      terminalId,
      waitForExit: on("terminal/wait_for_exit"),
      currentOutput: on("terminal/output"),
      kill: on("terminal/kill"),
      release: on("terminal/release"),
    };
  }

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
    (status) => status.isFile() && status.size < 2 ** 23,
    () => false,
  );
  return isText ? file.text().catch(() => null) : null;
}
