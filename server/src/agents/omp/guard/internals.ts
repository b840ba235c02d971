// Every member of OMP that the guard calls, patches or imports, beyond its RPC and its extension API.
// No other file gets hold of one. Any of them may be missing, and `INTERNALS` says what is then lost.

import type { AgentSession, ExtensionAPI, ExtensionContext, ExtensionToolWrapper } from "@oh-my-pi/pi-coding-agent";
import type { SourceMeta } from "@oh-my-pi/pi-coding-agent/capability";
import type { MCPManager, MCPServerConfig } from "@oh-my-pi/pi-coding-agent/mcp";
import type { ClientBridge } from "@oh-my-pi/pi-coding-agent/session/client-bridge";
import type {} from "@oh-my-pi/pi-coding-agent/tools/context";

/**
 * A `promise` is never taken on trust: the daemon's trial looks for its effect, and refuses the modes that need it.
 * `features` and a `speedUp` are reported as lost. The names are those of `Promise` and `Feature` in the daemon.
 */
type Carries = { promise: string } | { features: string[] } | { speedUp: string };

// biome-ignore format: One member a line.
export const INTERNALS = {
  "ExtensionToolWrapper.execute": { promise: "tools-work" },
  "Settings.reloadFromDisk": { promise: "rules-stay" },
  "Settings.startWatching": { promise: "rules-stay" },
  "Settings.reloadForCwd": { promise: "no-project-settings" },
  "Capability.providers": { promise: "instructions-inside" },
  "SessionManager.appendCustomEntry": { promise: "turns-kept" },
  "AgentRegistry.global": { features: ["second-check", "editor-services", "format-on-write", "plan", "stop-one-job", "extension-start", "job-hand-over"] },
  "AgentSession.getToolByName": { features: ["second-check", "format-on-write"] },
  "AgentSession.setClientBridge": { features: ["editor-services"] },
  "AgentSession.setPlanModeState": { features: ["plan"] },
  "AgentSession.setPlanProposalHandler": { features: ["plan"] },
  "AgentSession.asyncJobManager.cancel": { features: ["stop-one-job"] },
  "AgentSession.extensionRunner.emit": { features: ["extension-start"] },
  "AgentSession.yieldQueue.enqueueWithReceipt": { features: ["job-hand-over"] },
  "approval.resolveApproval": { features: ["user-rules"] },
  "approval.resolveApprovalFromContext": { features: ["user-rules"] },
  "AgentToolContext.acpApprovedArgs": { features: ["subagent-rules"] },
  "ExtensionToolWrapper.tool": { features: ["format-on-write"] },
  "EditTool.openArgStream": { features: ["edit-preview"] },
  "MCPManager.discoverAndConnect": { features: ["users-servers", "editors-servers"] },
  "MCPManager.connectServers": { features: ["editors-servers"] },
  "MCPManager.cwd": { features: ["users-servers"] },
  discoverStartupLspServers: { features: ["language-server-question"] },
  "ModelRegistry.refreshInBackground": { speedUp: "quick-start" },
  "YieldGate.yieldIfDue": { speedUp: "quick-steps" },
} satisfies Record<string, Carries>;

type Member = keyof typeof INTERNALS;
type Sdk = Partial<ExtensionAPI["pi"]> & { ExtensionToolWrapper?: typeof ExtensionToolWrapper };
type History = ExtensionContext["sessionManager"];
export type Tool = ExtensionToolWrapper & Partial<NonNullable<ReturnType<AgentSession["getToolByName"]>>>;
export type Execute = ExtensionToolWrapper["execute"];
export type ToolContext = Parameters<Execute>[4];
export type Discovered = { _source: SourceMeta; name?: string; content?: string; kind?: string };
export type ServerStatus = Parameters<NonNullable<Parameters<MCPManager["connectServers"]>[2]>>[0];
export type PlanHandler = NonNullable<Parameters<AgentSession["setPlanProposalHandler"]>[0]>;

/** What OMP's terminal shows of an edit before it is made. */
export interface Preview {
  path: string;
  diff?: string;
  op?: string;
  rename?: string;
}

/** What the user's OMP settings say about one call. */
export interface Rulings {
  onlyReads: boolean;
  /** By the rules for single tools and commands, with no blanket approval. */
  byRules: string;
  /** By those rules and the blanket approval mode together. */
  bySettings: string;
  /** Whether a rule names this call. */
  hasRule: boolean;
  /** What OMP will give as its reason, if it asks because of `bySettings`. */
  reason: string | undefined;
}

let sdk: Sdk = {};
let session: Partial<AgentSession> = {};
let approval: Partial<typeof import("@oh-my-pi/pi-coding-agent/tools/approval")> = {};
/** Some installs run a bundle and give extensions a second copy of each module, in which a patch does nothing. */
let areImportsLive = true;
const lost = new Set<string>();

