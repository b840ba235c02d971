// The daemon's commands: open a thread in this runtime, and say how it stands.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { AgentSession as Session } from "@oh-my-pi/pi-coding-agent";
import type { Daemon } from "../../pi_rpc/channel.ts";
import type { Editor, Services } from "./editor.ts";
import { beforeJobReports, keepQuietAtExit, mainSession, type Omp } from "./internals.ts";
import { connectServers, type McpServer } from "./mcp.ts";
import { setPlanning } from "./plan.ts";

type Model = NonNullable<Session["model"]>;

interface Choice {
  model: string | null;
  thinking: string | null;
}

interface Opening {
  thread: string;
  file: string | null;
  isCurrent: boolean;
  keepsDirectories: boolean;
  choice: Choice;
  title: string | null;
  services: Services;
  plans: boolean;
  mcpServers: McpServer[];
  moreDirectories: string[];
}

export function serveThreads(omp: Omp, daemon: Daemon, editor: Editor): void {
  const session = mainSession(omp);
  const history = session.sessionManager;
  const initial = choiceOf(session);
  let servers: Promise<string[]> | undefined;

  session.setClientBridge(editor);
  keepQuietAtExit(session);
  beforeJobReports(session, () => daemon.call("report", {}));

  daemon.serve("open", async (opening: Opening) => {
    editor.offer(opening.services);
    const isFirst = !servers;
    const broken = session.modelRegistry.getError();
    const hasMovedIn = daemon.setup.loads === "users";
    servers ??= connectServers(omp, session, opening.mcpServers, hasMovedIn);
    const problems = await servers;
    const file = opening.file ?? createFile(omp, history.getCwd(), opening.thread);
    if (history.getSessionId() !== opening.thread || !(opening.isCurrent || session.isStreaming)) {
      const switched = await session.switchSession(file, { preserveLocalCwd: true });
      if (!switched || history.getSessionId() !== opening.thread) throw new Error(`OMP could not open ${file}`);
    }
    // The user's extensions have seen only the empty directory so far.
    if (isFirst && hasMovedIn) await session.extensionRunner?.emit({ type: "session_start" });
    const hasModel = history.getBranch().some((entry) => entry.type === "model_change");
    await choose(session, opening.choice, hasModel ? null : initial.model);
    // A header may be a command's output, which is in no file that the daemon reads.
    const headers = session.model && (await session.modelRegistry.resolveModelHeaders(session.model));
    if (headers) await daemon.call("headers", { headers });
    if (daemon.setup.loads === "nothing") await setPlanning(session, daemon, opening.plans);
    if (opening.title) await session.setSessionName(opening.title, "user");
    const stored = history.getAdditionalDirectories();
    const directories = [...new Set([...(opening.keepsDirectories ? stored : []), ...opening.moreDirectories])];
    if (!Bun.deepEquals(directories, stored)) {
      await history.setAdditionalDirectories(directories);
      await session.refreshBaseSystemPrompt();
    }
    return {
      file,
      problems: isFirst ? [...problems, ...(broken ? [`models.yml is not used. ${broken.message}`] : [])] : [],
    };
  });

  daemon.serve("activity", async () => {
    const busy = session.isStreaming || session.isCompacting || session.isRetrying || session.hasPostPromptWork;
    if (!busy) await history.flush();
    const context = session.getContextUsage();
    return {
      busy,
      background: session.hasPendingAsyncWork(),
      jobs: (session.getAsyncJobSnapshot()?.running ?? []).map(({ id, label }) => ({ id, label })),
      cwd: history.getCwd(),
      directories: history.getAdditionalDirectories(),
      choice: choiceOf(session),
      title: history.getSessionName() ?? null,
      usage: context
        ? {
            used: Math.round(context.tokens ?? 0),
            size: context.contextWindow,
            dollars: session.getSessionStats().cost,
          }
        : null,
    };
  });

  daemon.serve("steer", async ({ message, images }: { message: string; images: Parameters<Session["steer"]>[1] }) => {
    if (!session.isStreaming) return false;
    await session.steer(message, images);
    return true;
  });

  daemon.serve("stopJob", ({ job }: { job: string }) => session.asyncJobManager?.cancel(job));

  daemon.serve("languageServers", () => omp.discoverStartupLspServers(history.getCwd()).map(({ name }) => name));

  daemon.serve("fork", async ({ file }: { file: string }) => {
    const options = { suppressBreadcrumb: true, repairInterruptedTail: true };
    const copy = await omp.SessionManager.forkFrom(file, history.getCwd(), undefined, undefined, options);
    await copy.close();
    return copy.getSessionId();
  });

  const report = () => daemon.call("catalog", { models: session.getAvailableModels().map(describe), initial });
  const discovered = report()
    .then(() => daemon.reportIn())
    .then(() => session.modelRegistry.awaitBackgroundRefresh().then(report));
  daemon.serve("discovered", () => discovered);
}

function createFile(omp: Omp, cwd: string, id: string): string {
  const timestamp = new Date().toISOString();
  const file = join(omp.SessionManager.getDefaultSessionDir(cwd), `${timestamp.replace(/[:.]/g, "-")}_${id}.jsonl`);
  writeFileSync(file, `${JSON.stringify({ type: "session", version: 3, id, timestamp, cwd })}\n`, { flag: "wx" });
  return file;
}

async function choose(session: Session, { model, thinking }: Choice, unsetModel: string | null): Promise<void> {
  const wanted = model ?? unsetModel;
  if (wanted && (unsetModel || wanted !== choiceOf(session).model)) {
    const found = session.getAvailableModels().find((known) => idOf(known) === wanted);
    if (!found) throw new Error(`the model ${wanted} is no longer available: choose another`);
    await session.setModel(found);
  }
  if (thinking) session.setThinkingLevel(thinking as Parameters<Session["setThinkingLevel"]>[0]);
}

function choiceOf(session: Session): Choice {
  return { model: session.model ? idOf(session.model) : null, thinking: session.configuredThinkingLevel() ?? "off" };
}

function idOf(model: Model): string {
  return `${model.provider}/${model.id}`;
}

function describe(model: Model): object {
  const efforts = (model.reasoning && model.thinking?.efforts) || [];
  return { id: idOf(model), name: model.name, levels: efforts.length ? ["off", "auto", ...efforts] : ["off"] };
}
