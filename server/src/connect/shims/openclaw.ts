import { callGuard, fetchContextPack, setAgentHostVariable } from "./guard.ts";

const HOST = "openclaw";

interface AgentRun {
  readonly agentId?: string;
  readonly sessionId?: string;
  readonly workspaceDir?: string;
}

interface Events {
  before_tool_call(
    call: { toolName: string; params: unknown },
    run: AgentRun,
  ): Promise<{ block: true; blockReason: string } | undefined>;
  before_prompt_build(prompt: unknown, run: AgentRun): Promise<{ appendSystemContext: string } | undefined>;
}

interface Api {
  on<Name extends keyof Events>(event: Name, listener: Events[Name]): void;
}

export default {
  id: "teamplane",
  register(api: Api): void {
    setAgentHostVariable(HOST);
    // A tool call may omit `workspaceDir`, but the preceding prompt includes it.
    const workspacesByAgent = new Map<string | undefined, string>();
    const getWorkspace = (run: AgentRun): string =>
      run.workspaceDir ?? workspacesByAgent.get(run.agentId) ?? process.cwd();

    api.on("before_prompt_build", async (_, run) => {
      workspacesByAgent.set(run.agentId, getWorkspace(run));
      const text = await fetchContextPack(HOST, getWorkspace(run), run.sessionId);
      return text ? { appendSystemContext: text } : undefined;
    });

    api.on("before_tool_call", async ({ toolName, params }, run) => {
      const { denialReason } = await callGuard(HOST, { toolName, params, cwd: getWorkspace(run) });
      return denialReason ? { block: true, blockReason: denialReason } : undefined;
    });
  },
};
