import { callGuard, fetchContextPack, setAgentHostVariable } from "./guard.ts";

const HOST = "dsh";

interface Agent {
  readonly session: { readonly header: { readonly id?: string; readonly cwd?: string } };
}

interface ToolCall {
  readonly name: string;
  readonly arguments: unknown;
  readonly agent?: Agent;
}

interface Decision {
  readonly kind: string;
  readonly reason?: string;
  readonly content?: readonly object[];
}

interface Assembly {
  readonly contexts: { name: string; text: string }[];
  readonly variables: Record<string, string | undefined>;
}

type Next<T> = () => Promise<T>;

interface Events {
  "tools/pre-execute"(call: ToolCall, next: Next<Decision>): Promise<Decision>;
  "tools/post-execute"(call: ToolCall, result: { content: object[] }, next: Next<Decision>): Promise<Decision>;
  "system-prompt/assemble"(assembly: Assembly, turn: { agent?: Agent }, next: Next<Assembly>): Promise<Assembly>;
}

interface Context {
  on<Name extends keyof Events>(event: Name, listener: Events[Name]): void;
}

export const name = "teamplane-guard";
export const inject = ["tools"];

export function apply(context: Context): void {
  setAgentHostVariable(HOST);
  const pendingContexts = new WeakMap<ToolCall, string>();

  context.on("tools/pre-execute", async (call, next) => {
    const header = call.agent?.session.header;
    const decision = await callGuard(HOST, { name: call.name, arguments: call.arguments, cwd: header?.cwd });
    if (decision.denialReason) return { kind: "deny", reason: decision.denialReason };
    if (decision.context) pendingContexts.set(call, decision.context);
    return next();
  });

  context.on("tools/post-execute", async (call, result, next) => {
    const decision = await next();
    const text = pendingContexts.get(call);
    if (!text || decision.kind !== "accept" || "value" in decision) return decision;
    return { ...decision, content: [...(decision.content ?? result.content), { type: "text", text }] };
  });

  context.on("system-prompt/assemble", async (_, turn, next) => {
    const assembly = await next();
    const header = turn.agent?.session.header;
    const text = await fetchContextPack(HOST, header?.cwd ?? process.cwd(), header?.id);
    if (text) {
      // The text is passed as a variable, so that braces in a note are not parsed as a template.
      assembly.variables["teamplane"] = text;
      assembly.contexts.push({ name: "teamplane", text: "{{teamplane}}" });
    }
    return assembly;
  });
}
