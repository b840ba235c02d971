// The secrets that are in no file which the daemon can read: a refreshed token, a command's output, and what is sealed.

import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import type { Daemon } from "../../pi_rpc/channel.ts";
import { omp } from "./exports.ts";
import { lost } from "./runtime.ts";

const providersWithKnownHeaders = new Set<string>();

/** Tells the daemon the key and the headers of each request before it is sent. */
export function reportKeys(pi: ExtensionAPI, daemon: Daemon): void {
  pi.on("before_provider_request", async (_, { model, modelRegistry, sessionManager }) => {
    if (!model) return;
    await daemon.reportSecret(await modelRegistry.getApiKey(model, sessionManager.getSessionId()));
    if (providersWithKnownHeaders.has(model.provider)) return;
    const resolved = await modelRegistry.getApiKeyAndHeaders(model);
    if (resolved.ok && resolved.headers) await daemon.call("credentials", { found: { headers: resolved.headers } });
    providersWithKnownHeaders.add(model.provider);
  });
}

/** With a keyring, OMP seals its logins and named secrets, and only OMP can open them. */
export async function reportSealed(main: ExtensionContext, daemon: Daemon): Promise<void> {
  try {
    for (const { credential } of main.modelRegistry.authStorage.credentials.list()) {
      await daemon.call("credentials", { found: credential });
    }
    const store = await omp.UserSecretStore?.open();
    const values = store?.listMeta().map(({ id }) => store.get(id)) ?? [];
    store?.close();
    for (const value of values) await daemon.reportSecret(value);
  } catch (error) {
    // What a locked keyring keeps from us, it keeps from OMP too.
    if (error instanceof TypeError) lost.add("sealed-secrets");
  }
}
