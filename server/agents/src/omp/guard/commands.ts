// The daemon's commands for which OMP's RPC has none.

import { readdirSync } from "node:fs";
import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import type { Daemon } from "../../pi_rpc/channel.ts";
import { capCost } from "./cost.ts";
import { Editor, type EditorServices } from "./editor.ts";
import { omp } from "./exports.ts";
import { History } from "./history.ts";
import { described, forgetMovedCommands, stopMovedCommands, watchMovedCommands } from "./jobs.ts";
import { reportSealed } from "./keys.ts";
import { type McpServer, type ServerStarts, startedServers, startServers } from "./mcp.ts";
import type { Patches } from "./patches.ts";
import { prepareToPlan } from "./plan.ts";
import { noteReportedStart } from "./request-start.ts";
import { lost, need } from "./runtime.ts";
import { services } from "./services.ts";

/** Milliseconds after which a language server that has been installed meanwhile is found. */
const SERVERS_KNOWN = 60_000;

/** What a turn needs that is not in the thread's file. */
interface TurnSetup {
  /** For the model alone. */
  note: string | null;
  /** In dollars, of what OMP counts. */
  maxCost: number | null;
  services: EditorServices;
  mcpServers: McpServer[];
  /** What earlier runtimes in this project have seen. */
  serverStarts: ServerStarts;
  /** What this release was found to go without. */
  lost: string[];
  /** The digest of the request's start that the daemon has of this thread. */
  requestStart: string | null;
}

/** What the commands work on. */
interface MainAgent {
  pi: ExtensionAPI;
  context: ExtensionContext;
  daemon: Daemon;
  patches: Patches;
  history: History;
}

export function serveCommands(pi: ExtensionAPI, context: ExtensionContext, daemon: Daemon, patches: Patches): void {
  const history = new History(pi, context);
  const main = { pi, context, daemon, patches, history };
  serveTurnSetup(main);
  serveStatus(main);
  serveLanguageServers(main);
  serveTemporaryFolder(daemon);
  watchMovedCommands(pi, context);
  daemon.serve("cancelling", () => stopMovedCommands(context));
  daemon.serve("stopJob", ({ job }: { job: string }) => context.cancelAsyncJob(job));
  daemon.serve("mendHistory", () => history.mend());
  daemon.serve("saveHistory", () => history.save());
  daemon.serve("recoverHistory", () => history.recover());
  daemon.serve("reportSealed", () => reportSealed(context, daemon));
  daemon.serve("serveGateway", async () => {
    const { serveGateway } = await import("./gateway.ts");
    serveGateway(pi, context, daemon);
  });
  daemon.serve("searchModels", () => context.modelRegistry.awaitBackgroundRefresh());
}

function serveTurnSetup({ pi, context, daemon, patches, history }: MainAgent): void {
  const { loads, plans } = daemon.setup;
  const editor = new Editor(daemon);
  patches.useEditor(context.sessionManager, editor);
  let isFirst = true;
  let note: string | null = null;
  let isBetweenRuns = false;
  pi.on("agent_end", () => {
    isBetweenRuns = true;
  });
  pi.on("before_agent_start", async () => {
    // Steering comes this way too, within a run.
    if (isBetweenRuns) await daemon.call("furtherRun", {});
    isBetweenRuns = false;
    const content = note;
    note = null;
    return content === null ? undefined : { message: { customType: "omp-acp", content, display: false } };
  });
  // OMP would go on at once with a goal that it finds in a file, before the daemon has paused it.
  const goalRounds = omp.lookup?.("goal.continuationModes");
  pi.on("session_before_switch", () => void goalRounds?.override(pi.pi.settings, []));
  daemon.serve("prepareTurn", async (turn: TurnSetup) => {
    note = turn.note;
    isBetweenRuns = false;
    goalRounds?.override(pi.pi.settings, undefined);
    capCost(pi, turn.maxCost);
    editor.offer(turn.services);
    for (const feature of turn.lost) lost.add(feature);
    noteReportedStart(turn.requestStart);
    forgetMovedCommands();
    history.take();
    if (plans) await prepareToPlan(pi, daemon);
    const session = context.sessionManager.getSessionId();
    if (!isFirst) return { session };
    isFirst = false;

    const started = await startServers(turn.mcpServers, turn.serverStarts);
    // Such a runtime has started in an empty directory, which is all that the user's code has seen so far.
    if (loads === "users") await patches.repeatSessionStart(context.sessionManager);
    const broken = context.modelRegistry.getError();
    if (broken) started.problems.push(`models.yml is not used. ${broken.message}`);
    return { ...started, session };
  });
}

function serveStatus({ context, daemon, patches, history }: MainAgent): void {
  let undeliveredReports = 0;
  // A job's report starts a turn, so it waits until the daemon says that no other runtime is running one.
  patches.aroundJobReports(context.sessionManager, async (deliver, started) => {
    undeliveredReports++;
    try {
      if (context.isIdle()) {
        history.mend();
        if (!(await daemon.call<boolean>("awaitTurn", { started }))) return;
      }
      await deliver();
    } finally {
      undeliveredReports--;
    }
  });

  daemon.serve("status", () => {
    // A command such as `/compact` ends with no run of the agent.
    if (context.isIdle() && !history.isResting) history.rest();
    const snapshot = context.getAsyncJobSnapshot();
    const running = snapshot?.running ?? [];
    return {
      jobs: running.map(described),
      isDelivering: undeliveredReports > 0 || Boolean(snapshot?.delivery.queued),
      services,
      startedServers: startedServers(),
      isStale: history.isStale,
      cwd: context.sessionManager.getCwd(),
      directories: context.sessionManager.getHeader()?.additionalDirectories ?? [],
      hasOwnHistoryFolder: Boolean(process.env.PI_CODING_AGENT_SESSION_DIR),
      lost: [...lost],
    };
  });
}

/** The daemon asks before each turn. OMP goes by the names in the project's top folder, and its search is slow. */
function serveLanguageServers({ pi, context, daemon }: MainAgent): void {
  const discover = need(pi.pi.discoverStartupLspServers, ["language-server-question"]);
  let known = { state: "", until: 0, names: [] as string[] };
  daemon.serve("languageServers", () => {
    const cwd = context.sessionManager.getCwd();
    const state = `${cwd} ${readdirSync(cwd)}`;
    if (state !== known.state || Date.now() > known.until) {
      const servers = discover?.(cwd, { projectConfig: true, localBinaries: true }) ?? [];
      known = { state, until: Date.now() + SERVERS_KNOWN, names: servers.map(({ name }) => name) };
    }
    return known.names;
  });
}

/** OMP names a project's history folder by its place in the temporary folder, and a jail has its own. */
function serveTemporaryFolder(daemon: Daemon): void {
  const own = process.env.TMPDIR ?? "";
  daemon.serve("useTemporaryFolder", ({ folder }: { folder: string | null }) => {
    process.env.TMPDIR = folder ?? own;
  });
}
