// The guard inside OMP. It asks, and the daemon decides.

import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { openChannel, shared } from "../../pi_rpc/channel.ts";
import { slimFrames, watchRequests } from "../../pi_rpc/globals.ts";
import { askBeforeTools } from "./approval.ts";
import { Editor } from "./editor.ts";
import { closeDiscovery, gateTools } from "./gate.ts";
import { freezeSettings, type Omp, putOffModelRefresh, reportKeys, yieldWithoutSleeping } from "./internals.ts";
import { serveThreads } from "./threads.ts";

/** Each subagent loads the extension again. Patches cover them all, but hooks are an agent's own. */
const agents = globalThis as { ompAcpHooks?: (pi: ExtensionAPI) => void };

export function guard(pi: ExtensionAPI, omp: Omp): void {
  if (!agents.ompAcpHooks) install(pi, omp);
  agents.ompAcpHooks?.(pi);
}

function install(pi: ExtensionAPI, omp: Omp): void {
  const daemon = shared.ompAcpDaemon ?? openChannel();
  // Without the preload, a part of the guard is missing.
  if (!daemon || (daemon.setup.loads !== "project" && !shared.ompAcpDaemon)) return;
  delete shared.ompAcpDaemon;

  const { gate, loads } = daemon.setup;
  const editor = new Editor(daemon);
  if (loads !== "project") closeDiscovery(omp, daemon);
  agents.ompAcpHooks = loads === "nothing" ? gateTools(omp, daemon, gate) : askBeforeTools(omp, daemon, editor);
  freezeSettings(omp);
  reportKeys(omp, daemon);
  watchRequests(daemon);
  slimFrames();
  putOffModelRefresh(omp);
  yieldWithoutSleeping(omp);
  let isServing = false;
  pi.on("session_start", () => {
    if (!isServing) serveThreads(omp, daemon, editor);
    isServing = true;
  });
}
