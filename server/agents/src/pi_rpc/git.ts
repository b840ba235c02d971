// The `git` tool of a read-only thread, in the form that OMP and pi share. The daemon does the work.

import type { Daemon } from "./channel.ts";

const parameters = {
  type: "object",
  required: ["op"],
  properties: {
    op: { type: "string", enum: ["status", "log", "show", "diff", "blame"] },
    revision: { type: "string", description: "A commit, A..B or A...B. For show, also REVISION:FILE" },
    path: { type: "string", description: "Only this file or folder. No patterns" },
    staged: { type: "boolean", description: "diff: only what is staged" },
    stat: { type: "boolean", description: "diff, show: only the names and sizes of the changes" },
    limit: { type: "integer", description: "log: how many commits (30)" },
  },
};

export function gitTool(daemon: Daemon) {
  return {
    name: "git",
    label: "Git",
    description:
      "Reads the git repository. diff with no revision shows all that is not committed; main...HEAD is what a branch changes.",
    loadMode: "essential",
    approval: "read",
    parameters: parameters as never,
    execute: async (_call: string, input: unknown) => ({
      content: [{ type: "text" as const, text: await daemon.call<string>("git", { input }) }],
      details: {},
    }),
  } as const;
}
