// What the guard takes from OMP's packages, beyond the extension API. It calls these, and changes none of them.
// Any of them may be missing, and a feature is then lost.

import { need } from "./runtime.ts";

async function find<Module, Name extends keyof Module>(module: Promise<Module>, name: Name, ...features: string[]) {
  const loaded = await module.catch(() => undefined);
  return need(loaded?.[name], features);
}

const capability = import("@oh-my-pi/pi-coding-agent/capability");

// biome-ignore format: One export a line.
export const omp = {
  lookup: await find(import("@oh-my-pi/pi-coding-agent/config/registry"), "lookup", "user-rules"),
  resolveEditMode: await find(import("@oh-my-pi/pi-coding-agent/utils/edit-mode"), "resolveEditMode", "edit-paths"),
  magicEditPaths: await find(import("@oh-my-pi/pi-coding-agent/edit/magic"), "magicEditPaths", "edit-paths"),
  editInspect: await find(import("@oh-my-pi/pi-natives"), "editInspect", "edit-paths"),
  getCapability: await find(capability, "getCapability", "project-instructions"),
  isProviderEnabled: await find(capability, "isProviderEnabled", "project-instructions"),
  registerProvider: await find(capability, "registerProvider", "project-instructions"),
  postmortem: await find(import("@oh-my-pi/pi-utils"), "postmortem"),
  MCPManager: await find(import("@oh-my-pi/pi-coding-agent/mcp"), "MCPManager", "editors-servers"),
  UserSecretStore: await find(import("@oh-my-pi/pi-coding-agent/secrets/store"), "UserSecretStore", "sealed-secrets"),
};
