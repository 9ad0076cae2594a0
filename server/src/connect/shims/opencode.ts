import { callGuard, fetchContextPack, setAgentHostVariable } from "./guard.ts";

const HOST = "opencode";

interface ToolCall {
  readonly tool: string;
  readonly sessionID: string;
  readonly callID: string;
}

interface Hooks {
  "tool.execute.before"(input: ToolCall, output: { args: unknown }): Promise<void>;
  "tool.execute.after"(input: ToolCall, output: { output?: string }): Promise<void>;
  "experimental.chat.system.transform"(input: { sessionID?: string }, output: { system: string[] }): Promise<void>;
}

export async function teamplane({ directory }: { directory: string }): Promise<Hooks> {
  setAgentHostVariable(HOST);
  const pendingContexts = new Map<string, string>();
  return {
    async "tool.execute.before"(input, output) {
      const { denialReason, context } = await callGuard(HOST, { input, output, cwd: directory });
      if (denialReason) throw new Error(denialReason);
      if (context) pendingContexts.set(input.callID, context);
    },
    async "tool.execute.after"(input, output) {
      const context = pendingContexts.get(input.callID);
      if (pendingContexts.delete(input.callID)) output.output = `${output.output ?? ""}\n\n${context}`;
    },
    async "experimental.chat.system.transform"(input, output) {
      const text = await fetchContextPack(HOST, directory, input.sessionID);
      if (text) output.system.push(text);
    },
  };
}
