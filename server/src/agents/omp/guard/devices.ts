// OMP calls its rarer tools by a `write` to `xd://NAME`, and finds out only afterwards whether there is such a tool.

import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";

/** OMP serves these itself, with no tool behind them. */
const BUILT_IN = ["propose", "reject", "report_issue", "resolve"];
/** These are off in a project that is not trusted. */
const NEED_TRUST = ["debug", "lsp"];

/** By its history. */
const agents = new WeakMap<object, ExtensionAPI>();

export function noteAgent(pi: ExtensionAPI): void {
  pi.on("session_start", (_, { sessionManager }) => void agents.set(sessionManager, pi));
}

/** Throws for a call of a tool that this agent does not have, so that nobody is asked about it. */
export function refuseMissingDevice(history: object | undefined, tool: string, input: unknown, lacksTrust: boolean) {
  const { path } = (input ?? {}) as { path?: unknown };
  const name = tool === "write" && typeof path === "string" ? /^xd:\/\/([\w-]+)$/.exec(path)?.[1] : undefined;
  if (!name || BUILT_IN.includes(name)) return;
  const known = history && agents.get(history)?.getAllTools();
  if (!known || known.some((tool) => tool.name === name)) return;
  const why = lacksTrust && NEED_TRUST.includes(name) ? " It needs the user to trust this project, with `/trust`." : "";
  throw new Error(`There is no tool ${name} here.${why}`);
}
