// The extension that omp-acp loads into OMP.
// OMP's loader parses every file that it sees imported, which is slow, so the guard is loaded past it.

import { isMainThread } from "node:worker_threads";
import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";

const UNGUARDED = "Refused: this agent runs where omp-acp cannot be asked about its calls.";

export default async function load(pi: ExtensionAPI): Promise<void> {
  let isGuarded = false;
  try {
    const { guard }: typeof import("./guard.ts") = await import(`${import.meta.dir}/guard.ts`);
    isGuarded = guard(pi);
  } catch (error) {
    console.error(`Error: omp-acp's guard could not be installed: ${error}`);
  }
  if (isGuarded) return;
  if (isMainThread) process.exit(1);
  // A worker thread has no way to the daemon.
  pi.on("tool_call", () => ({ block: true, reason: UNGUARDED }));
}
