import { rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  VIEW_PATHS,
  expect,
  expectDenied,
  getButton,
  getRegion,
  submitDialog,
  test,
  visitPath,
  waitUntilConnected,
} from "../support/fixtures.ts";
import { buildAddTaskOp } from "../support/team.ts";

test("shows the next step for an empty team on the overview", async ({ server, openPage }) => {
  const page = await openPage(await server.createTeam(), "/");
  await expect(getRegion(page, "Next step")).toContainText("Write the plan");
  await expect(page).toHaveTitle("Overview · Idle · Teamplane");
  await page.getByRole("link", { name: "Open the plan" }).click();
  await getButton(page, "Add a task").click();
  await getButton(page, "Save").click();
  await expect(page.getByText("Plan saved")).toBeVisible();
});

test("updates the overview, page title and icon when task state changes", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/");
  await expect(getRegion(page, "Critical path")).toContainText("3 tasks must still be done");
  const worker = await team.claimTask("catalog");
  await team.requestForcePush(worker);
  await expect(getRegion(page, "Needs you")).toContainText("Force-push to main");
  await expect(getRegion(page, "Working now")).toContainText(/List the products.*robin.*Not guarded/);
  await expect(page.locator("link[rel=icon]")).toHaveAttribute("href", /working/);
  await worker.post("/v1/plan/tasks/catalog/status", { status: "blocked", note: "No data" });
  await expect(page).toHaveTitle(/Blocked/);
  await expect(page.locator("link[rel=icon]")).toHaveAttribute("href", /blocked/);
});

test("creates a task, issues its mandate, then starts, releases and closes it", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/tasks");
  await getButton(page, "New task").click();
  await submitDialog(page, "Create", { Title: "Fix the footer", Scope: "/etc" });
  await expect(page.getByRole("dialog")).toContainText("is absolute");
  await submitDialog(page, "Create", { Scope: "web" });
  await getButton(page, "Issue a mandate").click();
  await submitDialog(page, "Issue", { For: "robin" });
  await submitDialog(page, "Done");
  await getButton(page, "Start").click();
  await submitDialog(page, "Start");
  await expect(getRegion(page, "Details")).toContainText(/Worker\s*robin/);
  await getButton(page, "Release").click();
  await submitDialog(page, "Release");
  await expect(getButton(page, "Release")).toHaveCount(0);
  await getButton(page, "Close").click();
  await submitDialog(page, "Close it");
  await expect(getRegion(page, "Story")).toContainText(
    /canceled.*released.*started.*issued a mandate to robin.*created/,
  );
});

test("shows a task's history and check output from claim to landing", async ({ team, openPage }) => {
  const blockerFile = join(team.server.directory, "hold");
  writeFileSync(blockerFile, "");
  const check = `echo all is well; while [ -e '${blockerFile}' ]; do sleep 0.1; done`;
  await team.editPlan(buildAddTaskOp("docs", "ops", "Write the docs", { verify: [check] }));
  const page = await openPage(team.owner, "/tasks?task=docs");
  await team.submitTask("docs");
  await expect(getRegion(page, "At the gate")).toContainText(/Running\s*all is well/);
  rmSync(blockerFile);
  await expect(getRegion(page, "At the gate")).toContainText(/Merged.*Passed\s*all is well/);
  await expect(getRegion(page, "Story")).toContainText(/landed.*claimed/);
  await expect(getRegion(page, "Evidence")).toContainText("echo all is well");
  await visitPath(page, "/");
  await expect(getRegion(page, "Merge queue")).toContainText(/Write the docs.*Merged/);
});

test("lists lease holders and waiters, and grants a released lease to the waiter", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/leases");
  const key = "file:catalog/list.ts";
  await (await team.claimTask("catalog")).post("/v1/leases", { key });
  const pendingAcquisition = team.owner.post("/v1/leases", { key, waitSeconds: 120 });
  const rows = page.locator(".tree .row");
  await expect(rows).toHaveText([/catalog/, /list\.ts.*List the products.*robin.*left/, /Waiting.*alice/]);
  await getButton(page, "Release").click();
  await pendingAcquisition;
  await expect(rows).toHaveText([/catalog/, /list\.ts.*alice/]);
});

