// The two things that the guard changes in JavaScript itself, for OMP and pi alike.

import type { Daemon } from "./channel.ts";

const KEY_HEADERS = ["authorization", "api-key", "x-api-key", "x-goog-api-key"];

/** The daemon learns a key before it is sent, however the agent came by it. In a trial the daemon is also the model. */
export function watchRequests(daemon: Daemon): void {
  const send = globalThis.fetch;
  const watched = async (target: string | URL | Request, options?: RequestInit) => {
    const headers = new Headers(options?.headers ?? (target instanceof Request ? target.headers : undefined));
    for (const [name, value] of headers) {
      if (KEY_HEADERS.includes(name) || daemon.setup.secretHeaders?.includes(name)) await daemon.reportSecret(value);
    }
    if (!daemon.setup.isTrial) return send(target, options);
    const body = await new Request(target as string, options).text();
    const events = await daemon.call<string>("model", { body });
    return new Response(events, { headers: { "content-type": "text/event-stream" } });
  };
  globalThis.fetch = Object.assign(watched, send);
}

/** Only a speed-up. Each delta's frame repeats the whole message so far twice, which makes a long answer quadratic. */
export function slimFrames(): void {
  const { stringify } = JSON;
  JSON.stringify = (value, replacer?: unknown, space?: string | number) => {
    // The daemon does not read the prompt and the tools that come with each answer about the agent's state.
    if (value?.type === "response" && value.command === "get_state") {
      const data = { ...value.data, systemPrompt: undefined, dumpTools: undefined };
      return stringify({ ...value, data }, replacer as null, space);
    }
    if (value?.type === "message_update" && value.assistantMessageEvent) {
      const { type, delta } = value.assistantMessageEvent;
      // A call's arguments come again, whole, when it starts.
      const event = type === "toolcall_delta" ? { type, delta: "" } : { type, delta };
      return stringify({ type: value.type, assistantMessageEvent: event }, replacer as null, space);
    }
    return stringify(value, replacer as null, space);
  };
}
