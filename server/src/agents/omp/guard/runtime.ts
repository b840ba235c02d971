// What the parts of the guard know of this runtime as a whole.

import type { ExtensionContext } from "@oh-my-pi/pi-coding-agent";

export const runtime: {
  /** The main agent's, once it has started. A subagent has another. */
  history?: ExtensionContext["sessionManager"];
  /** The features that the daemon has said this release goes without. */
  lost: string[];
} = { lost: [] };

/** Whether the runtime has let go of its thread, and has a throwaway history open. Its jobs may still be at work. */
export function isParked(): boolean {
  return runtime.history?.getSessionFile()?.endsWith("/parked.jsonl") ?? false;
}
