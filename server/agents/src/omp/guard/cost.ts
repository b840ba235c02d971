// The most that a thread may spend: by OMP's own cap, and in a gateway by what it has passed on.

import type { AuthStorage } from "@oh-my-pi/pi-ai";
import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import { omp } from "./exports.ts";

/** OMP takes only a cap above zero. */
const LEAST_CAP = 1e-9;

/** A lower cap of the user's own holds too. */
export function capCost({ pi: { settings } }: ExtensionAPI, dollars: number | null): void {
  const setting = omp.lookup?.("session.maxCost");
  setting?.override(settings, undefined);
  if (dollars === null) return;
  if (!setting) throw new Error("this OMP has no cap on a thread's cost");
  const users = Number(setting.get(settings) ?? dollars);
  setting.override(settings, Math.max(Math.min(users, dollars), LEAST_CAP));
}

/** The same logins, for a gateway that also tells `onCost` of each request's price. */
export function metered(storage: AuthStorage, onCost: (dollars: number) => void): AuthStorage {
  const observe: AuthStorage["usage"]["observe"] = (request) => {
    onCost(request.costUsd ?? 0);
    return storage.usage.observe(request);
  };
  return withMember(storage, "usage", withMember(storage.usage, "observe", observe));
}

function withMember<T extends object, Name extends keyof T>(original: T, name: Name, member: T[Name]): T {
  const get = (_: T, wanted: PropertyKey) => {
    const found = wanted === name ? member : original[wanted as keyof T];
    return typeof found === "function" ? found.bind(original) : found;
  };
  return new Proxy(original, { get });
}
