// After an abort, OMP begins a new run for the steering or the report that is still in its queue. Neither its RPC
// nor its extension API can empty that queue, so each such run is aborted before it calls the model.

import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";

const LOOK_MS = 5;
/** OMP keeps some messages for the next prompt. If it is idle for this many looks in a row, only those are left. */
const IDLE_LOOKS = 20;

/** Returns what empties the queue. */
export function steeringDropper(pi: ExtensionAPI, main: ExtensionContext): () => Promise<void> {
  let isDropping = false;
  let hasHook = false;
  const abortWhileDropping = (_: unknown, { sessionManager }: ExtensionContext) => {
    const isMain = sessionManager.getSessionId() === main.sessionManager.getSessionId();
    if (isDropping && isMain) main.abort();
  };

  return async () => {
    // Only now, since with such a hook OMP copies the whole conversation for each step.
    if (!hasHook) pi.on("context", abortWhileDropping);
    hasHook = true;
    isDropping = true;
    try {
      main.abort();
      await queueHasDrained(main);
    } finally {
      isDropping = false;
    }
  };
}

async function queueHasDrained(main: ExtensionContext): Promise<void> {
  let idleLooks = 0;
  while (idleLooks < IDLE_LOOKS) {
    await Bun.sleep(LOOK_MS);
    if (!main.isIdle()) idleLooks = 0;
    // The run for a report begins a moment after the abort, so one look is not enough.
    else if (main.hasPendingMessages() || idleLooks === 0) idleLooks++;
    else return;
  }
}
