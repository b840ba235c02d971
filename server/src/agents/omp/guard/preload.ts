// Runs before OMP itself, wherever the project is not loaded, and where the operator has fixed the argument list.

import { type Daemon, type Gate, openChannel, shared } from "../../pi_rpc/channel.ts";
import { watchCapabilities } from "./internals.ts";
import { keepProjectOut } from "./untrusted.ts";

/** Stands in for a credential command, which the daemon runs outside the sandbox. */
const RELAY =
  "const { output, code } = await Bun.stdin.json(); await Bun.write(Bun.stdout, output); process.exit(code)";

const daemon = openChannel();
if (daemon) {
  const { gate, loads } = daemon.setup;
  shared.ompAcpDaemon = daemon;
  process.argv.push(...daemon.setup.arguments);
  if (loads !== "project") watchCapabilities();
  if (loads === "nothing") spawnOnlyCredentialCommands(daemon, gate);
  if (loads === "users") keepProjectOut();
}

function spawnOnlyCredentialCommands(daemon: Daemon, gate: Gate): void {
  const { spawn } = Bun;
  const emptyDirectory = process.cwd();
  const indexOf = (words: string): number => {
    const index = gate.credentialCommands.findIndex((known) => JSON.stringify(known) === words);
    if (index < 0) refuse();
    return index;
  };
  const relay = (command: unknown, options?: { env?: Record<string, string> }) => {
    // On Linux OMP wraps the command in a supervisor of its own.
    const index = indexOf(options?.env?.OMP_PTREE_SUBREAPER_COMMAND ?? JSON.stringify(command));
    const child = spawn([process.execPath, "-e", RELAY], {
      cwd: emptyDirectory,
      env: { BUN_BE_BUN: "1" },
      stdin: "pipe",
      stdout: "pipe",
      stderr: "pipe",
    });
    daemon
      .call("credential", { index })
      .then(async (result) => {
        child.stdin.write(JSON.stringify(result));
        await child.stdin.end();
      })
      .catch(() => child.kill());
    return child;
  };
  Object.assign(Bun, { spawn: relay, spawnSync: refuse });

  // Some releases run such a command this way. It is not imported: that would fix the module's functions.
  require("node:child_process").execSync = (line: string): string => {
    const index = indexOf(JSON.stringify(["/bin/sh", "-c", line.trim()]));
    const { output, code } = daemon.callSync<{ output: string; code: number }>("credential", { index });
    if (code !== 0) throw new Error(`the command ended with ${code}`);
    return output;
  };
}

function refuse(): never {
  throw Object.assign(new Error("a read-only thread runs no commands"), { code: "EACCES" });
}
