// Runs before OMP itself, wherever the project is not loaded, and where the operator has fixed the argument list.

import { openChannel, shared } from "../../pi_rpc/channel.ts";
import { refuse, relayCredentialCommands } from "./credentials.ts";
import { watchCapabilities } from "./internals.ts";
import { hideProjectsAgentFolders, keepProjectOut } from "./untrusted.ts";

const daemon = openChannel();
if (daemon) {
  const { door, loads } = daemon.setup;
  const { spawn } = Bun;
  shared.ompAcpDaemon = daemon;
  process.argv.push(...daemon.setup.arguments);
  if (loads !== "project") watchCapabilities();
  if (loads === "nothing") {
    relayCredentialCommands(daemon, spawn, refuse);
    Object.assign(Bun, { spawnSync: refuse });
  }
  if (daemon.setup.plans) hideProjectsAgentFolders();
  if (loads === "users") keepProjectOut();
  if (door) relayCredentialCommands(daemon, spawn, Bun.spawn);
}
