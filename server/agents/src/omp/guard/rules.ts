// The user's rules for tools and commands, as they were when this runtime started. A later write cannot widen them.

import type { BashTool, ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import { omp } from "./exports.ts";
import { lost } from "./runtime.ts";

/** `critical` is a command that OMP asks about whatever the rules allow, unless it approves everything. */
type Rule = "allow" | "prompt" | "deny" | "critical";

const RULES: string[] = ["allow", "prompt", "deny"] satisfies Rule[];
const BASH_SETTINGS = ["bash.patterns", "bash.allowedEnvVars", "bash.allowCompoundCommands", "shellPath"];

export class Rules {
  readonly approvalMode: string | undefined;
  readonly hasPatterns: boolean = false;
  readonly #byTool = new Map<string, string>();
  /** It runs nothing. It only matches commands against a copy of the user's patterns. */
  readonly #bash: BashTool | undefined;

  constructor(pi: ExtensionAPI, main: ExtensionContext) {
    this.approvalMode = main.getApprovalMode();
    const { settings, Settings, BashTool } = pi.pi;
    const read = (id: string) => structuredClone(omp.lookup?.(id)?.get(settings));
    try {
      const copy = Settings.isolated(Object.fromEntries(BASH_SETTINGS.map((id) => [id, read(id)])));
      this.#bash = new BashTool({ settings: copy } as never);
      this.#bash.approval({ command: "true" });
      this.hasPatterns = Object.keys(read("bash.patterns") ?? []).length > 0;
      for (const [tool, rule] of Object.entries(read("tools.approval") ?? {})) {
        this.#byTool.set(tool, String(rule).trim().toLowerCase());
      }
      omp.lookup?.("tools.restrictedFolders")?.override(settings, read("tools.restrictedFolders"));
    } catch {
      this.#bash = undefined;
      lost.add("user-rules");
    }
  }

  /** `undefined` if no rule names this call. */
  of(tool: string, input: unknown): Rule | undefined {
    const named = this.#byTool.get(tool) ?? "";
    const ofTool = RULES.includes(named) ? (named as Rule) : undefined;
    const decision = tool === "bash" ? this.#bash?.approval(input) : undefined;
    if (ofTool === "deny" || typeof decision !== "object") return ofTool;
    return decision.policy ?? (decision.override ? "critical" : ofTool);
  }
}
