// The files that a `write` or an `edit` changes: before it runs, and as each is written.

import { AsyncLocalStorage } from "node:async_hooks";
import { resolve } from "node:path";
import type { Preview } from "./internals.ts";

/** Throws if the file may not be written. */
type Check = (path: string, content: unknown) => Promise<unknown>;

/** Of the call in whose course the code runs. What that leaves running after its end is not the call's. */
const running = new AsyncLocalStorage<{ check?: Check }>();

/** Every path in OMP's preview of an edit. Only that knows where an edit moves a file to. */
export function previewedPaths(previews: Preview[] | null): string[] | null {
  return previews?.flatMap(({ path, rename }) => (rename ? [path, rename] : [path])) ?? null;
}

/** What the preview says of this file, in the daemon's terms. */
export function foreseen(previews: Preview[] | null, file: string, cwd: string): object {
  const preview = previews?.find(({ path }) => resolve(cwd, path) === file);
  if (!preview) return {};
  const movedTo = preview.rename && resolve(cwd, preview.rename);
  return { diff: preview.diff, movedTo, isDeleted: preview.op === "delete" };
}

export async function withCheckedWrites<T>(check: Check | undefined, run: () => Promise<T>): Promise<T> {
  const call = { check };
  try {
    return await running.run(call, run);
  } finally {
    call.check = undefined;
  }
}

export async function checkWrite(path: string, content: unknown): Promise<void> {
  await running.getStore()?.check?.(resolve(path), content);
}

/** OMP's file tools end in these functions of Bun's. The trial shows whether they still do. */
export function watchWrites(): void {
  const files = Object.getPrototypeOf(Bun.file("/"));
  checkBefore(Bun, "write", (_, [destination, content]) => [destination, content]);
  checkBefore(files, "write", (file, [content]) => [file, content]);
  for (const name of ["unlink", "delete"]) checkBefore(files, name, (file) => [file, null]);
}

function checkBefore(owner: object, name: string, describe: (self: unknown, given: unknown[]) => [unknown, unknown]) {
  const original = Reflect.get(owner, name);
  Reflect.set(owner, name, function (this: unknown, ...given: unknown[]) {
    const [destination, content] = describe(this, given);
    const path = typeof destination === "string" ? destination : (destination as { name?: unknown })?.name;
    if (!running.getStore()?.check || typeof path !== "string") return original.apply(this, given);
    return checkWrite(path, content).then(() => original.apply(this, given));
  });
}
