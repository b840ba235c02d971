// The guard inside OMP. It asks, and the daemon decides.

import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { type Daemon, openChannel } from "../../pi_rpc/channel.ts";
import { ToolCalls } from "./calls.ts";
import { serveCommands } from "./commands.ts";
import { bringInstructions } from "./discovery.ts";
import { setGateHooks } from "./gate.ts";
import { reportKeys } from "./keys.ts";
import { putOffUsersServers } from "./mcp.ts";
import { Patches } from "./patches.ts";
import { registerPropose } from "./plan.ts";
import { repeatRequestStart, reportRequestStart } from "./request-start.ts";
import { Rules } from "./rules.ts";
import { isSubagent } from "./runtime.ts";
import { startServicesOutside, watchServices } from "./services.ts";
import { reportSubagent } from "./subagents.ts";

type SetHooks = (pi: ExtensionAPI) => void;

/** Each subagent loads the extension again, and sets its own hooks. */
const agents = globalThis as { ompAcpHooks?: SetHooks };

/** Returns whether this agent is guarded. */
export function guard(pi: ExtensionAPI): boolean {
  agents.ompAcpHooks ??= install(pi);
  agents.ompAcpHooks?.(pi);
  return agents.ompAcpHooks !== undefined;
}

function install(main: ExtensionAPI): SetHooks | undefined {
  if (!main.supportsFinalToolCall) throw new Error("this OMP has no hook that sees a call's final input");
  const daemon = openChannel();
  if (!daemon) return undefined;
  const patches = new Patches(main, daemon);
  const calls = new ToolCalls(daemon, patches);
  const setProfileHooks = installProfile(daemon, patches);

  let hasStarted = false;
  return (pi) => {
    setProfileHooks(pi);
    calls.setHooks(pi);
    watchServices(pi);
    reportSubagent(pi, daemon);
    const { sandboxNote } = daemon.setup;
    if (sandboxNote)
      pi.on("before_agent_start", ({ systemPrompt }) => ({ systemPrompt: [...systemPrompt, sandboxNote] }));
    else reportKeys(pi, daemon);
    pi.on("session_start", (_, context) => {
      if (hasStarted || isSubagent(context)) return;
      hasStarted = true;
      calls.rules = new Rules(pi, context);
      serveCommands(pi, context, daemon, patches);
      void daemon.reportIn();
    });
  };
}

/** Installs what only some profiles have. */
function installProfile(daemon: Daemon, patches: Patches): SetHooks {
  switch (daemon.setup.loads) {
    case "nothing":
      bringInstructions(daemon);
      patches.relayCredentialCommands();
      return (pi) => {
        setGateHooks(pi, daemon);
        if (!daemon.setup.plans) return;
        repeatRequestStart(pi);
        registerPropose(pi, daemon);
      };
    case "users":
      bringInstructions(daemon);
      putOffUsersServers();
      patches.runInProject();
      return (pi) => {
        startServicesOutside(pi);
        reportRequestStart(pi, daemon);
      };
    case "project":
      return (pi) => reportRequestStart(pi, daemon);
  }
}
