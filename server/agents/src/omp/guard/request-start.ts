// A provider caches a request from its start: the tools, then the system prompt. A runtime that plans has fewer
// tools, so it sends the start that the thread's last request had in a mode with all of them.

import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import type { Daemon } from "../../pi_rpc/channel.ts";
import { isSubagent } from "./runtime.ts";

type Fields = Record<string, unknown>;

interface RequestStart {
  /** It is in the form of this model's provider. */
  model: string;
  toolNames: string[];
  fields: Fields;
  /** Where the system prompt is given as the first messages. */
  messages: unknown[];
}

/** What the providers call their tools and their system prompt. */
const FIELDS = ["tools", "toolConfig", "system", "instructions", "systemInstruction"];

let earlier: RequestStart | null = null;
/** The digest of the start that the daemon has of the open thread. */
let reported: string | null = null;

export function noteReportedStart(digest: string | null): void {
  reported = digest;
}

export function reportRequestStart(pi: ExtensionAPI, daemon: Daemon): void {
  // It is long, so only a turn's first step looks at it, and reports it only if it is new.
  let hasLooked = false;
  pi.on("agent_start", () => {
    hasLooked = false;
  });
  pi.on("before_provider_request", ({ payload }, context) => {
    const start = hasLooked ? undefined : startOf(payload, pi, context);
    if (!start) return;
    hasLooked = true;
    const digest = String(Bun.hash(JSON.stringify(start)));
    if (digest !== reported) daemon.call("keepRequestStart", { start, digest }).catch(() => {});
  });
}

/** Fetches the start to repeat in this turn, and returns the names of its tools. It must declare all that are `needed`. */
export async function loadEarlierStart(daemon: Daemon, needed: string[]): Promise<string[]> {
  const start = await daemon.call<RequestStart | null>("earlierRequestStart", {});
  earlier = needed.every((name) => start?.toolNames.includes(name)) ? start : null;
  return earlier?.toolNames ?? [];
}

export function hasEarlierStart(): boolean {
  return earlier !== null;
}

export function repeatRequestStart(pi: ExtensionAPI): void {
  pi.on("before_provider_request", ({ payload }, context) => {
    const own = startOf(payload, pi, context);
    if (!own || own.model !== earlier?.model) return undefined;
    const body = bodyOf(payload);
    for (const name of Object.keys(own.fields)) delete body[name];
    Object.assign(body, structuredClone(earlier.fields));
    const list = listName(body);
    if (Array.isArray(body[list])) body[list] = [...earlier.messages, ...body[list].slice(own.messages.length)];
    return payload;
  });
}

/** `undefined` for a request that is not a step of the main agent, such as the advisor's, or is in an unknown form. */
function startOf(payload: unknown, pi: ExtensionAPI, context: ExtensionContext): RequestStart | undefined {
  const { model } = context;
  if (!model || isSubagent(context)) return undefined;
  const body = bodyOf(payload);
  const fields = Object.fromEntries(FIELDS.filter((name) => body[name]).map((name) => [name, body[name]]));
  if (!fields.tools && !fields.toolConfig) return undefined;

  const openings = [context.getSystemPrompt()].flat().map(openingOf).filter(Boolean);
  const messages = systemMessages(body[listName(body)], openings);
  const prompt = JSON.stringify([fields.system, fields.instructions, fields.systemInstruction, messages]);
  if (!openings[0] || !prompt.includes(openings[0])) return undefined;
  return { model: `${model.provider}/${model.id}`, toolNames: pi.getActiveTools(), fields, messages };
}

/** The first words of a part of the system prompt, as JSON spells them. */
function openingOf(part: string): string {
  return JSON.stringify(part.trim().slice(0, 80)).slice(1, -1);
}

/** A note in the conversation may have the same role as the system prompt, so the text decides. */
function systemMessages(list: unknown, openings: string[]): unknown[] {
  const found = [];
  for (const message of Array.isArray(list) ? list : []) {
    if (!["system", "developer"].includes(message?.role)) break;
    const text = JSON.stringify(message);
    if (!openings.some((opening) => text.includes(opening))) break;
    found.push(message);
  }
  return found;
}

/** Google's forms have these fields one level down. */
function bodyOf(payload: unknown): Fields {
  const top = (payload ?? {}) as Fields;
  return (top.request ?? top.config ?? top) as Fields;
}

function listName(body: Fields): string {
  return "input" in body ? "input" : "messages";
}
