// The daemon's commands for which OMP's RPC has none.

import { readdirSync } from "node:fs";
import type { ExtensionAPI, ExtensionContext } from "@oh-my-pi/pi-coding-agent";
import type { Daemon } from "../../pi_rpc/channel.ts";
import type { Editor, Memory, Services } from "./editor.ts";
import {
  aroundJobReports,
  cancelJob,
  findSession,
  keepQuietAtExit,
  languageServersIn,
  lostFeatures,
  putOffModelSearch,
  remakeWritingTools,
  repeatSessionStart,
  skipStreamedPreviews,
  useEditor,
} from "./internals.ts";
import { type McpServer, type Starts, seenStarts, startServers } from "./mcp.ts";
import { forgetMovedCommands, stopMovedCommands, watchMovedCommands } from "./moved-commands.ts";
import { setPlanning } from "./plan.ts";
import { serveRecovery } from "./recovery.ts";
import { noteReportedStart } from "./request-start.ts";
import { isParked, runtime } from "./runtime.ts";
import { runningServices, stopService } from "./service-jobs.ts";
import { steeringDropper } from "./steering.ts";

/** Milliseconds after which a language server that has been installed meanwhile is found. */
const SERVERS_KNOWN = 60_000;

/** What a turn needs that is not in the thread's file. */
interface Equipment {
  services: Services;
  plans: boolean;
  mcpServers: McpServer[];
  /** What earlier runtimes in this project have seen. */
  serverStarts: Starts;
  /** What this release was found to go without. */
  lost: string[];
  /** The digest of the request's start that the daemon has of this thread. */
  requestStart: string | null;
}

export function serveCommands(pi: ExtensionAPI, daemon: Daemon, editor: Editor): void {
  const beginModelSearch = putOffModelSearch();
  pi.on("session_start", (_, main) => {
    if (runtime.history) return;
    runtime.history = main.sessionManager;
    findSession(main.sessionManager);
    useEditor(editor);
    keepQuietAtExit((history) => history.getSessionId() === main.sessionManager.getSessionId() && main.isIdle());
    serveEquipment(pi, main, daemon, editor);
    serveStanding(main, daemon);
    serveRecovery(pi, main, daemon);
    const dropSteering = steeringDropper(pi, main);
    watchMovedCommands(pi, main);
    // The daemon sends no prompt before this has answered.
    daemon.serve("cancelling", async () => {
      const mayHaveReport = stopMovedCommands(main);
      if (mayHaveReport || main.hasPendingMessages()) await dropSteering();
    });
    serveTemporaryFolder(daemon);
    daemon.serve("stopJob", async ({ job }: { job: string }) => {
      const wasService = await stopService(job);
      if (!wasService) cancelJob(job);
    });
    daemon.serve("learned", () => ({ buffers: editor.memory(), servers: seenStarts() }));
    daemon.serve("recall", ({ buffers }: { buffers: Memory }) => editor.recall(buffers));
    serveLanguageServers(main, daemon);
    daemon.serve("searchModels", async () => {
      beginModelSearch();
      await main.modelRegistry.awaitBackgroundRefresh?.();
    });
    void daemon.reportIn();
  });
}

/** The daemon asks before each turn. OMP goes by the names in the project's top folder, and its search is slow. */
function serveLanguageServers(main: ExtensionContext, daemon: Daemon): void {
  let known = { state: "", until: 0, names: [] as string[] };
  daemon.serve("languageServers", () => {
    const cwd = main.sessionManager.getCwd();
    const state = `${cwd} ${readdirSync(cwd)}`;
    if (state !== known.state || Date.now() > known.until) {
      known = { state, until: Date.now() + SERVERS_KNOWN, names: languageServersIn(cwd) };
    }
    return known.names;
  });
}

function serveEquipment(pi: ExtensionAPI, main: ExtensionContext, daemon: Daemon, editor: Editor): void {
  const { loads } = daemon.setup;
  let isFirst = true;
  daemon.serve("equip", async ({ services, plans, mcpServers, serverStarts, lost, requestStart }: Equipment) => {
    editor.offer(services);
    runtime.lost = lost;
    noteReportedStart(requestStart);
    forgetMovedCommands();
    const hasStandIns = loads === "nothing" && (await setPlanning(pi, main, daemon, plans));
    const session = main.sessionManager.getSessionId();
    if (!isFirst) return { problems: [], hasNewTools: hasStandIns, session };
    isFirst = false;

    // Such a runtime has started in an empty directory, which is all that the user's code has seen so far.
    const hasMovedIn = loads === "users";
    const startsUsers = hasMovedIn && !lost.includes("users-servers");
    const usersDirectory = startsUsers ? main.sessionManager.getCwd() : null;
    const { problems, hasNewTools } = await startServers(mcpServers, usersDirectory, serverStarts);
    if (daemon.setup.door) remakeWritingTools();
    if (!daemon.setup.usesStreamedPreviews) skipStreamedPreviews();
    if (hasMovedIn) await repeatSessionStart();
    const broken = main.modelRegistry.getError?.();
    if (broken) problems.push(`models.yml is not used. ${broken.message}`);
    return { problems, hasNewTools: hasNewTools || hasStandIns, session };
  });
}

function serveStanding(main: ExtensionContext, daemon: Daemon): void {
  // OMP notes the level that it starts with, unless that is `auto`.
  const beganAuto = isThinkingAuto(main) ?? true;
  let undeliveredReports = 0;
  // A job's report starts a turn, so it waits until the daemon says that no other runtime is running one.
  aroundJobReports(async (deliver) => {
    undeliveredReports++;
    try {
      if (main.isIdle()) await daemon.call("report", {});
      // That turn was cancelled before it opened the thread. OMP delivers the report again later.
      if (isParked()) throw new Error("the thread is not open");
      await deliver();
    } finally {
      undeliveredReports--;
    }
  });

  daemon.serve("standing", async () => {
    const services = await runningServices(main.sessionManager.getSessionId());
    const snapshot = main.getAsyncJobSnapshot?.();
    const commands = (snapshot?.running ?? []).map(({ id, label, startTime }) => ({
      id,
      label: label,
      started: startTime,
    }));
    const jobs = [...commands, ...services];
    const isDelivering = undeliveredReports > 0 || Boolean(snapshot?.delivery?.queued);
    return {
      jobs,
      background: jobs.length > 0 || isDelivering,
      cwd: main.sessionManager.getCwd(),
      directories: main.sessionManager.getHeader()?.additionalDirectories ?? [],
      thinking: (isThinkingAuto(main) ?? beganAuto) ? "auto" : null,
      hasOwnHistoryFolder: Boolean(process.env.PI_CODING_AGENT_SESSION_DIR),
      lost: lostFeatures(),
    };
  });
}

/** RPC tells only the level that `auto` stands for at the moment. `undefined` if the history names none. */
function isThinkingAuto({ sessionManager }: ExtensionContext): boolean | undefined {
  const change = sessionManager.getBranch().findLast((entry) => entry.type === "thinking_level_change");
  return change && change.configured === "auto";
}

/** OMP names a project's history folder by its place in the temporary folder, and a sandbox has its own. */
function serveTemporaryFolder(daemon: Daemon): void {
  const own = process.env.TMPDIR ?? "";
  daemon.serve("useTemporaryFolder", ({ folder }: { folder: string | null }) => {
    process.env.TMPDIR = folder ?? own;
  });
}
