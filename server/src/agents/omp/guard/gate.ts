// The read-only gate: every road to a file or to the project's code goes past the daemon.

import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { type Daemon, type Gate, messageOf } from "../../pi_rpc/channel.ts";
import { gitTool } from "../../pi_rpc/git.ts";
import {
  beforeFileIsRead,
  type Discovered,
  filterDiscovery,
  ignoreProjectSettings,
  mainSession,
  type Omp,
} from "./internals.ts";
import { PLAN_NOTE, stopIfApproved } from "./plan.ts";
import { isProjects, launchDirectory } from "./untrusted.ts";

/** OMP has started in an empty directory. This runs before it moves into the project. */
export function closeDiscovery(omp: Omp, daemon: Daemon): void {
  const { gate, loads } = daemon.setup;
  const vet = async (kind: string, item: Discovered): Promise<Discovered[]> => {
    // OMP's own rules are in no file, though their made-up paths are in the project.
    if (item._source.provider === "builtin-defaults") return [item];
    const isText = gate.textKinds.includes(kind);
    if (["user", "native"].includes(item._source.level) && !isProjects(item._source.path)) return [item];
    // A template is a program.
    if (!isText || (item.kind ?? "text") !== "text") return [];
    const text = await daemon.call<string | null>("context", { path: item._source.path, text: item.content ?? "" });
    return text === null ? [] : [item.content === undefined ? item : { ...item, content: text }];
  };
  const path = `${import.meta.dir}/own-tools.ts`;
  const follower = {
    name: "omp-acp",
    path,
    description: "omp-acp",
    level: "user",
    _source: { provider: "native", providerName: "omp-acp", path, level: "user" },
  } as const;
  ignoreProjectSettings(omp);
  filterDiscovery(omp, async (kind, load) => {
    // The user's MCP servers start with the first turn, in the project.
    const isEarly = kind === "mcps" && process.cwd() === launchDirectory;
    if (isEarly || (loads === "nothing" && !gate.textKinds.includes(kind))) return [];
    const items = (await Promise.all((await load()).map((item) => vet(kind, item)))).flat();
    return kind === "tools" && items.length > 0 ? [follower, ...items] : items;
  });
}

/** Returns what sets an agent's hooks. */
export function gateTools(omp: Omp, daemon: Daemon, gate: Gate): (pi: ExtensionAPI) => void {
  const started = Date.now();
  const skills = () => Object.fromEntries(mainSession(omp).skills.map((skill) => [skill.name, skill.baseDir]));
  const admit = (path: string) => {
    const outputs = mainSession(omp).sessionFile?.replace(/\.jsonl$/, "");
    return daemon.call("open", { path, own: Object.values(skills()).concat(outputs ?? []) });
  };

  const unread = new Set<string>();
  beforeFileIsRead((path) =>
    admit(path).catch((error) => {
      unread.add(`${path}: ${messageOf(error)}`);
      throw Object.assign(error, { code: "EACCES" });
    }),
  );

  return (pi) => {
    pi.registerTool(gitTool(daemon));
    pi.on("context", () => stopIfApproved(mainSession(omp)));
    pi.on("tool_call", ({ toolName, input }) =>
      daemon.call("toolCall", { tool: toolName, input, skills: skills() }).then(
        () => undefined,
        (error) => ({ block: true, reason: messageOf(error) }),
      ),
    );
    pi.on("agent_end", () => unread.clear());
    pi.on("before_agent_start", ({ systemPrompt }) => ({
      systemPrompt: [...systemPrompt, mainSession(omp).getPlanModeState() ? PLAN_NOTE : gate.note],
      message: unread.size ? { customType: "omp-acp", content: [...unread].join("\n"), display: false } : undefined,
    }));
    pi.on("context", async ({ messages }) => {
      for (const message of messages) {
        // The second layer for mentions: what this runtime has read is checked again on its way to the model.
        for (const file of message.role === "fileMention" && message.timestamp >= started ? message.files : []) {
          await admit(file.path).catch((error) => Object.assign(file, { content: messageOf(error), image: undefined }));
        }
        // A tool that is not on offer never reaches `tool_call`: OMP only says that it was not found.
        const result = message.role === "toolResult" ? message.content[0] : undefined;
        const missing = result?.type === "text" && /^Tool (\S+) not found/.exec(result.text);
        if (missing) result.text = await daemon.call<string>("whyNot", { tool: missing[1] });
      }
      return { messages };
    });
  };
}
