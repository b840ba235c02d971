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
    return (await this.#use<{ content: string }>("readFile", params)).content;
  }

  async writeTextFile(params: { path: string; content: string }): Promise<void> {
    // The write was allowed, so it is not lost with the editor.
    const reply = await this.daemon.call("editor", { service: "writeFile", params });
    if (reply === null) await Bun.write(params.path, params.content);
  }

  async createTerminal(params: object): Promise<ClientBridgeTerminalHandle> {
    const { terminalId } = await this.#use<{ terminalId: string }>("createTerminal", params);
    const on =
      <T>(service: string) =>
      () =>
        this.#use<T>(service, { terminalId });
    return {
      terminalId,
      waitForExit: on("awaitTerminal"),
      currentOutput: on("terminalOutput"),
      kill: on("killTerminal"),
      release: on("releaseTerminal"),
    };
  }

  async #use<T>(service: string, params: object): Promise<T> {
    const reply = await this.daemon.call<{ result: T } | null>("editor", { service, params });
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
