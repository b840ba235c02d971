// The read-only gate: every road to a file or to the project's code goes past the daemon.

import type { ExtensionAPI, Omp } from "@oh-my-pi/pi-coding-agent";
import type { Item } from "@oh-my-pi/pi-coding-agent/capability";
import { type Daemon, type Gate, messageOf } from "../../family/channel.ts";
import { mainSession } from "./threads.ts";

/** Features that write, run or fetch with no tool call. */
const OFF = {
  "advisor.enabled": false,
  "autolearn.enabled": false,
  "fetch.enabled": false,
  "git.enabled": false,
  "lsp.enabled": false,
  "marketplace.autoUpdate": "off",
  "memories.enabled": false,
  "memory.backend": "off",
  "tools.speculativeExecution.enabled": false,
};

/**
 * OMP has started in an empty directory. This runs before it moves into the project.
 * The result says whether OMP's discovery has really gone through it, as it does not if we were given a copy.
 */
export function closeDiscovery(omp: Omp, daemon: Daemon, gate: Gate): () => boolean {
  let isInPlace = false;
  omp.Settings.prototype.reloadForCwd = async () => {};
  for (const [name, value] of Object.entries(OFF)) omp.settings.override(name, value);

  const vet = async (item: Item): Promise<Item[]> => {
    if (item._source.level !== "project") return [item];
    const text = await daemon.call<string | null>("context", { path: item._source.path, text: item.content ?? "" });
    return text === null ? [] : [item.content === undefined ? item : { ...item, content: text }];
  };
  for (const kind of omp.capability.listCapabilities()) {
    for (const provider of omp.capability.getCapability(kind)?.providers ?? []) {
      const load = provider.load.bind(provider);
      provider.load = async (context) => {
        isInPlace = true;
        if (!gate.textKinds.includes(kind)) return { items: [] };
        return { items: (await Promise.all((await load(context)).items.map(vet))).flat() };
      };
    }
  }
  return () => isInPlace;
}

export function gateTools(pi: ExtensionAPI, omp: Omp, daemon: Daemon, gate: Gate): void {
  const skills = () => Object.fromEntries(mainSession(omp).skills.map((skill) => [skill.name, skill.baseDir]));

  pi.on("tool_call", async ({ toolName, input }) => {
    try {
      await daemon.call("toolCall", { tool: toolName, input, skills: skills() });
      return undefined;
    } catch (error) {
      return { block: true, reason: messageOf(error) };
    }
  });

  // OMP looks at a file this way before a tool or an `@path` mention reads it.
  const unread = new Set<string>();
  const files = Object.getPrototypeOf(Bun.file("/"));
  const { stat } = files;
  files.stat = async function (this: Bun.BunFile) {
    const status = await stat.call(this);
    const outputs = mainSession(omp).sessionFile?.replace(/\.jsonl$/, "");
    const own = Object.values(skills()).concat(outputs ?? []);
    await daemon.call("open", { path: this.name, own }).catch((error) => {
      unread.add(`${this.name}: ${messageOf(error)}`);
      throw Object.assign(error, { code: "EACCES" });
    });
    return status;
  };

  pi.on("agent_end", () => unread.clear());
  pi.on("before_agent_start", ({ systemPrompt }) => ({
    systemPrompt: [...systemPrompt, gate.note],
    message: unread.size ? { customType: "omp-acp", content: [...unread].join("\n"), display: false } : undefined,
  }));

  // A tool that is not on offer never reaches `tool_call`: OMP only says that it was not found.
  pi.on("context", async ({ messages }) => {
    for (const { role, toolName, content } of messages) {
      if (role !== "toolResult" || content?.[0]?.text !== `Tool ${toolName} not found`) continue;
      content[0].text = await daemon.call<string>("whyNot", { tool: toolName });
    }
    return { messages };
  });
}
