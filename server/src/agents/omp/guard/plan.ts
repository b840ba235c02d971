// OMP's own plan mode, inside a read-only runtime. The gate lets it write its draft and nothing else.

import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import type { Daemon } from "../../pi_rpc/channel.ts";
import { setPlanMode } from "./internals.ts";

export const PLAN_NOTE =
  "You can read and search this project, and write only the plan. There is no edit tool: write the whole plan again to change it.";
/** Where OMP has no tool `propose`, a plan is handed in by a `write`. */
const PLAN_TOOLS = ["write", "propose"];

let stage: "off" | "drafting" | "approved" = "off";

export function isPlanning(): boolean {
  return stage !== "off";
}

/** An approved plan is carried out by another runtime, so this one makes no further request to the model. */
export function isPlanApproved(): boolean {
  return stage === "approved";
}

export async function setPlanning(pi: ExtensionAPI, main: ExtensionContext, daemon: Daemon, plans: boolean) {
  const wasPlanning = isPlanning();
  stage = plans ? "drafting" : "off";
  if (plans === wasPlanning) return;
  setPlanMode(plans ? (title) => propose(main, daemon, title) : null);
  const tools = pi.getActiveTools().filter((name) => !PLAN_TOOLS.includes(name));
  // OMP passes over a name that it does not know.
  await pi.setActiveTools(plans ? [...tools, ...PLAN_TOOLS] : tools);
}

async function propose(main: ExtensionContext, daemon: Daemon, title: string) {
  const draft = findDraft(join(main.sessionManager.getArtifactsDir() ?? "", "local"), title);
  const isApproved = await daemon.call<boolean>("plan", { text: readFileSync(draft, "utf8") });
  if (isApproved) stage = "approved";
  const text = isApproved
    ? "The plan is approved, and plan mode is over."
    : "The user has not approved the plan. Go on planning: ask what should change.";
  return { content: [{ type: "text" as const, text }], details: {} };
}

/** The draft that the title names, or else the one that was written last. */
function findDraft(folder: string, title: string): string {
  const hasFolder = statSync(folder, { throwIfNoEntry: false })?.isDirectory();
  const drafts = hasFolder ? readdirSync(folder).filter((name) => name.endsWith(".md")) : [];
  const writtenAt = (name: string) => statSync(join(folder, name)).mtimeMs;
  drafts.sort((one, other) => writtenAt(other) - writtenAt(one));
  const draft = drafts.find((name) => name === `${title.trim()}-plan.md`) ?? drafts[0];
  if (!draft) throw new Error("There is no plan yet. Write it to local://<slug>-plan.md first.");
  return join(folder, draft);
}
