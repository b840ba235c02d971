// The guard inside OMP. It asks, and the daemon decides.

import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { openChannel, shared } from "../../pi_rpc/channel.ts";
import { slimFrames, watchRequests } from "../../pi_rpc/globals.ts";
import { askBeforeTools } from "./approval.ts";
import { skipMentionsInAttachedText } from "./attached.ts";
import { serveCommands } from "./commands.ts";
import { closeDiscovery } from "./discovery.ts";
import { Editor } from "./editor.ts";
import { gateTools } from "./gate.ts";
import { findModules, freezeSettings, watchServers, yieldWithoutSleeping } from "./internals.ts";
import { reportKeys } from "./keys.ts";
import { noteServerStatus } from "./mcp.ts";
import { repeatRequestStart, reportRequestStart } from "./request-start.ts";
import { watchServices } from "./service-jobs.ts";

type SetHooks = (pi: ExtensionAPI) => void;

/** Each subagent loads the extension again. Patches cover them all, but hooks are an agent's own. */
const agents = globalThis as { ompAcpHooks?: SetHooks };

/** Returns whether this agent is guarded. */
export async function guard(pi: ExtensionAPI): Promise<boolean> {
  agents.ompAcpHooks ??= await install(pi);
  agents.ompAcpHooks?.(pi);
  return agents.ompAcpHooks !== undefined;
}

async function install(pi: ExtensionAPI): Promise<SetHooks | undefined> {
  const wasPreloaded = shared.ompAcpDaemon !== undefined;
  const daemon = shared.ompAcpDaemon ?? openChannel();
  if (!daemon) return undefined;
  const { loads } = daemon.setup;
  // Without the preload, a part of the guard is missing.
  if (loads !== "project" && !wasPreloaded) return undefined;
  delete shared.ompAcpDaemon;

  await findModules(pi);
  if (loads !== "project") closeDiscovery(daemon);
  const editor = new Editor(daemon);
  const setToolHooks = loads === "nothing" ? gateTools(pi, daemon) : askBeforeTools(daemon, editor);
  if (loads !== "nothing") reportRequestStart(pi, daemon);
  if (daemon.setup.plans) repeatRequestStart(pi);
  freezeSettings();
  watchRequests(daemon);
  slimFrames();
  await watchServers(noteServerStatus);
  watchServices();
  await yieldWithoutSleeping();
  skipMentionsInAttachedText();
  serveCommands(pi, daemon, editor);
  return (agent) => {
    setToolHooks(agent);
    reportKeys(agent, daemon);
  };
}
