// OMP's own plan mode, inside a read-only runtime. The gate lets it write its draft and nothing else.

import { readFile } from "node:fs/promises";
import type { AgentSession } from "@oh-my-pi/pi-coding-agent";
import type { Daemon } from "../../pi_rpc/channel.ts";

export const PLAN_NOTE =
  "You can read and search this project, and write only the plan. There is no edit tool: write the whole plan again to change it.";

let isApproved = false;

export async function setPlanning(session: AgentSession, daemon: Daemon, plans: boolean): Promise<void> {
  isApproved = false;
  if (plans === Boolean(session.getPlanModeState()?.enabled)) return;
  const tools = session.getEnabledToolNames().filter((name) => name !== "write");
  session.setPlanModeState(plans ? { enabled: true, planFilePath: "local://PLAN.md" } : undefined);
  session.setPlanProposalHandler(plans ? (title) => propose(session, daemon, title) : null);
  await session.setActiveToolsByName(plans ? [...tools, "write"] : tools);
}

async function propose(session: AgentSession, daemon: Daemon, title: string) {
  const { details } = await session.preparePlanForReview(title);
  const draft = `${session.sessionManager.getArtifactsDir()}/local/${details?.planFilePath.split("/").pop()}`;
  isApproved = await daemon.call<boolean>("plan", { text: await readFile(draft, "utf8") });
  const text = isApproved
    ? "The plan is approved, and plan mode is over."
    : "The user has not approved the plan. Go on planning: ask what should change.";
  return { content: [{ type: "text" as const, text }], details };
}

/** Before each request to the model. An approved plan is carried out by another runtime. */
export function stopIfApproved(session: AgentSession): undefined {
  if (!isApproved) return;
  session.markPlanInternalAbortPending();
  void session.abort().finally(() => session.clearPlanInternalAbortPending());
}
