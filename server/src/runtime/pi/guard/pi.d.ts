// The parts of pi that the guard touches. The end-to-end tests hold these to the pinned release.

declare module "@mariozechner/pi-coding-agent" {
  interface Call {
    toolCallId: string;
    toolName: string;
    input: { path?: string };
  }

  interface Events {
    tool_call: Call;
    tool_result: Call;
    before_agent_start: { systemPrompt: string };
  }

  export interface ExtensionAPI {
    on<Name extends keyof Events>(
      name: Name,
      handler: (event: Events[Name], context: { cwd: string }) => unknown,
    ): void;
    getCommands(): { name: string; source: string; sourceInfo?: { path: string } }[];
  }

  export class SettingsManager {
    setDefaultModelAndProvider(): void;
    setDefaultThinkingLevel(): void;
  }
}
