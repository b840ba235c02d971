// The files that a `write` or an `edit` is about to change.

import { homedir } from "node:os";
import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { type Preview, previewEdit, type Tool } from "./internals.ts";

/** `[PATH#TAG]`, or a line such as `*** Update File: PATH`. */
const PATCH_HEADER = /^(?:\[(.+)#\w+\]|\*\*\* (?:\w+ File|Move to): (.+?))\s*$/gm;

export interface Forecast {
  /** As the model wrote them. `null` if there may be more. */
  named: string[] | null;
  /** Absolute. */
  paths: string[];
  /** OMP's own diff, for each file that is only updated. */
  diffs: Map<string, string | undefined>;
}

export async function forecast(tool: Tool, call: string, input: unknown, cwd: string): Promise<Forecast> {
  if (tool.name !== "write" && tool.name !== "edit") return { named: [], paths: [], diffs: new Map() };
  const previews = tool.name === "edit" ? await previewEdit(tool, call, input) : [];
  const named = new Set(namedPaths(input));
  // Only OMP's preview knows where an edit moves a file to.
  for (const { path, rename } of previews ?? []) named.add(path).add(rename ?? path);
  const paths = new Set([...named].flatMap((path) => fileOf(path, cwd)));
  return { named: previews && [...named], paths: [...paths], diffs: diffsOf(previews ?? [], cwd) };
}

function namedPaths(input: unknown): string[] {
  const { path, input: patch } = input as { path?: unknown; input?: unknown };
  if (typeof path === "string") return [path];
  if (typeof patch !== "string") return [];
  return [...patch.matchAll(PATCH_HEADER)].map(([, tagged, plain]) => tagged ?? plain ?? "");
}

function diffsOf(previews: Preview[], cwd: string): Forecast["diffs"] {
  const onlyUpdates = previews.every(({ op, rename }) => !rename && (op ?? "update") === "update");
  return new Map(onlyUpdates ? previews.map(({ path, diff }) => [resolve(cwd, path), diff]) : []);
}

/** Nothing for an address that is no file. */
function fileOf(path: string, cwd: string): string[] {
  if (path.startsWith("file:///")) return [fileURLToPath(path)];
  if (path.includes("://")) return [];
  return [resolve(cwd, path.replace(/^~(?=\/)/, homedir))];
}