export function lostFeatures(): string[] {
  return [...lost];
}

/** If the member was not found, notes that what depends on it is lost. */
function need(member: Member, found: unknown): void {
  if (found) return;
  const carries: Carries = INTERNALS[member];
  if ("features" in carries) {
    for (const feature of carries.features) lost.add(feature);
  }
  if ("speedUp" in carries) lost.add(carries.speedUp);
}

/** To be called first, as the extension loads. */
export async function findModules(pi: ExtensionAPI): Promise<void> {
  sdk = pi.pi;
  const registry = await import("@oh-my-pi/pi-coding-agent/registry/agent-registry").catch(() => undefined);
  areImportsLive = registry?.AgentRegistry === undefined || registry.AgentRegistry === sdk.AgentRegistry;
  // These functions are pure, so a copy will do.
  approval = await import("@oh-my-pi/pi-coding-agent/tools/approval").catch(() => ({}));
  need("approval.resolveApproval", approval.resolveApproval);
  need("discoverStartupLspServers", sdk.discoverStartupLspServers);
}

/** To be called once the main agent has started. Every member of `AgentSession` is reached through this. */
export function findSession(history: History): void {
  const found = sessionOf(history);
  need("AgentRegistry.global", found);
  session = found ?? {};
  need("AgentSession.setPlanModeState", session.setPlanModeState);
  need("AgentSession.setPlanProposalHandler", session.setPlanProposalHandler);
  need("AgentSession.asyncJobManager.cancel", session.asyncJobManager?.cancel);
  need("AgentSession.extensionRunner.emit", session.extensionRunner?.emit);
  need("AgentSession.getToolByName", session.getToolByName);
  const edit = session.getToolByName?.("edit");
  if (edit) need("EditTool.openArgStream", edit.openArgStream);
  if (edit) need("ExtensionToolWrapper.tool", innerTool(edit));
}

function sessionOf(history: History): Partial<AgentSession> | undefined {
  const agents = sdk.AgentRegistry?.global?.().list?.() ?? [];
  return agents.find((agent) => agent.session?.sessionManager === history)?.session ?? undefined;
}

// Asking before each tool.

let intercepted: Execute | undefined;

/** A hook cannot do this: it has a time limit, and other extensions may change the call after it. */
export function interceptTools(
  around: (tool: Tool, run: Execute, ...call: Parameters<Execute>) => ReturnType<Execute>,
) {
  const tools = sdk.ExtensionToolWrapper?.prototype;
  const execute = tools?.execute;
  if (!tools || !execute) return;
  need("AgentToolContext.acpApprovedArgs", /\bacpApprovedArgs\b/.test(String(execute)));
  intercepted = function (this: Tool, ...call) {
    return around(this, execute.bind(this), ...call);
  };
  tools.execute = intercepted;
}

/** Whether this agent's tool goes through `interceptTools`, as far as that can be seen. */
export function isIntercepted(history: History, tool: string): boolean {
  const owner = sessionOf(history) ?? session;
  if (!owner.getToolByName) return intercepted !== undefined;
  return intercepted !== undefined && owner.getToolByName(tool)?.execute === intercepted;
}

/** A context in which OMP does not ask about this call by itself. */
export function withoutOwnQuestion(context: ToolContext, input: unknown): ToolContext {
  return context && { ...context, acpApprovedArgs: structuredClone(input) };
}

/** `null` where the settings cannot be read. OMP then still refuses, or asks about, what they tell it to. */
export function rulingsFor(tool: Tool, input: unknown, context: ToolContext): Rulings | null {
  const { resolveApproval, resolveApprovalFromContext } = approval;
  const settings = context?.settings;
  const user = resolveApprovalFromContext?.({ settings }) ?? byKey(settings);
  if (!resolveApproval) return null;
  need("approval.resolveApprovalFromContext", user);
  if (!user) return null;
  const byRules = resolveApproval(tool, input, "always-ask", user.userPolicies);
  const bySettings = resolveApproval(tool, input, user.approvalMode, user.userPolicies);
  return {
    onlyReads: byRules.tier === "read",
    byRules: byRules.policy,
    bySettings: bySettings.policy,
    hasRule: byRules.source !== "mode",
    reason: bySettings.reason,
  };
}

/** Earlier releases let an extension read any setting by its key. */
function byKey(settings: NonNullable<ToolContext>["settings"]) {
  if (!settings?.get) return undefined;
  return { approvalMode: settings.get("tools.approvalMode"), userPolicies: settings.get("tools.approval") ?? {} };
}

/** Ends the id under which we ask for a preview. */
const OUR_PREVIEW = "-preview";

