// OMP's `ast_edit` only stages a change, and a `write` to `xd://resolve` makes it. One yes covers both.

/** For each agent's history: how many of its latest staged edits the user has allowed. */
const allowed = new WeakMap<object, number>();

export function noteStaged(agent: object, result: { details?: unknown }, isUsersChoice: boolean): void {
  const { totalReplacements = 0 } = (result.details ?? {}) as { totalReplacements?: number };
  if (totalReplacements === 0) return;
  allowed.set(agent, isUsersChoice ? (allowed.get(agent) ?? 0) + 1 : 0);
}

/** Whether this call applies or drops an edit that the user has allowed, which is then no longer staged. */
export function takeStaged(agent: object, tool: string, input: unknown): boolean {
  const { path } = input as { path?: unknown };
  const count = allowed.get(agent) ?? 0;
  if (tool !== "write" || (path !== "xd://resolve" && path !== "xd://reject") || count === 0) return false;
  allowed.set(agent, count - 1);
  return true;
}
