// The tools of a read-only runtime that plans. Of all writes, the gate allows only its draft.

import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import type { Daemon } from "../../pi_rpc/channel.ts";
import { gitTool } from "../../pi_rpc/git.ts";
import { hasEarlierStart, loadEarlierStart } from "./request-start.ts";
import { lost } from "./runtime.ts";

const NOTE = `While plan mode is active you can read, search and start subagents, and write only the plan. \
Any other tool is refused, even if it is declared: to change the plan, write all of it again. \
A URL, or a path outside the project, needs the user's permission.`;
/** An earlier start of the request declares `bash`, and neither `propose` nor `git`. So those two are its commands. */
const PROPOSE_COMMAND = /^propose "?([^"]*)"?$/;
const GIT_COMMAND = /^git_read '(.*)'$/s;

let isApproved = false;
/** Those that the runtime began with. */
let ownTools: string[] | undefined;
const standIns = new Set<string>();

/** An approved plan is carried out by another runtime, so this one makes no further request to the model. */
export function isPlanApproved(): boolean {
  return isApproved;
}

/** For the end of the conversation, since a change to the system prompt would cost the provider's cache. */
export function planNote(daemon: Daemon): string {
  if (!hasEarlierStart()) return NOTE;
  const { description, parameters } = gitTool(daemon);
  return `${NOTE}\n\`bash\` has only two commands. \`propose "<slug>"\` hands in the plan. \
\`git_read '<JSON>'\`: ${description} Its schema: ${JSON.stringify(parameters)}`;
}

/** OMP's own `propose` would go on to carry out the plan in this runtime. */
export function registerPropose(pi: ExtensionAPI, daemon: Daemon): void {
  const title = { type: "string", description: "The slug in local://<slug>-plan.md" };
  pi.registerTool({
    name: "propose",
    label: "Propose",
    description: "Hands in the plan for the user to approve.",
    loadMode: "essential",
    approval: "read",
    defaultInactive: true,
    parameters: { type: "object", required: ["title"], properties: { title } } as never,
    execute: (_call, input, _signal, _update, context) => propose(context, daemon, (input as { title: string }).title),
  });
}

export async function prepareToPlan(pi: ExtensionAPI, daemon: Daemon): Promise<void> {
  isApproved = false;
  ownTools ??= [...new Set([...pi.getActiveTools(), "propose"])];
  const declared = await loadEarlierStart(daemon, ["read", "write", "bash"]);
  const known = pi.getAllTools().map((tool) => tool.name);
  for (const name of declared) {
    if (!known.includes(name)) addStandIn(pi, daemon, name);
  }
  const tools = [...ownTools, ...declared.filter((name) => standIns.has(name))];
  await pi.setActiveTools(lost.has("subagents") ? tools.filter((name) => name !== "task") : tools);
}

/** A tool that is only declared. Its calls reach the gate, whose refusal is then in the history. */
function addStandIn(pi: ExtensionAPI, daemon: Daemon, name: string): void {
  const description = "Refused while plan mode is active.";
  standIns.add(name);
  pi.registerTool({
    name,
    label: name,
    description,
    loadMode: "essential",
    parameters: { type: "object", additionalProperties: true } as never,
    execute: async (call, input, _signal, _update, context) => {
      const command = name === "bash" ? String((input as { command?: unknown }).command).trim() : "";
      const title = PROPOSE_COMMAND.exec(command)?.[1];
      if (title !== undefined) return propose(context, daemon, title);
      const query = GIT_COMMAND.exec(command)?.[1];
      if (query !== undefined) return gitTool(daemon).execute(call, JSON.parse(query));
      throw new Error(description);
    },
  });
}

async function propose({ sessionManager }: ExtensionContext, daemon: Daemon, title: string) {
  const draft = findDraft(join(sessionManager.getArtifactsDir() ?? "", "local"), title);
  isApproved = await daemon.call<boolean>("reviewPlan", { text: readFileSync(draft, "utf8") });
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