/** OMP previews an edit twice as it streams, and the edit waits for that. With no stream, it takes the whole call. */
export function skipStreamedPreviews(): void {
  const edit = session.getToolByName?.("edit");
  const open = edit?.openArgStream?.bind(edit);
  if (!edit || !open) return;
  const openOnlyOurs: typeof open = (call) => (call.toolCallId.endsWith(OUR_PREVIEW) ? open(call) : undefined);
  Reflect.defineProperty(edit, "openArgStream", { value: openOnlyOurs });
}

export function hasPreviews(tool: Tool): boolean {
  return tool.openArgStream !== undefined;
}

/** `null` if OMP gives none. */
export async function previewEdit(tool: Tool, call: string, input: unknown): Promise<Preview[] | null> {
  const { promise, resolve } = Promise.withResolvers<Preview[]>();
  const stream = tool.openArgStream?.({
    toolCallId: call + OUR_PREVIEW,
    toolName: tool.name,
    emit: (batch) => {
      const { streaming, files } = batch as { streaming: boolean; files: Preview[] };
      if (!streaming) resolve(files);
    },
  });
  if (!stream) return null;
  stream.push(JSON.stringify(input));
  stream.end(input);
  const previews = await Promise.race([promise, Bun.sleep(2000).then(() => null)]);
  stream.cancel();
  return previews;
}

// Settings and discovery.

/** A write that was allowed must not change what is asked, so the settings stay those that the runtime began with. */
export function freezeSettings(): void {
  Object.assign(sdk.Settings?.prototype ?? {}, { startWatching() {}, async reloadFromDisk() {} });
}

/** OMP reads a project's `.omp/config.yml` past its discovery. */
export function ignoreProjectSettings(): void {
  Object.assign(sdk.Settings?.prototype ?? {}, { async reloadForCwd() {} });
}

interface Capability {
  id: string;
  providers: { load(context: unknown): Promise<{ items: Discovered[] }> }[];
}

const capabilities: Capability[] = [];
const usualSet = Map.prototype.set;

/**
 * Runs before OMP does. A capability is one kind of thing that OMP discovers, such as tools or rules.
 * Not every install exports their registry, so each is noted as OMP puts it there.
 */
export function watchCapabilities(): void {
  Map.prototype.set = function (key, value) {
    if (typeof key === "string" && value?.id === key && Array.isArray(value.providers)) capabilities.push(value);
    return usualSet.call(this, key, value);
  };
  Object.assign(globalThis, { ompAcpCapabilities: { capabilities, usualSet } });
}

/** Puts `filter` between OMP and all that it discovers. */
export function filterDiscovery(filter: (kind: string, load: () => Promise<Discovered[]>) => Promise<Discovered[]>) {
  // The extension's loader has its own instance of this module.
  const watched: { capabilities: Capability[]; usualSet: typeof usualSet } = Reflect.get(
    globalThis,
    "ompAcpCapabilities",
  );
  Map.prototype.set = watched.usualSet;
  for (const { id, providers } of watched.capabilities) {
    for (const provider of providers) {
      const load = provider.load.bind(provider);
      provider.load = async (context) => ({ items: await filter(id, async () => (await load(context)).items) });
    }
  }
}

/** The language servers that OMP would start in this directory, if it were trusted. */
export function languageServersIn(cwd: string): string[] {
  return sdk.discoverStartupLspServers?.(cwd).map(({ name }) => name) ?? [];
}

// The thread.

/**
 * As it exits, OMP adds a note after the last entry that this runtime knows. That would start a branch,
 * and hide the turns that were made elsewhere since.
 */
export function keepQuietAtExit(isQuiet: (history: History) => boolean): void {
  const histories = sdk.SessionManager?.prototype;
  const append = histories?.appendCustomEntry;
  if (!histories || !append) return;
  histories.appendCustomEntry = function (kind, ...more) {
    return kind === "session_exit" && isQuiet(this) ? "" : append.call(this, kind, ...more);
  };
}

/** A job's report starts a turn. `around` gets the delivery, which ends when the model has been told. */
export function aroundJobReports(around: (deliver: () => Promise<void>) => Promise<void>): void {
  const queue = session.yieldQueue;
  need("AgentSession.yieldQueue.enqueueWithReceipt", queue?.enqueueWithReceipt);
  if (!queue?.enqueueWithReceipt) return;
  const enqueue = queue.enqueueWithReceipt.bind(queue);
  queue.enqueueWithReceipt = (...report) => around(() => enqueue(...report));
}

export function cancelJob(id: string): void {
  session.asyncJobManager?.cancel?.(id);
}

export function useEditor(editor: ClientBridge): void {
  need("AgentSession.setClientBridge", session.setClientBridge);
  session.setClientBridge?.(editor);
}

interface InnerTool {
  session: object;
  openArgStream?: (stream: never) => unknown;
}

