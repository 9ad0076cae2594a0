// The default fixture: a team with an owner, a viewer, an agent and a plan of four tasks.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { ApiClient, type Json, type TestServer } from "./server.ts";

export const FORCE_PUSH = { action: "git.push", resource: "branch:main", fields: { request: { force: true } } };

export function buildAddModuleOp(id: string, title: string): Json {
  return { op: "add_node", node: { id, type: "module", title } };
}

export function buildAddTaskOp(id: string, parent: string, title: string, extraFields: Json = {}): Json {
  return { op: "add_node", node: { id, type: "task", parent, title, scope: [id], ...extraFields } };
}

export class Team {
  private constructor(
    readonly server: TestServer,
    readonly owner: ApiClient,
    readonly viewer: ApiClient,
    readonly agent: ApiClient,
  ) {}

  static async create(server: TestServer): Promise<Team> {
    const owner = await server.createTeam();
    const viewer = await owner.addPrincipal("vera", "viewer");
    const agent = await owner.addPrincipal("robin", "agent", "agent");
    const team = new Team(server, owner, viewer, agent);
    await team.editPlan(
      { op: "init_board", name: "Shop", goal: "Sell things" },
      buildAddModuleOp("store", "Storefront"),
      buildAddTaskOp("catalog", "store", "List the products"),
      buildAddTaskOp("cart", "store", "Build the cart", { deps: ["catalog"] }),
      buildAddTaskOp("checkout", "store", "Take payment", { deps: ["cart"] }),
      buildAddModuleOp("ops", "Operations"),
      buildAddTaskOp("backups", "ops", "Nightly backups"),
    );
    return team;
  }

  editPlan(...ops: Json[]): Promise<Json> {
    return this.owner.post("/v1/plan/edit", { ops, reason: "Planned" });
  }

  fetchNode(id: string): Promise<Json> {
    return this.owner.get(`/v1/plan/nodes/${id}`);
  }

  async listEvents(types: string): Promise<Json[]> {
    return (await this.owner.get(`/v1/events?types=${types}`)).events;
  }

  /** Claims `task` as the agent. Returns a client that uses the task token. */
  async claimTask(task: string): Promise<ApiClient> {
    return new ApiClient(this.server, (await this.agent.post("/v1/plan/next", { task, worker: task })).token);
  }

  requestForcePush(requester = this.agent, fields: Json = FORCE_PUSH.fields): Promise<Json> {
    return requester.post("/v1/approvals", { ...FORCE_PUSH, fields });
  }

  proposePlanEdit(): Promise<Json> {
    const ops = [buildAddTaskOp("search", "store", "Search the catalog", { deps: ["catalog"] })];
    return this.agent.post("/v1/plan/edit", { ops, reason: "Shoppers need search" });
  }

  createNote(topic: string, text: string, extraFields: Json = {}): Promise<Json> {
    return this.owner.post("/v1/memory", { topic, text, ...extraFields });
  }

  /** Claims `task` as the agent, commits one file in its worktree and submits it, without waiting for the verdict. */
  async submitTask(task: string): Promise<Json> {
    const { token, worktree, issued } = await this.agent.post("/v1/plan/next", { task, worker: task, worktree: true });
    mkdirSync(join(worktree, task));
    writeFileSync(join(worktree, task, "notes.txt"), "a line from the agent\n");
    this.server.runGit(worktree, "add", ".");
    this.server.runGit(worktree, "commit", "--message=Work");
    return new ApiClient(this.server, token).post(`/v1/tasks/${issued.taskId}/submit`, { merge: true, waitSeconds: 0 });
  }
}
