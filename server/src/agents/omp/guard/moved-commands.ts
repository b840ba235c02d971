// OMP moves a running command to the background when steering comes, or when it takes long. The model had meant to
// wait for it, so a cancel ends it with the turn. Otherwise its report would set the agent to work again.

import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { cancelJob } from "./internals.ts";

/** The ids of this turn's jobs that began as plain commands. */
const moved = new Set<string>();
let isCancelled = false;

export function watchMovedCommands(pi: ExtensionAPI): void {
  pi.on("tool_result", ({ toolName, input, details }) => {
    const { async: job } = (details ?? {}) as { async?: { jobId?: string; state?: string } };
    if (toolName !== "bash" || input.async || job?.state !== "running" || !job.jobId) return;
    if (isCancelled) cancelJob(job.jobId);
    else moved.add(job.jobId);
  });
}

/** Those of earlier turns are jobs like any other. */
export function forgetMovedCommands(): void {
  moved.clear();
  isCancelled = false;
}

export function stopMovedCommands(): void {
  isCancelled = true;
  for (const job of moved) cancelJob(job);
  moved.clear();
}
