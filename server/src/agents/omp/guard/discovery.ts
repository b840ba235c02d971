// What OMP may find in a project that is not trusted: its instructions, as far as the daemon admits them.

import { dirname } from "node:path";
import type { Daemon } from "../../pi_rpc/channel.ts";
import { type Discovered, filterDiscovery, ignoreProjectSettings } from "./internals.ts";
import { isProjects, launchDirectory } from "./untrusted.ts";

/** The folder of each skill that has been let through, by name. */
export const discoveredSkills = new Map<string, string>();

/** OMP has started in an empty directory. This runs before it moves into the project. */
export function closeDiscovery(daemon: Daemon): void {
  const { gate, loads } = daemon.setup;
  ignoreProjectSettings();
  filterDiscovery(async (kind, load) => {
    // The user's MCP servers start with the first turn, in the project.
    if (kind === "mcps" && process.cwd() === launchDirectory) return [];
    if (loads === "nothing" && !gate.textKinds.includes(kind)) return [];
    const found = await load();
    const vetted = await Promise.all(found.map((item) => vet(daemon, kind, item)));
    const items = vetted.filter((item) => item !== null);
    if (kind === "mcps") {
    }
    if (kind === "skills") {
      for (const skill of items) discoveredSkills.set(skill.name ?? "", dirname(skill._source.path));
    }
    return kind === "tools" && items.length > 0 ? [directoryFollower(), ...items] : items;
  });
}

/** The item as OMP may have it, or `null` if it may not. */
async function vet(daemon: Daemon, kind: string, item: Discovered): Promise<Discovered | null> {
  const { provider, level, path } = item._source;
  // OMP's own rules are in no file, though their made-up paths are in the project.
  if (provider === "builtin-defaults") return item;
  if (["user", "native"].includes(level) && !isProjects(path)) return item;
  // An item of another `kind`, such as a template, can run code.
  const isText = daemon.setup.gate.textKinds.includes(kind) && (item.kind ?? "text") === "text";
  if (!isText) return null;
  const text = await daemon.call<string | null>("context", { path, text: item.content ?? "" });
  if (text === null) return null;
  return item.content === undefined ? item : { ...item, content: text };
}

/** See `own-tools.ts`. */
function directoryFollower() {
  const path = `${import.meta.dir}/own-tools.ts`;
  const _source = { provider: "native", providerName: "omp-acp", path, level: "user" } as const;
  return { name: "omp-acp", path, description: "omp-acp", level: "user", _source };
}
