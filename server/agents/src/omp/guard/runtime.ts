// What the parts of the guard know of this runtime as a whole.

import type { ExtensionContext } from "@oh-my-pi/pi-coding-agent";

/** The features that this release goes without, by the names of `Feature` in the daemon. */
export const lost = new Set<string>();

/** Returns what was found. If that is nothing, the features are noted as lost. */
export function need<T>(found: T | undefined, features: readonly string[]): T | undefined {
  if (found) return found;
  for (const feature of features) lost.add(feature);
  return undefined;
}

export function isSubagent({ agent }: ExtensionContext): boolean {
  return agent.kind !== "main";
}

/** OMP starts in an empty directory unless the project is trusted. */
export const launchDirectory = process.cwd();
