// The guard inside OMP. It asks, and the daemon decides.

import type { ExtensionAPI, Omp } from "@oh-my-pi/pi-coding-agent";
import { type Daemon, openChannel, shared } from "../../family/channel.ts";
import { askBeforeTools } from "./approval.ts";
import { Editor } from "./editor.ts";
import { closeDiscovery, gateTools } from "./gate.ts";
import { mainSession, serveThreads } from "./threads.ts";

export function guard(pi: ExtensionAPI, omp: Omp): void {
  const daemon = shared.ompAcpDaemon ?? openChannel();
  // Each subagent loads this again. The main agent's patches already cover them.
  if (!daemon) return;
  delete shared.ompAcpDaemon;

  const editor = new Editor(daemon);
  let mayReportIn = () => true;
  if (daemon.setup.gate) {
    mayReportIn = closeDiscovery(omp, daemon, daemon.setup.gate);
    gateTools(pi, omp, daemon, daemon.setup.gate);
  } else {
    askBeforeTools(omp, daemon, editor);
  }
  reportKeys(omp, daemon);
  pi.on("session_start", () => {
    slimStream(omp);
    if (mayReportIn()) serveThreads(omp, daemon, editor);
  });
}

/** A refreshed token or a command's output is in no file that the daemon has read. */
function reportKeys(omp: Omp, daemon: Daemon): void {
  const reported = new Set<string>();
  const report = async (value: unknown) => {
    if (typeof value !== "string" || reported.has(value)) return;
    await daemon.call("secret", { value });
    reported.add(value);
  };
  const registry = omp.ModelRegistry.prototype;
  for (const name of ["getApiKey", "getApiKeyForProvider", "resolveModelHeaders"] as const) {
    const resolve = registry[name];
    if (!resolve) continue;
    registry[name] = async function (this: unknown, ...parameters: unknown[]) {
      const resolved = await resolve.apply(this, parameters);
      if (resolved && typeof resolved === "object") await daemon.call("headers", { headers: resolved });
      else await report(resolved);
      return resolved;
    };
  }
}

/** Each delta's frame repeats the whole message so far twice, which makes a long answer quadratic. */
function slimStream(omp: Omp): void {
  // On the prototype: JavaScriptCore finds an own `toJSON` only after it has serialised the rest.
  const slim = {
    toJSON(this: { type: string; assistantMessageEvent?: Record<string, unknown> }) {
      const { type, delta } = this.assistantMessageEvent ?? {};
      return { type: this.type, assistantMessageEvent: { type, delta } };
    },
  };
  mainSession(omp).subscribe((event) => {
    if (event.type === "message_update") Object.setPrototypeOf(event, slim);
  });
}
