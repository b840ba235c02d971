// OMP moves a running command to the background when steering comes, or when it takes long. The model had meant to
// wait for it, so a cancel ends it with the turn.

import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";

const MOVABLE = ["bash", "eval"];

/** This turn's jobs that began as plain calls. OMP uses an id again, so each has the time of its start. */
const moved = new Map<string, number | undefined>();
let isCancelled = false;

export function watchMovedCommands(pi: ExtensionAPI, main: ExtensionContext): void {
  pi.on("tool_result", ({ toolName, details }) => {
    const { async: job } = (details ?? {}) as { async?: { jobId?: string; state?: string } };
    if (!MOVABLE.includes(toolName) || job?.state !== "running" || !job.jobId) return;
    if (isCancelled) main.cancelAsyncJob(job.jobId);
    else moved.set(job.jobId, startOf(job.jobId, main));
  });
}

/** Those of earlier turns are jobs like any other. */
export function forgetMovedCommands(): void {
  moved.clear();
  isCancelled = false;
}

export function stopMovedCommands(main: ExtensionContext): void {
  isCancelled = true;
  for (const [job, started] of moved) {
    if (started === startOf(job, main)) main.cancelAsyncJob(job);
  }
  moved.clear();
}

/** An agent's jobs, without its subagents. */
export function runningCommands(agent: ExtensionContext): object[] {
  const running = agent.getAsyncJobSnapshot()?.running ?? [];
  return running.filter(({ type }) => type !== "task").map(described);
}

/** As the daemon takes a job. */
export function described({ id, label, startTime }: { id: string; label: string; startTime: number }): object {
  return { id, label, started: startTime };
}

/** `undefined` unless the job is running. */
function startOf(job: string, main: ExtensionContext): number | undefined {
  return main.getAsyncJobSnapshot()?.running.find(({ id }) => id === job)?.startTime;
}
