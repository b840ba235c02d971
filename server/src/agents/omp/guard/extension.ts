// The extension that omp-acp loads into OMP.
// OMP's loader parses every file that it sees imported, which is slow, so the guard is loaded past it.

import * as core from "@oh-my-pi/pi-agent-core";
import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import * as capability from "@oh-my-pi/pi-coding-agent/capability";
import * as mcp from "@oh-my-pi/pi-coding-agent/mcp";
import * as approval from "@oh-my-pi/pi-coding-agent/tools/approval";

export default async function load(pi: ExtensionAPI): Promise<void> {
  const { guard }: typeof import("./guard.ts") = await import(`${import.meta.dir}/guard.ts`);
  guard(pi, { ...pi.pi, core, capability, mcp, approval } as Parameters<typeof guard>[1]);
}
