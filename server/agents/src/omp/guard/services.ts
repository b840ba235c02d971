// A service is a `bash` call with a `name`. OMP runs it, and any call with `pty`, in a process of its own.

import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import { isStandalone } from "../../pi_rpc/channel.ts";

type Input = { command?: unknown; name?: unknown; pty?: unknown; path?: unknown };

/** The command of each service by its name, and how many calls may have started or restarted one. */
export const services = { commands: {} as Record<string, string>, changes: 0 };

export function watchServices(pi: ExtensionAPI): void {
  pi.on("tool_result", ({ toolName, input }, context) => {
    const { command, name, path }: Input = withoutDetour(input, context);
    const isStart = toolName === "bash" && typeof name === "string";
    if (isStart) services.commands[name] = String(command);
    if (isStart || String(command).includes("o2ctl") || String(path).startsWith("proc:")) services.changes++;
  });
}

/**
 * That process is Bun, which would load the `bunfig.toml` and the `.env` of the folder in which it starts.
 * OMP starts it where a leading `cd` leads, so the command is given a detour by `/`.
 */
export function startServicesOutside(pi: ExtensionAPI): void {
  if (isStandalone) return;
  pi.on("tool_call", ({ toolName, input }, context) => {
    const { command, name, pty }: Input = withoutDetour(input, context);
    if (toolName !== "bash" || typeof command !== "string" || (!name && !pty)) return undefined;
    return { input: { ...input, command: detour(context) + command } };
  });
}

/** The call as the model has made it. */
export function withoutDetour<T extends Input>(input: T, context: ExtensionContext): T {
  const { command } = input;
  if (typeof command !== "string" || !command.startsWith(detour(context))) return input;
  return { ...input, command: command.slice(detour(context).length) };
}

function detour({ cwd }: ExtensionContext): string {
  return `cd / && cd '${cwd.replaceAll("'", "'\\''")}' || exit; `;
}
