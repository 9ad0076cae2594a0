// A JSON-RPC client for `codex app-server`, the process that serves Codex's interactive windows.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

import type { TestEnvironment } from "./environment.ts";

interface Message {
  readonly id?: number;
  readonly method?: string;
  readonly result?: unknown;
}

export class CodexServer implements AsyncDisposable {
  readonly #process;
  readonly #lines;
  #lastRequestId = 0;

  private constructor(environment: TestEnvironment) {
    this.#process = spawn("codex", ["app-server"], {
      cwd: environment.repository,
      env: environment.env,
      stdio: ["pipe", "pipe", "ignore"],
    });
    this.#lines = createInterface(this.#process.stdout)[Symbol.asyncIterator]();
  }

  static async start(environment: TestEnvironment): Promise<CodexServer> {
    const server = new CodexServer(environment);
    await server.sendRequest("initialize", { clientInfo: { name: "test", version: "1" } });
    return server;
  }

  async sendRequest<Result>(method: string, params: object): Promise<Result> {
    const id = ++this.#lastRequestId;
    this.#process.stdin.write(`${JSON.stringify({ id, method, params })}\n`);
    const reply = await this.#waitForMessage((message) => message.id === id && !message.method);
    return (reply.result ?? assert.fail(JSON.stringify(reply))) as Result;
  }

  /** Starts a thread in `cwd`, as a new window does, and waits until its first turn completes. */
  async runThread(cwd: string): Promise<void> {
    const threadOptions = { cwd, sandbox: "workspace-write", approvalPolicy: "never" };
    const { thread } = await this.sendRequest<{ thread: { id: string } }>("thread/start", threadOptions);
    await this.sendRequest("turn/start", { threadId: thread.id, input: [{ type: "text", text: "go" }] });
    await this.#waitForMessage(({ method }) => method === "turn/completed");
  }

  async #waitForMessage(isExpected: (message: Message) => boolean): Promise<Message> {
    for (;;) {
      const { value } = await this.#lines.next();
      const message = JSON.parse(value ?? assert.fail("codex app-server closed its standard output")) as Message;
      if (isExpected(message)) return message;
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#process.stdin.end();
    await once(this.#process, "exit");
  }
}
