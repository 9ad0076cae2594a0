import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { test } from "node:test";

import { Client, StreamableHTTPClientTransport, type Transport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

import { BINARY_PATH, PACKAGES_DIRECTORY, TestEnvironment } from "./environment.ts";

const CURRENT_REVISION = "2026-07-28";

const TRANSPORT_FACTORIES: Record<string, (environment: TestEnvironment, token: string) => Transport> = {
  stdio: (environment, token) =>
    new StdioClientTransport({
      command: BINARY_PATH,
      args: ["mcp"],
      cwd: environment.repository,
      env: { ...environment.env, TEAMPLANE_TOKEN: token },
    }),
  http: (environment, token) =>
    new StreamableHTTPClientTransport(new URL("/mcp", environment.url), {
      requestInit: { headers: { authorization: `Bearer ${token}` } },
    }),
};

for (const [name, createTransport] of Object.entries(TRANSPORT_FACTORIES)) {
  for (const mode of ["legacy", { pin: CURRENT_REVISION }] as const) {
    test(`the official client lists and calls tools over ${name}, ${mode === "legacy" ? "with initialize" : `at ${CURRENT_REVISION}`}`, async (t) => {
      await using environment = await TestEnvironment.create();
      const { token } = await environment.callApi<{ token: string }>("POST", "/v1/principals", { display: "robot" });
      const client = new Client({ name: "test", version: "1" }, { versionNegotiation: { mode } });
      await client.connect(createTransport(environment, token));
      t.after(() => client.close());

      assert.equal((await client.listTools()).tools.length, 20);
      assert.partialDeepStrictEqual(await client.callTool({ name: "plan_next" }), {
        structuredContent: { issued: { id: "api" } },
      });
      const acquireLease = (key: string) => client.callTool({ name: "tp_lease_acquire", arguments: { key } });
      assert.partialDeepStrictEqual(await acquireLease("dir:src/api"), {
        isError: false,
        structuredContent: { fencing: 1 },
      });
      assert.partialDeepStrictEqual(await acquireLease("dir:src/ui"), {
        isError: true,
        structuredContent: { error: { code: "forbidden" } },
      });
    });
  }
}

/** The scenarios that require none of the conformance runner's fixture tools, by protocol revision. */
const SCENARIOS = {
  "2025-11-25": ["server-initialize", "ping", "tools-list", "resources-list", "dns-rebinding-protection"],
  [CURRENT_REVISION]: ["tools-list", "resources-list", "dns-rebinding-protection"],
};

test("the conformance scenarios pass", async () => {
  await using environment = await TestEnvironment.create();
  // The runner cannot send a token, so this proxy adds the Authorization header and changes nothing else.
  await using proxy = createServer((incoming, outgoing) => {
    const headers = { ...incoming.headers, authorization: `Bearer ${environment.token}` };
    const forwarded = request(environment.url + incoming.url, { method: incoming.method ?? "GET", headers }, (reply) =>
      reply.pipe(outgoing.writeHead(reply.statusCode ?? 502, reply.headers)),
    );
    incoming.pipe(forwarded);
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}/mcp`;

  for (const [revision, scenarios] of Object.entries(SCENARIOS)) {
    for (const scenario of scenarios) {
      const runner = [join(PACKAGES_DIRECTORY, ".bin/conformance"), "server", "--url", url, "--spec-version", revision];
      assert.match(
        await environment.runCommand([...runner, "--scenario", scenario], environment.root),
        /Passed: [1-9]\d*\/\d+, 0 failed/,
      );
    }
  }
});
