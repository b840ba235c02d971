// OMP's own plan mode, inside a read-only runtime. Of all writes, the gate allows only its draft.

import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import type { Daemon } from "../../pi_rpc/channel.ts";
import { gitTool } from "../../pi_rpc/git.ts";
import { setPlanMode } from "./internals.ts";
import { hasEarlierStart, loadEarlierStart } from "./request-start.ts";
import { runtime } from "./runtime.ts";

/** An earlier start of the request does not declare our `git` tool, so a `write` to this address calls it. */
export const GIT_DEVICE = "xd://git";
const NOTE = `While plan mode is active you can read, search and start subagents, and write only the plan. \
Any other tool is refused, even if it is declared: to change the plan, write all of it again. \
A URL, or a path outside the project, needs the user's permission.`;
/** Where OMP has no tool `propose`, a plan is handed in by a `write`. */
const PLAN_TOOLS = ["write", "propose"];

let stage: "off" | "drafting" | "approved" = "off";
/** Those that the runtime began with. */
let ownTools: string[] | undefined;
const standIns = new Set<string>();

export function isPlanning(): boolean {
  return stage !== "off";
}

/** An approved plan is carried out by another runtime, so this one makes no further request to the model. */
export function isPlanApproved(): boolean {
  return stage === "approved";
}

/** For the end of the conversation, since a change to the system prompt would cost the provider's cache. */
export function planNote(daemon: Daemon): string {
  if (!hasEarlierStart()) return NOTE;
  const { description, parameters } = gitTool(daemon);
  return `${NOTE}\nFor git, write JSON to ${GIT_DEVICE}. ${description} Its schema: ${JSON.stringify(parameters)}`;
}

/** Returns whether tools have been registered. */
export async function setPlanning(pi: ExtensionAPI, main: ExtensionContext, daemon: Daemon, plans: boolean) {
  stage = plans ? "drafting" : "off";
  if (!daemon.setup.plans) return false;
  ownTools ??= pi.getActiveTools().filter((name) => !PLAN_TOOLS.includes(name));
  if (!plans) {
    await pi.setActiveTools(ownTools.filter((name) => !["task", "ask"].includes(name)));
    return false;
  }
  setPlanMode((title) => propose(main, daemon, title));
  const known = pi.getAllTools().map((tool) => (typeof tool === "string" ? tool : tool.name));
  const needed = [...PLAN_TOOLS, "read"].filter((name) => known.includes(name));
  const declared = await loadEarlierStart(daemon, needed);
  const missing = declared.filter((name) => !known.includes(name));
  for (const name of missing) addStandIn(pi, name);

  const tools = [...ownTools, ...PLAN_TOOLS, ...declared.filter((name) => standIns.has(name))];
  const lacksSubagents = runtime.lost.includes("subagents");
  // OMP passes over a name that it does not know.
  await pi.setActiveTools(lacksSubagents ? tools.filter((name) => name !== "task") : tools);
  return missing.length > 0;
}

/** A tool that is only declared. Its calls reach the gate, whose refusal is then in the history. */
function addStandIn(pi: ExtensionAPI, name: string): void {
  const description = "Refused while plan mode is active.";
  standIns.add(name);
  pi.registerTool({
    name,
    label: name,
    description,
    loadMode: "essential",
    parameters: { type: "object", additionalProperties: true } as never,
    execute: () => Promise.reject(new Error(description)),
  });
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