test("revokes derived mandates together with their parent", async ({ team, openPage }) => {
  const worker = await team.claimTask("catalog");
  const { mandate } = await worker.get("/v1/me");
  await worker.post(`/v1/mandates/${mandate.id}/derive`, { paths: ["catalog/images"] });
  const page = await openPage(team.owner, "/mandates");
  await expect(page.locator(".list .row")).toHaveText([/robin · catalog/, /robin · catalog\/images/]);
  await page.locator(".list .row").first().click();
  await getButton(page, "Revoke").click();
  await submitDialog(page, "Revoke");
  await expect(page.getByText("No mandate is in force")).toBeVisible();
});

test("creates, searches, supersedes and deletes notes", async ({ team, openPage }) => {
  await team.createNote("deploys", "Deploy on Tuesdays.");
  const page = await openPage(team.owner, "/memory");
  await getButton(page, "New note").click();
  await submitDialog(page, "Save note", { Topic: "currency", Text: "Store prices in cents." });
  await expect(page.locator(".list .row")).toHaveCount(2);
  await page.getByLabel("Search memory").fill("prices");
  await expect(page.locator(".list .row")).toHaveText([/currency/]);
  await getButton(page, "Supersede").click();
  await submitDialog(page, "Save note", { Text: "Store prices in pence." });
  await expect(getRegion(page, "Details")).toContainText(/pence.*Replaces/);
  await getButton(page, "Forget").click();
  await submitDialog(page, "Forget");
  await expect(page.locator("main")).not.toContainText("pence");
});

test("resolves a note conflict, and includes the charter in the context pack", async ({ team, openPage }) => {
  await team.createNote("deploys", "Deploy on Tuesdays.");
  await team.createNote("deploys", "Never deploy before Friday.");
  await team.createNote("salary", "Only for alice.", { visibility: "private" });
  await team.createNote("budget", "Only for owners.", { visibility: "role:owner" });
  await team.owner.post("/v1/agents", { display: "helper" });
  const page = await openPage(team.owner, "/memory?tab=conflicts");
  await getButton(page.locator(".side", { hasText: "Tuesdays" }), "Keep this one").click();
  await expect(page.getByText("No conflicts")).toBeVisible();
  await page.getByRole("link", { name: "Charter and rules" }).click();
  await getButton(getRegion(page, "Charter"), "Write").click();
  await submitDialog(page, "Save", { Markdown: "We ship small changes." });
  await expect(getRegion(page, "Charter")).toContainText("We ship small changes.");
  await page.getByRole("link", { name: "Context pack" }).click();
  await expect(page.locator(".code")).toContainText("We ship small changes.");
  await page.getByLabel("Agent").selectOption({ label: "helper" });
  await expect(page.locator(".code")).not.toContainText(/Friday|Only for/);
});

test("paginates and filters the timeline, and links events to tasks", async ({ team, openPage }) => {
  for (let index = 0; index < 70; index++) await team.owner.post("/v1/leases", { key: `file:notes/${index}.md` });
  await team.claimTask("catalog");
  const page = await openPage(team.viewer, "/timeline");
  await expect(page.getByText(/Chain verified/)).toBeVisible();
  const rows = page.locator(".feed .row");
  await expect(rows).toHaveCount(50);
  await rows.last().scrollIntoViewIfNeeded();
  await expect(rows).toHaveCount((await team.listEvents("")).length);

  await page.getByLabel("Person").selectOption({ label: "robin" });
  await page.getByLabel("Type").selectOption({ label: "Tasks" });
  await expect(rows).toHaveText([/robin claimed List the products/]);
  await page.getByLabel("Task", { exact: true }).selectOption({ label: "Nightly backups" });
  await expect(page.getByText("No events")).toBeVisible();
  await page.getByLabel("Task", { exact: true }).selectOption({ label: "List the products" });
  await page.getByRole("link", { name: "List the products" }).click();
  await expect(page).toHaveURL(/\/tasks\?task=catalog/);
});

test("lints and explains a policy draft before applying it", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/policy?tab=edit");
  const editor = page.getByLabel("Policy as JSON");
  const explanation = getRegion(page, "Explain");
  await expect(explanation).toContainText("by the rule force-push-ask");
  const policy = JSON.parse(await editor.inputValue());
  const rule = { id: "frozen", principals: ["*"], actions: ["git.push"], resources: ["branch:main"] };
  const buildPolicyJson = (effect: string) =>
    JSON.stringify({ ...policy, rules: [...policy.rules, { ...rule, effect }] });
  await editor.fill(buildPolicyJson("maybe"));
  await expect(getRegion(page, "Lint")).toContainText("maybe");
  await expectDenied(page, getButton(page, "Apply"), /Fix the problems/);
  await editor.fill(buildPolicyJson("deny"));
  await expect(explanation).toContainText(/Deny\s*by the rule frozen/);
  expect((await team.owner.get("/v1/policy")).version).toBe(1);
  await getButton(page, "Apply").click();
  await expect(page.getByText("Version 2 in force")).toBeVisible();
});

