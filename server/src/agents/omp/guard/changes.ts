// The files that a `write` or an `edit` changes: before it runs, and as each is written.

import { AsyncLocalStorage } from "node:async_hooks";
import { resolve } from "node:path";
import type { Preview } from "./internals.ts";

/** Throws if the file may not be written. True if the daemon has written it. A `content` of `null` deletes. */
type Check = (path: string, content: unknown) => Promise<boolean>;

/** The check of the tool call that the present code runs for. Code that outlives its call is no longer checked. */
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

/** The check for code that has outlived its own call. */
let lent: Check | undefined;

export async function withLentCheck<T>(check: Check | undefined, run: () => Promise<T>): Promise<T> {
  lent = check;
  try {
    return await withCheckedWrites(check, run);
  } finally {
    if (lent === check) lent = undefined;
  }
}

function presentCheck(): Check | undefined {
  const call = running.getStore();
  return call && (call.check ?? lent);
}

export async function checkWrite(path: string, content: unknown): Promise<boolean> {
  return (await presentCheck()?.(resolve(path), content)) ?? false;
}

/** OMP's file tools end in these functions of Bun's. The trial shows whether they still do. */
export function watchWrites(): void {
  const files = Object.getPrototypeOf(Bun.file("/"));
  checkBefore(Bun, "write", (_, [destination, content]) => ({ destination, content }));
  checkBefore(files, "write", (file, [content]) => ({ destination: file, content }));
  for (const name of ["unlink", "delete"]) checkBefore(files, name, (file) => ({ destination: file, content: null }));
}

interface Write {
  /** A path, or one of Bun's file objects. */
  destination: unknown;
  content: unknown;
}

/** Wraps the method `name`. `describe` finds the write in the method's `this` and its arguments. */
function checkBefore(owner: object, name: string, describe: (self: unknown, given: unknown[]) => Write) {
  const original = Reflect.get(owner, name);
  Reflect.set(owner, name, function (this: unknown, ...given: unknown[]) {
    const { destination, content } = describe(this, given);
    const path = typeof destination === "string" ? destination : (destination as { name?: unknown })?.name;
    if (!presentCheck() || typeof path !== "string") return original.apply(this, given);
    return checkWrite(path, content).then((isWritten) => (isWritten ? undefined : original.apply(this, given)));
  });
}
