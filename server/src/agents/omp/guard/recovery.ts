// After a failed write, OMP keeps the unsaved entries in memory. It refuses to open any history, the same one too,
// until it has saved them, and tries that only when it gets another entry.

import { statSync } from "node:fs";
import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import type { Daemon } from "../../pi_rpc/channel.ts";

export function serveRecovery(pi: ExtensionAPI, main: ExtensionContext, daemon: Daemon): void {
  const history = main.sessionManager;
  let stampAfterTurn: string | undefined;
  pi.on("agent_end", () => {
    stampAfterTurn = stampOf(history.getSessionFile());
  });

  daemon.serve("recoverHistory", () => {
    const stamp = stampOf(history.getSessionFile());
    if (!stamp) throw new Error("the open history has no file");
    // OMP saves by writing the whole file from memory, which would erase what another program has added.
    if (stamp === stampAfterTurn) pi.appendEntry("omp-acp-recovery");
  });
}

/** Changes whenever the file does. `undefined` if there is no such file. */
function stampOf(file: string | undefined): string | undefined {
  if (!file) return undefined;
  try {
    const { ino, size, mtimeMs } = statSync(file);
    return `${ino} ${size} ${mtimeMs}`;
  } catch {
    return undefined;
  }
}
