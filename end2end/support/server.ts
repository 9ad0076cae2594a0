// Runs the real server on a git repository in a temporary directory.

import { type ChildProcess, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";

const BINARY_PATH = resolve(process.env.TEAMPLANE_BIN ?? "../target/debug/teamplane");

// oxlint-disable-next-line no-explicit-any -- responses are checked by the tests that read them
export type Json = any;

/** Calls the HTTP API with one principal's token. */
export class ApiClient {
  constructor(
    readonly server: TestServer,
    readonly token: string,
    readonly id = "",
  ) {}

  async sendRequest(method: string, path: string, body?: Json): Promise<Json> {
    const headers = { authorization: `Bearer ${this.token}` };
    const response = await fetch(this.server.url + path, { method, headers, body: body && JSON.stringify(body) });
    const responseBody: Json = await response.json();
    if (!response.ok) throw new Error(`${method} ${path}: ${JSON.stringify(responseBody)}`);
    return responseBody;
  }

  get(path: string): Promise<Json> {
    return this.sendRequest("GET", path);
  }

  post(path: string, body: Json = {}): Promise<Json> {
    return this.sendRequest("POST", path, body);
  }

  async addPrincipal(display: string, role: string, kind = "user"): Promise<ApiClient> {
    const { token, principal } = await this.post("/v1/principals", { display, kind, roles: [role] });
    return new ApiClient(this.server, token, principal.id);
  }

  async createSignInLink(next = "/"): Promise<string> {
    const { code } = await this.post("/v1/sign-in-codes");
    return `${this.server.url}/sign-in?${new URLSearchParams({ code, next })}`;
  }
}

export class TestServer {
  readonly directory = mkdtempSync(join(tmpdir(), "teamplane-console-"));
  readonly repository = join(this.directory, "shop");
  url = "";
  private process?: ChildProcess;

  private readonly env = {
    PATH: process.env.PATH,
    HOME: this.directory,
    TMPDIR: this.directory,
    GIT_CONFIG_NOSYSTEM: "1",
    // Checks run unconfined: the tests define them, and not every machine supports the sandbox.
    TEAMPLANE_VERIFY_RUNNER: "sh -c {command}",
  };

  runGit(directory: string, ...args: string[]): void {
    const identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"];
    execFileSync("git", [...identity, ...args], { cwd: directory, env: this.env, stdio: "pipe" });
  }

  /** Creates a team and starts its server. Returns a client for the owner, alice. */
  async createTeam(): Promise<ApiClient> {
    mkdirSync(this.repository);
    writeFileSync(join(this.repository, "README.md"), "# Shop\n");
    this.runGit(this.repository, "init", "--initial-branch=main");
    this.runGit(this.repository, "add", ".");
    this.runGit(this.repository, "commit", "--message=Start");
    const initArgs = ["init", "--name", "acme", "--owner", "alice", "--json"];
    const output = execFileSync(BINARY_PATH, initArgs, { cwd: this.repository, env: this.env, encoding: "utf8" });
    const { token, owner } = JSON.parse(output);
    await this.startServing();
    return new ApiClient(this, token, owner.id);
  }

  /** Starts the server, on its previous port if it ran before. */
  async startServing(): Promise<void> {
    const port = this.url ? new URL(this.url).port : "0";
    await this.spawnProcess(["serve", "--quiet", "--port", port], this.repository, "Console:");
  }

  async startPlayground(...options: string[]): Promise<ApiClient> {
    return new ApiClient(this, await this.spawnProcess(["playground", ...options], this.directory, "Token:"));
  }

  /** Spawns the binary, and returns the value that follows `readyLabel` in its output. */
  private async spawnProcess(args: string[], cwd: string, readyLabel: string): Promise<string> {
    const child = spawn(BINARY_PATH, args, { cwd, env: this.env, stdio: ["ignore", "pipe", "inherit"] });
    this.process = child;
    for await (const line of createInterface(child.stdout)) {
      const [label, value = ""] = line.trim().split(/\s+/);
      if (label === "Console:") this.url = new URL(value).origin;
      if (label === readyLabel) return value;
    }
    throw new Error(`teamplane ${args[0]} exited before it printed ${readyLabel}`);
  }

  async killProcess(): Promise<void> {
    if (this.process?.kill("SIGKILL")) await once(this.process, "exit");
    this.process = undefined;
  }

  /** Kills the server and deletes its temporary directory. */
  async removeDirectory(): Promise<void> {
    await this.killProcess();
    rmSync(this.directory, { recursive: true, force: true, maxRetries: 5 });
  }
}
