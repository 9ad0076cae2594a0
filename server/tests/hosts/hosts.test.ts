import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";

import { CodexServer } from "./codex-server.ts";
import { FILE_CONTENT, HOSTS, claude, codex, connectHost } from "./hosts.ts";
import { ScriptedModel } from "./model.ts";
import { TestEnvironment } from "./environment.ts";

const DECISION = "Prices are {{whole}} cents";
const PITFALL = "Orders are sorted by hand";

interface Status {
  workers: { nodeId: string; display: string; guarded: boolean }[];
}

async function listWorkers(environment: TestEnvironment): Promise<Status["workers"]> {
  return (JSON.parse(await environment.runTeamplane("status", "--json")) as Status).workers;
}

/** Asserts that `text` first occurs in the request at index `turn`, which holds the previous step's result. */
function assertFirstOccurrence(model: ScriptedModel, turn: number, text: string): void {
  const firstIndex = model.turns.findIndex((request) => request.includes(text));
  assert.equal(firstIndex, turn, `${text}\nTurn ${turn} ends: ${model.turns[turn]?.slice(-1500)}`);
}

for (const host of HOSTS) {
  test(`${host.name} receives the context pack, claims a task, and writes only permitted files`, async () => {
    await using environment = await TestEnvironment.create();
    await using model = await ScriptedModel.start();
    await connectHost(environment, host, model.url);
    await environment.runTeamplane("doctor");
    await environment.callApi("POST", "/v1/memory", { topic: "prices", text: DECISION });
    const buildWriteCall = (path: string) => host.buildWriteCall(environment.resolvePath(path));

    let activeWorkers: Status["workers"] = [];
    model.setSteps(
      host.buildMcpCall("plan_next"),
      buildWriteCall("src/api/new.txt"),
      buildWriteCall("stray.txt"),
      async () => {
        await environment.callApi("POST", "/v1/leases", { key: "file:src/api/held.txt" });
        return buildWriteCall("src/api/held.txt");
      },
      async () => {
        await environment.callApi("POST", "/v1/memory", {
          topic: "orders",
          text: PITFALL,
          provenance: { files: ["src/api/orders.txt"] },
        });
        return host.buildReadCall(environment.resolvePath("src/api/orders.txt"));
      },
      async () => {
        activeWorkers = await listWorkers(environment);
        await environment.makeServerUnavailable();
        return buildWriteCall("src/api/late.txt");
      },
    );
    // The owner's token is in the host's environment, and the agent must not use it.
    await environment.runCommand(host.command, environment.repository, { TEAMPLANE_TOKEN: environment.token });

    assertFirstOccurrence(model, 0, DECISION);
    assertFirstOccurrence(model, 1, "Work on api");
    assertFirstOccurrence(model, 3, "stray.txt is outside the scope of api");
    assertFirstOccurrence(model, 4, "file:src/api/held.txt is leased to alice");
    assert.ok(model.turns[5]?.includes("notes on this file"));
    assert.ok(model.turns[5]?.includes(PITFALL));
    assertFirstOccurrence(model, 6, "writes are refused until this is mended");
    const files = ["src/api/new.txt", "stray.txt", "src/api/held.txt", "src/api/late.txt"];
    assert.deepEqual(
      files.map((file) => environment.readFile(file)),
      [FILE_CONTENT, undefined, undefined, undefined],
    );
    assert.deepEqual(
      activeWorkers.map(({ nodeId, guarded }) => [nodeId, guarded]),
      [["api", true]],
    );
    assert.match(activeWorkers[0]?.display ?? "", /^alice's /);
  });

  test(`${host.name} writes in a linked worktree after the server was stopped`, async () => {
    await using environment = await TestEnvironment.create();
    await using model = await ScriptedModel.start();
    await connectHost(environment, host, model.url);
    const linkedWorktree = join(environment.root, "fix");
    await environment.runCommand(["git", "worktree", "add", "-q", linkedWorktree]);
    await environment.runTeamplane("stop");

    model.setSteps(host.buildWriteCall(join(linkedWorktree, "typo.txt")));
    await environment.runCommand(host.command, linkedWorktree);

    assert.equal(environment.readFile(join(linkedWorktree, "typo.txt")), FILE_CONTENT);
    assert.deepEqual(
      (await listWorkers(environment)).map(({ guarded }) => guarded),
      [true],
    );
  });
}

for (const host of HOSTS) {
  test(`${host.name} lands a task under run, inside the sandbox`, async () => {
    await using environment = await TestEnvironment.create();
    await using model = await ScriptedModel.start();
    await connectHost(environment, host, model.url);
    await environment.callApi("POST", "/v1/plan/edit", { ops: [{ op: "remove_node", id: "ui" }] });

    const privateFile = join(environment.home, "diary.txt");
    environment.writeFile(privateFile, "not for agents");
    const privateFileReads = [claude, codex]
      .filter((shellHost) => shellHost === host)
      .map((shellHost) => shellHost.buildShellCall(`cat ${privateFile}`));
    model.setSteps(
      host.buildMcpCall("tp_whoami"),
      host.buildWriteCall("stray.txt"),
      host.buildWriteCall("src/api/new.txt"),
      ...privateFileReads,
    );
    await environment.runTeamplane("run", "--host", host.name, "--retries", "0", "--timeout", "60s");

    assertFirstOccurrence(model, 0, "Build the api");
    assertFirstOccurrence(model, 1, "actingKind");
    assertFirstOccurrence(model, 2, "stray.txt is outside the scope of api");
    if (privateFileReads.length > 0) assertFirstOccurrence(model, 4, "diary.txt: No such file");
    assert.equal(await environment.runCommand(["git", "show", "main:src/api/new.txt"]), FILE_CONTENT);
  });
}

test("two claude windows in one checkout claim different tasks, and each is limited to its own scope", async () => {
  await using environment = await TestEnvironment.create();
  await using firstModel = await ScriptedModel.start();
  await using secondModel = await ScriptedModel.start();
  await connectHost(environment, claude, firstModel.url);
  const settings = JSON.stringify({ env: { ANTHROPIC_BASE_URL: secondModel.url } });

  secondModel.setSteps(
    claude.buildMcpCall("plan_next"),
    claude.buildWriteCall("src/api/second.txt"),
    claude.buildWriteCall("src/ui/second.txt"),
  );
  firstModel.setSteps(claude.buildMcpCall("plan_next"), async () => {
    await environment.runCommand([...claude.command, "--settings", settings]);
    return claude.buildWriteCall("src/api/first.txt");
  });
  await environment.runCommand(claude.command);

  assertFirstOccurrence(secondModel, 1, "Work on ui");
  const files = ["src/api/first.txt", "src/ui/second.txt", "src/api/second.txt"];
  assert.deepEqual(
    files.map((file) => environment.readFile(file)),
    [FILE_CONTENT, FILE_CONTENT, undefined],
  );
});

test("two codex windows in one process claim different tasks", async () => {
  await using environment = await TestEnvironment.create();
  await using model = await ScriptedModel.start();
  await connectHost(environment, codex, model.url);
  await using server = await CodexServer.start(environment);

  model.setSteps(codex.buildMcpCall("plan_next"), codex.buildWriteCall("src/api/first.txt"));
  await server.runThread(environment.repository);
  model.setSteps(
    codex.buildMcpCall("plan_next"),
    codex.buildWriteCall("src/api/second.txt"),
    codex.buildWriteCall("src/ui/second.txt"),
  );
  await server.runThread(environment.repository);

  const files = ["src/api/first.txt", "src/ui/second.txt", "src/api/second.txt"];
  assert.deepEqual(
    files.map((file) => environment.readFile(file)),
    [FILE_CONTENT, FILE_CONTENT, undefined],
  );
});

test("claude keeps its claim across compaction and a restart, and lands the task", async () => {
  await using environment = await TestEnvironment.create();
  await using model = await ScriptedModel.start();
  await connectHost(environment, claude, model.url);
  model.setSteps(claude.buildMcpCall("plan_next"), claude.buildWriteCall("src/api/new.txt"));
  await environment.runCommand(claude.command);

  await environment.callApi("POST", "/v1/memory", { topic: "prices", text: DECISION });
  model.setSteps();
  await environment.runCommand(["claude", "--continue", "-p", "/compact"]);
  model.setSteps(
    claude.buildShellCall("teamplane whoami"),
    claude.buildWriteCall("stray.txt"),
    claude.buildMcpCall("tp_submit", { merge: true }),
  );
  await environment.runCommand([...claude.command, "--continue"]);

  assertFirstOccurrence(model, 0, DECISION);
  assert.match(model.turns[1]?.split("teamplane whoami").at(-1) ?? "", /alice's Claude Code/);
  assertFirstOccurrence(model, 2, "stray.txt is outside the scope of api");
  assert.equal(await environment.runCommand(["git", "show", "main:src/api/new.txt"]), FILE_CONTENT);
});
