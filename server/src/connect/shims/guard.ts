// Calls `teamplane guard`, which makes every decision. `teamplane connect` installs this file and overwrites it.

import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";

const TIMEOUT_MS = 14_000;

export interface GuardDecision {
  /** The reason for denying the tool call. It is absent if the call is allowed. */
  readonly denialReason?: string | undefined;
  /** Text to add to the model's context. */
  readonly context?: string | undefined;
}

interface GuardOutput {
  readonly reason?: string;
  readonly blockReason?: string;
  readonly context?: string;
}

function readProgramPath(): string {
  const manifest = readFileSync(new URL("package.json", import.meta.url), "utf8");
  return (JSON.parse(manifest) as { teamplane: string }).teamplane;
}

function runGuardProcess(host: string, payload: object): Promise<string> {
  return new Promise((resolve, reject) => {
    const child = execFile(readProgramPath(), ["guard", "--host", host], { timeout: TIMEOUT_MS }, (error, output) =>
      error ? reject(error) : resolve(output),
    );
    child.stdin?.on("error", reject).end(JSON.stringify(payload));
  });
}

/** Sends `payload` to the guard. It never throws: if the guard cannot run, the result is a denial. */
export async function callGuard(host: string, payload: object): Promise<GuardDecision> {
  try {
    const output = JSON.parse((await runGuardProcess(host, payload)) || "{}") as GuardOutput;
    return { denialReason: output.reason ?? output.blockReason, context: output.context };
  } catch (error) {
    return { denialReason: `teamplane: the guard could not run (${String(error)}). Run: teamplane connect ${host}` };
  }
}

/** Returns the context pack. Plugins fetch it for every prompt, so that compaction cannot remove it. */
export async function fetchContextPack(host: string, cwd: string, sessionId?: string): Promise<string | undefined> {
  return (await callGuard(host, { hook_event_name: "BeforeAgent", cwd, session_id: sessionId })).context;
}

/** Makes `teamplane` authenticate as the agent, not as its person, in the shells that `host` starts. */
export function setAgentHostVariable(host: string): void {
  process.env["TEAMPLANE_AGENT_HOST"] = host;
}
