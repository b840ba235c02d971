// A refreshed token or a command's output is in no file that the daemon reads, and not every provider uses `fetch`.

import type { ExtensionAPI } from "@oh-my-pi/pi-coding-agent";
import type { Daemon } from "../../pi_rpc/channel.ts";

const providersWithKnownHeaders = new Set<string>();

/** Tells the daemon the key and the headers of each request before it is sent. */
export function reportKeys(pi: ExtensionAPI, daemon: Daemon): void {
  pi.on("before_provider_request", async (_, { model, modelRegistry, sessionManager }) => {
    if (!model) return;
    await daemon.reportSecret(await modelRegistry.getApiKey?.(model, sessionManager.getSessionId()));
    if (providersWithKnownHeaders.has(model.provider)) return;
    const resolved = await modelRegistry.getApiKeyAndHeaders?.(model);
    if (resolved?.ok && resolved.headers) await daemon.call("headers", { headers: resolved.headers });
    providersWithKnownHeaders.add(model.provider);
  });
}