/** The tool itself, if it can be made again. */
function innerTool(wrapper: object | undefined): InnerTool | undefined {
  const tool: InnerTool | undefined = wrapper && Reflect.get(wrapper, "tool");
  return tool?.session ? tool : undefined;
}

/** In earlier releases these tools keep the directory that they were made in, and look for language servers there. */
export function remakeWritingTools(): void {
  for (const name of ["write", "edit"]) {
    const wrapper = session.getToolByName?.(name);
    const old = innerTool(wrapper);
    if (!wrapper || !old) continue;
    const made: InnerTool = Reflect.construct(old.constructor, [old.session]);
    // OMP has wrapped the old one's methods since it made it.
    for (const key of Reflect.ownKeys(old)) {
      if (!Object.hasOwn(made, key)) Object.defineProperty(made, key, Object.getOwnPropertyDescriptor(old, key) ?? {});
    }
    Reflect.set(wrapper, "tool", made);
    if (made.openArgStream) Object.defineProperty(wrapper, "openArgStream", { value: made.openArgStream.bind(made) });
  }
}

/** Tells the user's extensions that a session has started. */
export async function repeatSessionStart(): Promise<void> {
  await session.extensionRunner?.emit?.({ type: "session_start" });
}

/** `null` leaves OMP's plan mode. */
export function setPlanMode(onProposal: PlanHandler | null): void {
  session.setPlanModeState?.(onProposal ? { enabled: true, planFilePath: "local://PLAN.md" } : undefined);
  session.setPlanProposalHandler?.(onProposal);
}

// MCP.

let servers: { manager: MCPManager; options: Parameters<MCPManager["discoverAndConnect"]>[0] } | undefined;

/** Notes OMP's manager of MCP servers, and its options, when OMP first looks for servers. `note` hears of each that it finds. */
export async function watchServers(note: (status: ServerStatus) => void): Promise<void> {
  const mcp = areImportsLive ? await import("@oh-my-pi/pi-coding-agent/mcp").catch(() => undefined) : undefined;
  const managers = mcp?.MCPManager?.prototype;
  need("MCPManager.discoverAndConnect", managers?.discoverAndConnect);
  if (!managers?.discoverAndConnect) return;
  need("MCPManager.connectServers", managers.connectServers);
  const { discoverAndConnect } = managers;
  managers.discoverAndConnect = function (options, ...more) {
    servers ??= { manager: this, options };
    const onStatus = (status: ServerStatus) => {
      note(status);
      options?.onStatus?.(status);
    };
    return discoverAndConnect.call(this, { ...options, onStatus }, ...more);
  };
}

/** Starts the user's servers, with `cwd` as their directory and their root. The trial checks that they have it. */
export async function connectUsersServers(cwd: string): Promise<void> {
  if (!servers) return;
  Reflect.set(servers.manager, "cwd", cwd);
  await servers.manager.discoverAndConnect(servers.options);
}

/** False if OMP takes no servers. */
export async function connectServers(
  configurations: Record<string, MCPServerConfig>,
  onStatus: (status: ServerStatus) => void,
): Promise<boolean> {
  if (!servers?.manager.connectServers) return false;
  const sources: Record<string, SourceMeta> = {};
  for (const name of Object.keys(configurations)) {
    sources[name] = { provider: "acp", providerName: "Editor", path: name, level: "project" };
  }
  await servers.manager.connectServers(configurations, sources, onStatus);
  return true;
}

// Speed-ups.

/** Once started, OMP looks for new models, which blocks it for a third of a second. Returns what lets it begin. */
export function putOffModelSearch(): () => void {
  const registries = sdk.ModelRegistry?.prototype;
  need("ModelRegistry.refreshInBackground", registries?.refreshInBackground);
  if (!registries?.refreshInBackground) return () => {};
  const { refreshInBackground } = registries;
  let begin = () => {};
  registries.refreshInBackground = function (...strategy) {
    registries.refreshInBackground = refreshInBackground;
    begin = () => refreshInBackground.apply(this, strategy);
  };
  return () => begin();
}

/** To let other work in, OMP sleeps 20 ms before each step, and again and again while it streams. */
export async function yieldWithoutSleeping(): Promise<void> {
  const core = areImportsLive ? await import("@oh-my-pi/pi-agent-core").catch(() => undefined) : undefined;
  const YieldGate = core?.YieldGate;
  need("YieldGate.yieldIfDue", YieldGate?.prototype.yieldIfDue);
  if (!YieldGate?.prototype.yieldIfDue) return;
  const gate = new YieldGate({ intervalMs: 5, sleep: () => new Promise((resolve) => setImmediate(resolve)) });
  YieldGate.prototype.yieldIfDue = gate.yieldIfDue.bind(gate);
}
