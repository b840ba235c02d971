// The guard inside OMP. It asks, and the daemon decides.

import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { openChannel, shared } from "../../pi_rpc/channel.ts";
import { slimFrames, watchRequests } from "../../pi_rpc/globals.ts";
import { askBeforeTools } from "./approval.ts";
import { Editor } from "./editor.ts";
import { closeDiscovery, gateTools } from "./gate.ts";
import { freezeSettings, type Omp, reportKeys } from "./internals.ts";
import { serveThreads } from "./threads.ts";

/** Each subagent loads the extension again. Patches cover them all, but hooks are an agent's own. */
const agents = globalThis as { ompAcpHooks?: (pi: ExtensionAPI) => void };

export function guard(pi: ExtensionAPI, omp: Omp): void {
  if (!agents.ompAcpHooks) install(pi, omp);
  agents.ompAcpHooks?.(pi);
}

function install(pi: ExtensionAPI, omp: Omp): void {
  const daemon = shared.ompAcpDaemon ?? openChannel();
  if (!daemon) return;
  delete shared.ompAcpDaemon;

  const { gate } = daemon.setup;
  const editor = new Editor(daemon);
  if (gate) closeDiscovery(omp, daemon, gate);
  agents.ompAcpHooks = gate ? gateTools(omp, daemon, gate) : askBeforeTools(omp, daemon, editor);
  freezeSettings(omp);
  reportKeys(omp, daemon);
  watchRequests(daemon);
  slimFrames();
  let isServing = false;
  pi.on("session_start", () => {
    if (!isServing) serveThreads(omp, daemon, editor);
    isServing = true;
  });
}
