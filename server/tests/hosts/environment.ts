// A temporary home directory, a repository with a team and a plan, and a minimal set of environment variables.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";

export const BINARY_PATH =
  process.env["TEAMPLANE_BINARY"] ?? assert.fail("TEAMPLANE_BINARY is not set: start these tests with ./run");
export const PACKAGES_DIRECTORY = join(import.meta.dirname, "node_modules");

export type EnvironmentVariables = Record<string, string>;

export class TestEnvironment implements AsyncDisposable {
  readonly root = realpathSync(mkdtempSync(join(tmpdir(), "teamplane-hosts-")));
  readonly home = join(this.root, "home");
  readonly repository = join(this.root, "shop");
  readonly #binDirectory = join(this.root, "bin");
  readonly env: EnvironmentVariables = {
    HOME: this.home,
    PATH: `${this.#binDirectory}:${dirname(BINARY_PATH)}:${dirname(process.execPath)}:/usr/local/bin:/usr/bin:/bin`,
  };
  port = 0;
  /** The owner's API token. */
  token = "";

  /** Creates the team and starts its server. The task `api` may write `src/api`, and `ui` may write `src/ui`. */
  static async create(): Promise<TestEnvironment> {
    const environment = new TestEnvironment();
    environment.writeFile(join(environment.home, ".gitconfig"), "[user]\nname = Tester\nemail = tester@example.com\n");
    environment.writeFile("README.md", "# Shop\n");
    environment.writeFile("src/api/orders.txt", "orders\n");
    await environment.runCommand(["sh", "-c", "git init -q -b main && git add -A && git commit -q -m Start"]);

    const probe = createServer().listen(0, "127.0.0.1");
    await once(probe, "listening");
    environment.port = (probe.address() as AddressInfo).port;
    await probe[Symbol.asyncDispose]();
    const initOutput = await environment.runTeamplane("init", "--owner", "alice", "--port", String(environment.port));
    environment.token = /Token:\s+(\S+)/.exec(initOutput)?.[1] ?? assert.fail(initOutput);
    await environment.runTeamplane("start");

    const tasks = ["api", "ui"].map((id) => ({ id, parent: "m", title: `Build the ${id}`, scope: [`src/${id}`] }));
    const nodes = [{ id: "m", type: "module", title: "Shop" }, ...tasks];
    await environment.callApi("POST", "/v1/plan/edit", { ops: nodes.map((node) => ({ op: "add_node", node })) });
    return environment;
  }

  get url(): string {
    return `http://127.0.0.1:${this.port}`;
  }

  /** Resolves a relative `path` against the repository. */
  resolvePath(path: string): string {
    return path.startsWith("/") ? path : join(this.repository, path);
  }

  writeFile(path: string, content: string | object): void {
    mkdirSync(dirname(this.resolvePath(path)), { recursive: true });
    writeFileSync(this.resolvePath(path), typeof content === "string" ? content : JSON.stringify(content));
  }

  readFile(path: string): string | undefined {
    return existsSync(this.resolvePath(path)) ? readFileSync(this.resolvePath(path), "utf8") : undefined;
  }

  /** Links `packagePath`, relative to `node_modules`, into the `PATH` as `name`. */
  linkProgram(name: string, packagePath: string): void {
    mkdirSync(this.#binDirectory, { recursive: true });
    symlinkSync(join(PACKAGES_DIRECTORY, packagePath), join(this.#binDirectory, name));
  }

  /** Runs a command, asserts that it exits with 0, and returns its standard output. */
  async runCommand(
    [program, ...args]: readonly string[],
    cwd = this.repository,
    variables: EnvironmentVariables = {},
  ): Promise<string> {
    const env = { ...this.env, PWD: cwd, ...variables };
    const child = spawn(program ?? "", args, { cwd, env, stdio: ["ignore", "pipe", "pipe"], timeout: 300_000 });
    const [stdout, stderr, [exitCode]] = await Promise.all([
      text(child.stdout),
      text(child.stderr),
      once(child, "exit"),
    ]);
    assert.equal(exitCode, 0, `${program} ${args.join(" ")}\n${stdout}${stderr}`);
    return stdout;
  }

  runTeamplane(...args: string[]): Promise<string> {
    return this.runCommand([BINARY_PATH, ...args]);
  }

  /** Calls the API as the owner. */
  async callApi<Reply>(method: string, path: string, body?: object): Promise<Reply> {
    const headers = { authorization: `Bearer ${this.token}`, connection: "close" };
    const response = await fetch(this.url + path, { method, headers, ...(body && { body: JSON.stringify(body) }) });
    const reply = await response.text();
    assert.ok(response.ok, reply);
    return JSON.parse(reply) as Reply;
  }

  /** Stops the server and binds its port, so that it cannot restart on demand. */
  async makeServerUnavailable(): Promise<void> {
    await this.runTeamplane("stop");
    const portBlocker = createServer((connection) => connection.destroy()).listen(this.port, "127.0.0.1");
    await once(portBlocker.unref(), "listening");
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.runTeamplane("stop");
    rmSync(this.root, { recursive: true, force: true, maxRetries: 5 });
  }
}
