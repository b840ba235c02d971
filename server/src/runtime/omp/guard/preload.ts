// Runs before OMP itself: opens the channel, and has OMP load the extension.

import { fstatSync } from "node:fs";
import { Daemon, type Gate, type Setup, shared } from "./channel.ts";

/** Stands in for a credential command, which the daemon runs outside the sandbox. */
const RELAY = "const { output, code } = await Bun.stdin.json(); await Bun.write(Bun.stdout, output); process.exit(code)";

const setup: Setup | null = JSON.parse(process.env.OMP_ACP_GUARD ?? "null");
if (setup && Bun.isMainThread && hasChannel(setup)) {
  delete process.env.OMP_ACP_GUARD;
  if (setup.bunOptions === null) delete process.env.BUN_OPTIONS;
  else process.env.BUN_OPTIONS = setup.bunOptions;

  shared.ompAcpDaemon = new Daemon(setup);
  process.argv.push(setup.gate ? "--trusted-extension" : "--extension", setup.extension);
  if (setup.gate) spawnOnlyCredentialCommands(shared.ompAcpDaemon, setup.gate);
}

function hasChannel({ inode }: Setup): boolean {
  try {
    return fstatSync(3).ino === inode;
  } catch {
    return false;
  }
}

function spawnOnlyCredentialCommands(daemon: Daemon, gate: Gate): void {
  const { spawn } = Bun;
  const emptyDirectory = process.cwd();
  const refuse = (): never => {
    throw Object.assign(new Error("a read-only thread runs no commands"), { code: "EACCES" });
  };
  const relay = (command: unknown, options?: { env?: Record<string, string> }) => {
    // On Linux OMP wraps the command in a supervisor of its own.
    const asked = options?.env?.OMP_PTREE_SUBREAPER_COMMAND ?? JSON.stringify(command);
    const index = gate.credentialCommands.findIndex((known) => JSON.stringify(known) === asked);
    if (index < 0) refuse();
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
}
