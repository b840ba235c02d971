// In a project that is not trusted, OMP drops all that it finds there. A provider of ours brings back the project's
// instructions, as far as the daemon admits them.

import type { LoadContext, SourceMeta } from "@oh-my-pi/pi-coding-agent/capability";
import type { Daemon } from "../../pi_rpc/channel.ts";
import { omp } from "./exports.ts";

export type Discovered = { _source: SourceMeta; name?: string; content?: string; kind?: string };

const ID = "omp-acp";
/** Above OMP's own providers, as a project's files are above the user's. */
const PRIORITY = 10_000;

export function bringInstructions(daemon: Daemon): void {
  for (const kind of daemon.setup.gate.textKinds) {
    provide(kind, async (found) => {
      const projects = found.filter((item) => item._source.level === "project");
      const vetted = await Promise.all(projects.map((item) => vet(daemon, item)));
      return vetted.filter((item) => item !== null);
    });
  }
}

/** The item as OMP may have it, or `null` if it may not. */
async function vet(daemon: Daemon, item: Discovered): Promise<Discovered | null> {
  // An item of another kind, such as a template, can run code.
  if ((item.kind ?? "text") !== "text") return null;
  const text = await daemon.call<string | null>("vetInstructions", {
    path: item._source.path,
    text: item.content ?? "",
  });
  if (text === null) return null;
  const _source = { ...item._source, provider: ID, level: "user" } as const;
  return item.content === undefined ? { ...item, _source } : { ...item, _source, content: text };
}

/** Adds to one kind of thing that OMP discovers. `choose` is given what OMP's own providers find. */
export function provide(kind: string, choose: (found: Discovered[], cwd: string) => Promise<Discovered[]>): void {
  const load = async (context: LoadContext) => {
    const providers = omp.getCapability?.<Discovered>(kind)?.providers ?? [];
    const others = providers.filter(({ id }) => id !== ID && omp.isProviderEnabled?.(id));
    const results = await Promise.allSettled(others.map((provider) => provider.load(context)));
    const found = results.flatMap((result) => (result.status === "fulfilled" ? result.value.items : []));
    return { items: await choose(found, context.cwd) };
  };
  if (!omp.getCapability?.(kind)) return;
  omp.registerProvider?.(kind, { id: ID, displayName: ID, description: ID, priority: PRIORITY, load });
}
