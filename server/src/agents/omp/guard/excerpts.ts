// A large file's whole text would pass to the daemon and on to the editor for each edit. Its changed part will do.

import type { OldFile } from "./editor.ts";

/** Characters. A smaller file is shown whole. */
const LARGE = 256 * 1024;
const LINES_AROUND = 5;
const BLOCK = 4096;

export function isLarge(path: string): boolean {
  return Bun.file(path).size >= LARGE;
}

/** A file as the daemon is told of it before a call: with its text only if the disk does not have that. */
export function unsavedOnly(file: OldFile): object {
  return file.isOnDisk ? { path: file.path, old: null } : file;
}

/** A file before and after a call. */
export function changeOf({ path, old, isOnDisk }: OldFile, after: OldFile): object {
  const now = after.old;
  if (!isOnDisk || !after.isOnDisk || old === null || now === null || Math.min(old.length, now.length) < LARGE) {
    return { path, old, new: now };
  }
  let start = sharedLength(old, now, (text, from, to) => text.slice(from, to), Infinity);
  const fromEnd = (text: string, from: number, to: number) => text.slice(text.length - to, text.length - from);
  let end = old.length - sharedLength(old, now, fromEnd, Math.min(old.length, now.length) - start);
  for (let line = 0; line <= LINES_AROUND; line++) {
    start = start < 2 ? 0 : old.lastIndexOf("\n", start - 2) + 1;
    end = old.indexOf("\n", end) + 1 || old.length;
  }
  let linesBefore = 0;
  for (let at = old.indexOf("\n"); at >= 0 && at < start; at = old.indexOf("\n", at + 1)) linesBefore++;
  return { path, old: old.slice(start, end), new: now.slice(start, end + now.length - old.length), linesBefore };
}

/** How far two texts agree, as `part` reads them. Whole blocks are compared first. */
function sharedLength(
  one: string,
  other: string,
  part: (text: string, from: number, to: number) => string,
  most: number,
) {
  const limit = Math.min(one.length, other.length, most);
  let length = 0;
  for (const step of [BLOCK, 1]) {
    while (length + step <= limit && part(one, length, length + step) === part(other, length, length + step)) {
      length += step;
    }
  }
  return length;
}
