// The read-only gate: every road to a file or to the project's code goes past the daemon.

import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { type Daemon, type Gate, messageOf } from "../../pi_rpc/channel.ts";
import {
  beforeFileIsRead,
  type Discovered,
  filterDiscovery,
  ignoreProjectSettings,
  mainSession,
  type Omp,
} from "./internals.ts";

/** OMP has started in an empty directory. This runs before it moves into the project. */
export function closeDiscovery(omp: Omp, daemon: Daemon, gate: Gate): void {
  const vet = async (item: Discovered): Promise<Discovered[]> => {
    if (["user", "native"].includes(item._source.level)) return [item];
    // A template is a program.
    if ((item.kind ?? "text") !== "text") return [];
    const text = await daemon.call<string | null>("context", { path: item._source.path, text: item.content ?? "" });
    return text === null ? [] : [item.content === undefined ? item : { ...item, content: text }];
  };
  ignoreProjectSettings(omp);
  filterDiscovery(omp, async (kind, load) =>
    gate.textKinds.includes(kind) ? (await Promise.all((await load()).map(vet))).flat() : [],
  );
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
    pi.on("tool_call", ({ toolName, input }) =>
      daemon.call("toolCall", { tool: toolName, input, skills: skills() }).then(
        () => undefined,
        (error) => ({ block: true, reason: messageOf(error) }),
      ),
    );
    pi.on("agent_end", () => unread.clear());
    pi.on("before_agent_start", ({ systemPrompt }) => ({
      systemPrompt: [...systemPrompt, gate.note],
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
