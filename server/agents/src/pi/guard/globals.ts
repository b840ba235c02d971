// The two things that pi's guard changes in JavaScript itself.

import type { Daemon } from "../../pi_rpc/channel.ts";

const KEY_HEADERS = ["authorization", "api-key", "x-api-key", "x-goog-api-key"];

/** The daemon learns a key before it is sent, however the agent came by it. */
export function watchRequests(daemon: Daemon): void {
  const send = globalThis.fetch;
  const watched = async (target: string | URL | Request, options?: RequestInit) => {
    const headers = new Headers(options?.headers ?? (target instanceof Request ? target.headers : undefined));
    for (const [name, value] of headers) {
      if (KEY_HEADERS.includes(name)) await daemon.reportSecret(value);
    }
    return send(target, options);
  };
  globalThis.fetch = Object.assign(watched, send);
}

/** Only a speed-up. Each delta's frame repeats the whole message so far twice, which makes a long answer quadratic. */
export function slimFrames(): void {
  const { stringify } = JSON;
  JSON.stringify = (value, replacer?: unknown, space?: string | number) => {
    if (value?.type === "message_update" && value.assistantMessageEvent) {
      const { type, delta } = value.assistantMessageEvent;
      // A call's arguments come again, whole, when it starts.
      const event = type === "toolcall_delta" ? { type, delta: "" } : { type, delta };
      return stringify({ type: value.type, assistantMessageEvent: event }, replacer as null, space);
    }
    return stringify(value, replacer as null, space);
  };
}
