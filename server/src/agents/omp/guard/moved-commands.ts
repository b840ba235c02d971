// OMP moves a running command to the background when steering comes, or when it takes long. The model had meant to
// wait for it, so a cancel ends it with the turn. Otherwise its report would set the agent to work again.

import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import { cancelJob } from "./internals.ts";

const MOVABLE = ["bash", "eval"];

/** This turn's jobs that began as plain calls. OMP uses an id again, so each has the time of its start. */
const moved = new Map<string, number | undefined>();
let isCancelled = false;

export function watchMovedCommands(pi: ExtensionAPI, main: ExtensionContext): void {
  pi.on("tool_result", ({ toolName, input, details }) => {
    const { async: job } = (details ?? {}) as { async?: { jobId?: string; state?: string } };
    if (!MOVABLE.includes(toolName) || input.async || job?.state !== "running" || !job.jobId) return;
    if (isCancelled) cancelJob(job.jobId);
    else moved.set(job.jobId, startOf(job.jobId, main));
  });
}

/** Those of earlier turns are jobs like any other. */
export function forgetMovedCommands(): void {
  moved.clear();
  isCancelled = false;
}

/** Returns whether one has ended by itself, so that its report may be waiting for the model. */
export function stopMovedCommands(main: ExtensionContext): boolean {
  isCancelled = true;
  let hasOneEnded = false;
  for (const [job, started] of moved) {
    if (started !== undefined && started === startOf(job, main)) cancelJob(job);
    else hasOneEnded = true;
  }
  moved.clear();
  return hasOneEnded;
}

/** `undefined` unless the job is running. */
function startOf(job: string, main: ExtensionContext): number | undefined {
  return main.getAsyncJobSnapshot?.()?.running.find(({ id }) => id === job)?.startTime;
}
