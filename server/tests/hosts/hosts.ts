// For each real host: its configuration for the scripted model, and the format of its tool calls.

import { appendFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";

import { CodexServer } from "./codex-server.ts";
import type { ToolCall } from "./model.ts";
import type { TestEnvironment } from "./environment.ts";

const PLATFORM = `linux-${process.arch}`;
export const FILE_CONTENT = "written by the agent\n";

export interface Host {
  readonly name: string;
  /** Installs the host with a dummy login, which is its state before `teamplane connect`. */
  installHost(environment: TestEnvironment, modelUrl: string): void;
  /** Performs the manual steps that `teamplane connect` prints. */
  completeManualSetup?(environment: TestEnvironment): Promise<void>;
  readonly command: readonly string[];
  buildWriteCall(path: string): ToolCall;
  buildReadCall(path: string): ToolCall;
  buildMcpCall(tool: string, input?: object): ToolCall;
}

/** A host whose shell tool the tests also call. */
interface ShellHost extends Host {
  buildShellCall(command: string): ToolCall;
}

export const claude: ShellHost = {
  name: "claude",
  installHost(environment, modelUrl) {
    environment.linkProgram("claude", `@anthropic-ai/claude-code-${PLATFORM}/claude`);
    const login = { accessToken: "dummy", refreshToken: "dummy", expiresAt: 4e12, scopes: ["user:inference"] };
    environment.writeFile(join(environment.home, ".claude/.credentials.json"), { claudeAiOauth: login });
    const env = { ANTHROPIC_BASE_URL: modelUrl, CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" };
    environment.writeFile(join(environment.home, ".claude/settings.json"), { env });
  },
  command: ["claude", "--allowedTools", "mcp__teamplane,Bash", "--permission-mode", "acceptEdits", "-p", "go"],
  buildWriteCall: (path) => ({ name: "Write", input: { file_path: path, content: FILE_CONTENT } }),
  buildReadCall: (path) => ({ name: "Read", input: { file_path: path } }),
  buildShellCall: (command) => ({ name: "Bash", input: { command } }),
  buildMcpCall: (tool, input = {}) => ({ name: `mcp__teamplane__${tool}`, input }),
};

export const codex: ShellHost = {
  name: "codex",
  installHost(environment, modelUrl) {
    environment.linkProgram("codex", "@openai/codex/bin/codex.js");
    environment.writeFile(join(environment.home, ".codex/auth.json"), { OPENAI_API_KEY: "dummy" });
    const config = [
      'model = "gpt-5.5"',
      'model_provider = "scripted"',
      "check_for_update_on_startup = false",
      'web_search = "disabled"',
      `model_providers.scripted = { name = "scripted", base_url = "${modelUrl}/v1", wire_api = "responses", requires_openai_auth = true }`,
      "analytics.enabled = false",
      "features = { plugins = false, remote_plugin = false, apps = false, daemon_auto_start = false, daemon_updates = false }",
    ];
    environment.writeFile(join(environment.home, ".codex/config.toml"), `${config.join("\n")}\n`);
  },
  /** Writes the configuration that `/hooks` writes when a user trusts the hooks. */
  async completeManualSetup(environment) {
    await using server = await CodexServer.start(environment);
    type HookList = { data: { hooks: { key: string; currentHash: string }[] }[] };
    const { data } = await server.sendRequest<HookList>("hooks/list", { cwds: [environment.repository] });
    for (const { key, currentHash } of data.flatMap(({ hooks }) => hooks)) {
      appendFileSync(
        join(environment.home, ".codex/config.toml"),
        `\n[hooks.state."${key}"]\ntrusted_hash = "${currentHash}"\n`,
      );
    }
  },
  command: ["codex", "exec", "--sandbox", "workspace-write", "go"],
  buildWriteCall: (path) => ({
    name: "apply_patch",
    input: `*** Begin Patch\n*** Add File: ${path}\n+${FILE_CONTENT}*** End Patch\n`,
  }),
  buildReadCall: (path) => codex.buildShellCall(`cat ${path}`),
  buildShellCall: (cmd) => ({ name: "exec_command", input: { cmd } }),
  buildMcpCall: (tool, input = {}) => ({ namespace: "mcp__teamplane", name: tool, input }),
};

const gemini: Host = {
  name: "gemini",
  installHost(environment, modelUrl) {
    environment.linkProgram("gemini", "@google/gemini-cli/bundle/gemini.js");
    environment.writeFile(join(environment.home, ".gemini/settings.json"), {
      general: { enableAutoUpdate: false, enableAutoUpdateNotification: false },
      privacy: { usageStatisticsEnabled: false },
      security: { auth: { selectedType: "gemini-api-key" } },
    });
    Object.assign(environment.env, {
      GEMINI_API_KEY: "dummy",
      GOOGLE_GEMINI_BASE_URL: modelUrl,
      GEMINI_MODEL: "gemini-2.5-pro",
    });
  },
  async completeManualSetup(environment) {
    environment.writeFile(join(environment.home, ".gemini/trustedFolders.json"), {
      [environment.root]: "TRUST_FOLDER",
    });
  },
  command: ["gemini", "--approval-mode", "yolo", "--prompt", "go"],
  buildWriteCall: (path) => ({ name: "write_file", input: { file_path: path, content: FILE_CONTENT } }),
  buildReadCall: (path) => ({ name: "read_file", input: { file_path: path } }),
  buildMcpCall: (tool, input = {}) => ({ name: `mcp_teamplane_${tool}`, input }),
};

const opencode: Host = {
  name: "opencode",
  installHost(environment, modelUrl) {
    environment.linkProgram("opencode", `opencode-${PLATFORM}/bin/opencode`);
    const configDirectory = join(environment.home, ".config/opencode");
    const provider = {
      npm: "@ai-sdk/openai-compatible",
      options: { baseURL: `${modelUrl}/v1`, apiKey: "dummy" },
      models: { m: {} },
    };
    environment.writeFile(join(configDirectory, "opencode.json"), {
      model: "scripted/m",
      small_model: "scripted/m",
      provider: { scripted: provider },
    });
    // These files mark the plugin library as installed, so that opencode does not wait for the network.
    const dependencies = { "@opencode-ai/plugin": "*" };
    environment.writeFile(join(configDirectory, "package.json"), { dependencies });
    environment.writeFile(join(configDirectory, "package-lock.json"), { packages: { "": { dependencies } } });
    mkdirSync(join(configDirectory, "node_modules"));
    for (const feature of ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"]) {
      environment.env[`OPENCODE_DISABLE_${feature}`] = "1";
    }
  },
  command: ["opencode", "run", "--", "go"],
  buildWriteCall: (path) => ({ name: "write", input: { filePath: path, content: FILE_CONTENT } }),
  buildReadCall: (path) => ({ name: "read", input: { filePath: path } }),
  buildMcpCall: (tool, input = {}) => ({ name: `teamplane_${tool}`, input }),
};

const dsh: Host = {
  name: "dsh",
  installHost(environment, modelUrl) {
    environment.linkProgram("dsh", ".bin/dsh");
    Object.assign(environment.env, {
      DEEPSEEK_API_KEY: "dummy",
      DEEPSEEK_BASE_URL: modelUrl,
      DSH_TELEMETRY_DISABLED: "1",
    });
  },
  command: ["dsh", "--profile", "headless", "go"],
  buildWriteCall: (path) => ({ name: "write", input: { file_path: path, content: FILE_CONTENT } }),
  buildReadCall: (path) => ({ name: "read", input: { file_path: path } }),
  buildMcpCall: claude.buildMcpCall,
};

export const HOSTS = [claude, codex, gemini, opencode, dsh];

export async function connectHost(environment: TestEnvironment, host: Host, modelUrl: string): Promise<void> {
  host.installHost(environment, modelUrl);
  await environment.runTeamplane("connect", host.name);
  await host.completeManualSetup?.(environment);
}
