// A runtime in the kernel's sandbox cannot run the user's commands that print a key. The daemon runs them outside.

import type { Daemon } from "../../pi_rpc/channel.ts";

/** Stands in for such a command. */
const RELAY =
  "const { output, code } = await Bun.stdin.json(); await Bun.write(Bun.stdout, output); process.exit(code)";

export type Spawn = (command: never, options?: never) => unknown;
type Options = { env?: Record<string, string>; stdin?: unknown };

/** Any other program goes to `others`. */
export function relayCredentialCommands(daemon: Daemon, spawn: typeof Bun.spawn, others: Spawn): void {
  const emptyDirectory = process.cwd();
  const indexOf = (words: string) =>
    daemon.setup.gate.credentialCommands.findIndex((known) => JSON.stringify(known) === words);

  const relay = (command: unknown, options?: Options) => {
    // On Linux OMP wraps the command in a supervisor of its own.
    const index = indexOf(options?.env?.OMP_PTREE_SUBREAPER_COMMAND ?? JSON.stringify(command));
    // What OMP talks to is a server, and a project may name any command as one.
    if (index < 0 || options?.stdin === "pipe") return others(command as never, options as never);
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
  Object.assign(Bun, { spawn: relay });

  // Some releases run such a command this way. It is not imported: that would fix the module's functions.
  const processes = require("node:child_process");
  const { execSync } = processes;
  processes.execSync = (line: string, ...more: unknown[]): string => {
    const index = indexOf(JSON.stringify(["/bin/sh", "-c", line.trim()]));
    if (index < 0) return daemon.setup.door ? execSync(line, ...more) : refuse();
    const { output, code } = daemon.callSync<{ output: string; code: number }>("credential", { index });
    if (code !== 0) throw new Error(`the command ended with ${code}`);
    return output;
  };
}

export function refuse(): never {
  throw Object.assign(new Error("this thread runs no such program"), { code: "EACCES" });
}