test("manages users, agents, roles, tokens and projects", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/team");
  await getButton(page, "Invite").click();
  await submitDialog(page, "Invite", { Name: "nina" });
  await expect(page.getByRole("dialog")).toContainText(`teamplane join --server ${team.server.url} --code`);
  await submitDialog(page, "Done");
  await getButton(page.locator(".row", { hasText: "vera" }), "Viewer").click();
  await submitDialog(page, "Change", { Role: "Maintainer" });
  await expect.poll(async () => (await team.viewer.get("/v1/me")).roles).toEqual(["maintainer"]);
  await getButton(page, "Add an agent").click();
  await submitDialog(page, "Add", { Name: "helper" });
  await submitDialog(page, "Done");
  await expect(getRegion(page, "Agents")).toContainText("Works for alice");

  await page.getByRole("link", { name: "Tokens" }).click();
  await getButton(getRegion(page, "Your tokens"), "New token").click();
  await submitDialog(page, "Create", { Label: "laptop" });
  await expect(page.getByRole("dialog")).toContainText("tp_");
  await submitDialog(page, "Done");
  await getButton(page.locator(".row", { hasText: "laptop" }), "Revoke").click();
  await submitDialog(page, "Revoke");
  await expect(getRegion(page, "Your tokens")).not.toContainText("laptop");

  await page.getByRole("link", { name: "Connect" }).click();
  await expect(getRegion(page, "Hosts")).toContainText("teamplane connect codex");
  await page.getByRole("link", { name: "Projects" }).click();
  await getButton(page, "Add a project").click();
  await submitDialog(page, "Add", { Name: "billing" });
  await getButton(page, "Open").click();
  await expect(getRegion(page, "Next step")).toBeVisible();
  await waitUntilConnected(page);
  await page.getByRole("link", { name: "Plan", exact: true }).click();
  await expect(page).toHaveURL(/project=billing/);
  await expect(page.getByText("The plan is empty")).toBeVisible();
});

test("lets a maintainer disable only their own agent", async ({ team, openPage }) => {
  const maintainer = await team.owner.addPrincipal("mona", "maintainer", "user");
  await maintainer.post("/v1/agents", { display: "scout" });
  const page = await openPage(maintainer, "/team");
  await expect(getButton(page.locator(".row", { hasText: "vera" }), "Disable")).toBeDisabled();
  await expect(getButton(page.locator(".row", { hasText: "scout" }), "Disable")).toBeEnabled();
});

test("shows every view to a viewer, with a reason on each denied control", async ({ team, openPage }) => {
  await team.createNote("deploys", "Deploy on Tuesdays.");
  await team.createNote("salary", "Only for alice.", { visibility: "private" });
  await (await team.claimTask("catalog")).post("/v1/leases", { key: "dir:catalog" });
  const page = await openPage(team.viewer, "/");
  await expect(getRegion(page, "Working now")).toContainText("robin");
  for (const [path, expectedText, buttonName] of [
    ["/tasks?task=catalog", "robin claimed", "Release"],
    ["/leases", "List the products", "Release"],
    ["/memory", "Deploy on Tuesdays.", "New note"],
    ["/policy", "force-push-ask", "Apply"],
    ["/team", "owner or maintainer", "Invite"],
  ] as const) {
    await visitPath(page, path);
    await expect(page.locator("main")).toContainText(expectedText);
    await expectDenied(page, getButton(page, buttonName), /As viewer|Permission denied/);
    expect(await page.content()).not.toContain("Only for alice");
  }
  await visitPath(page, "/mandates");
  await expect(page.getByText("Permission denied: requires an owner or maintainer.")).toBeVisible();

  for (const path of [...VIEW_PATHS, "/memory?tab=brain", "/memory?tab=pack", "/team?tab=tokens"])
    await visitPath(page, path);
  expect(await team.listEvents("decision.denied")).toEqual([]);
});
