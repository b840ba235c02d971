// What a subagent says and does, as the frames that OMP writes for the main agent. OMP's own frames for a subagent
// would repeat its whole message with each delta.

import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import type { Daemon } from "../../pi_rpc/channel.ts";
import { isSubagent } from "./runtime.ts";

export function reportSubagent(pi: ExtensionAPI, daemon: Daemon): void {
  const report = async (frame: object, context: ExtensionContext): Promise<undefined> => {
    if (isSubagent(context)) await daemon.call("subagentFrame", { agent: context.agent.id, frame });
  };
  pi.on("message_end", (frame, context) => (frame.message.role === "assistant" ? report(frame, context) : undefined));
  pi.on("tool_execution_start", report);
  pi.on("tool_execution_end", report);
}
