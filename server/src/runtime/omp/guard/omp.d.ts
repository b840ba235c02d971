// The parts of OMP that the guard touches. The end-to-end tests hold these to the pinned release.

declare module "@oh-my-pi/pi-coding-agent" {
  export interface Model {
    provider: string;
    id: string;
    name: string;
    reasoning: boolean;
    thinking?: { efforts: string[] };
  }

  export interface History {
    getCwd(): string;
    getSessionId(): string;
    getSessionName(): string | undefined;
    getBranch(): { type: string }[];
    getAdditionalDirectories(): string[];
    setAdditionalDirectories(directories: string[]): Promise<void>;
    appendCustomEntry(kind: string, data: unknown): string;
    flush(): Promise<void>;
    close(): Promise<void>;
  }

  export interface Session {
    sessionManager: History;
    sessionFile?: string;
    settings: { get(name: string): unknown };
    model?: Model;
    modelRegistry: { awaitBackgroundRefresh(): Promise<void> };
    skills: { name: string; baseDir: string }[];
    isStreaming: boolean;
    isCompacting: boolean;
    isRetrying: boolean;
    hasPostPromptWork: boolean;
    hasPendingAsyncWork(): boolean;
    subscribe(listener: (event: { type: string; assistantMessageEvent?: Record<string, unknown> }) => void): void;
    switchSession(file: string, options: object): Promise<boolean>;
    getAvailableModels(): Model[];
    setModel(model: Model): Promise<unknown>;
    configuredThinkingLevel(): string | undefined;
    setThinkingLevel(level: string): void;
    setSessionName(name: string, source: "user"): Promise<boolean>;
    setClientBridge(bridge: object): void;
    getContextUsage(): { tokens?: number; contextWindow: number } | undefined;
    getSessionStats(): { cost: number };
    refreshBaseSystemPrompt(): Promise<void>;
    refreshMCPTools(tools: unknown[]): Promise<void>;
  }

  export interface ToolResult {
    content: { type: string; text?: string }[];
    isError?: boolean;
  }

  export interface Preview {
    path: string;
    diff?: string;
    op?: string;
    rename?: string;
  }

  export interface Tool {
    name: string;
    openArgStream?(options: { toolCallId: string; emit(batch: { streaming: boolean; files: Preview[] }): void }): {
      push(json: string): void;
      end(input: object): void;
      cancel(): void;
    };
    execute(
      this: Tool,
      call: string,
      input: object,
      signal?: AbortSignal,
      onUpdate?: unknown,
      context?: { sessionManager?: History; xdevApproved?: boolean },
    ): Promise<ToolResult>;
  }

  export interface Omp extends Exports {
    capability: typeof import("@oh-my-pi/pi-coding-agent/capability");
    mcp: typeof import("@oh-my-pi/pi-coding-agent/mcp");
    approval: typeof import("@oh-my-pi/pi-coding-agent/tools/approval");
  }

  interface Exports {
    AgentRegistry: { global(): { get(id: "Main"): { session: Session } } };
    ExtensionToolWrapper: { prototype: Tool };
    ModelRegistry: { prototype: Record<string, ((...parameters: unknown[]) => Promise<unknown>) | undefined> };
    SessionManager: {
      getDefaultSessionDir(cwd: string): string;
      forkFrom(file: string, cwd: string, folder: undefined, storage: undefined, options: object): Promise<History>;
    };
    Settings: { prototype: { reloadForCwd(): Promise<void> } };
    settings: { override(name: string, value: unknown): void };
  }

  interface Events {
    session_start: object;
    agent_end: object;
    before_agent_start: { systemPrompt: string[] };
    tool_call: { toolName: string; input: unknown };
    context: { messages: { role: string; toolName?: string; content?: { text?: string }[] }[] };
  }

  export interface ExtensionAPI {
    pi: Exports;
    on<Name extends keyof Events>(name: Name, handler: (event: Events[Name]) => unknown): void;
  }
}

declare module "@oh-my-pi/pi-coding-agent/capability" {
  export interface Item {
    _source: { level: string; path: string };
    content?: string;
  }
  export function listCapabilities(): string[];
  export function getCapability(
    kind: string,
  ): { providers: { load(context: unknown): Promise<{ items: Item[] }> }[] } | undefined;
}

declare module "@oh-my-pi/pi-coding-agent/tools/approval" {
  export function resolveApproval(
    tool: object,
    input: unknown,
    mode: unknown,
    rules: unknown,
  ): { policy: string; tier: string; source: string };
}

declare module "@oh-my-pi/pi-coding-agent/mcp" {
  export class MCPManager {
    static instance(): MCPManager | undefined;
    constructor(cwd: string);
    connectServers(configurations: object, sources: object): Promise<{ errors: Map<string, string> }>;
    waitForConnection(name: string): Promise<unknown>;
    refreshServerTools(name: string): Promise<void>;
    getTools(): unknown[];
  }
}
