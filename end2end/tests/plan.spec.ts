import type { Page } from "@playwright/test";
import {
  dragWithoutDrop,
  expect,
  expectDenied,
  getButton,
  getCenter,
  getPlanNode,
  getRegion,
  recordFullPlanRequests,
  reloadPage,
  submitDialog,
  test,
} from "../support/fixtures.ts";
import { buildAddTaskOp } from "../support/team.ts";

const getEditCard = (page: Page) => getRegion(page, "Edit card");
const getCardField = (page: Page, label: string) => getEditCard(page).getByLabel(label, { exact: true });
const getUnsavedIndicator = (page: Page) => page.getByText(/\d+ unsaved changes?/);

async function savePlan(page: Page): Promise<void> {
  await getButton(page, "Save").click();
  await expect(getUnsavedIndicator(page)).toBeHidden();
}

test("keeps edits in a draft until Save sends them as one batch", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/plan");
  await getPlanNode(page, "cart").click();
  await getCardField(page, "Title").fill("Build the basket");
  await getCardField(page, "Priority").selectOption("1");
  await getCardField(page, "Note").fill("Keep it small");
  await getCardField(page, "Acceptance").fill("Adds items\n\nRemoves items");
  await getCardField(page, "Scope").fill("src/cart");
  await getCardField(page, "Add a dependency").fill("nightly");
  await getButton(getEditCard(page), "Nightly backups").click();
  await getButton(page, "Task").click();
  await expect(getCardField(page, "Title")).toBeFocused();
  await page.keyboard.type("Gift cards");
  await expect(getUnsavedIndicator(page)).toHaveText("2 unsaved changes");
  expect((await team.fetchNode("cart")).title).toBe("Build the cart");

  await savePlan(page);
  await reloadPage(page);
  await expect(getPlanNode(page, "cart")).toContainText("Build the basket");
  await expect(page.getByRole("treeitem", { name: "Gift cards" })).toBeVisible();
  expect(await team.fetchNode("cart")).toMatchObject({
    priority: 1,
    note: "Keep it small",
    acceptance: ["Adds items", "Removes items"],
    scope: ["src/cart"],
    deps: ["catalog", "backups"],
  });
  expect(await team.listEvents("plan.edited")).toHaveLength(2);
});

test("reverts all draft edits on Discard", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/plan?node=backups");
  await getButton(getEditCard(page), "Delete").click();
  await getPlanNode(page, "cart").click();
  await getCardField(page, "Title").fill("Something else");
  await expect(getPlanNode(page, "backups")).toBeHidden();
  await getButton(page, "Discard").click();
  await expect(getUnsavedIndicator(page)).toBeHidden();
  await expect(getPlanNode(page, "backups")).toBeVisible();
  await expect(getCardField(page, "Title")).toHaveValue("Build the cart");
  expect(await team.listEvents("plan.edited")).toHaveLength(1);
});

test("rejects a dependency cycle during the drag, and accepts an acyclic dependency", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/plan");
  await dragWithoutDrop(page, getPlanNode(page, "checkout").locator(".handle"), getPlanNode(page, "catalog"));
  const denial = page.getByText(/That makes a cycle/);
  for (const title of ["List the products", "Build the cart", "Take payment"])
    await expect(denial).toContainText(title);
  await page.mouse.up();
  await expect(denial).toBeVisible();
  await expect(getUnsavedIndicator(page)).toBeHidden();

  await dragWithoutDrop(page, getPlanNode(page, "backups").locator(".handle"), getPlanNode(page, "checkout"));
  await page.mouse.up();
  await savePlan(page);
  expect((await team.fetchNode("checkout")).deps).toEqual(["cart", "backups"]);
});

test("does not save a cycle formed by two concurrent editors", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/plan");
  await dragWithoutDrop(page, getPlanNode(page, "backups").locator(".handle"), getPlanNode(page, "catalog"));
  await page.mouse.up();
  await team.editPlan({ op: "set_deps", id: "backups", deps: ["checkout"] });
  await getButton(page, "Save").click();
  await expect(page.getByText(/That makes a cycle/)).toBeVisible();
  await expect(team.editPlan({ op: "set_deps", id: "catalog", deps: ["backups"] })).rejects.toThrow("plan_invalid");
  expect((await team.fetchNode("catalog")).deps).toEqual([]);
});

test("merges concurrent edits, and prompts only for conflicting fields", async ({ team, openPage }) => {
  const ownerPage = await openPage(team.owner, "/plan?node=cart");
  const maintainerPage = await openPage(await team.owner.addPrincipal("max", "maintainer"), "/plan?node=cart");
  await getCardField(ownerPage, "Title").fill("Our title");
  await getCardField(ownerPage, "Note").fill("Our note");
  await getCardField(maintainerPage, "Title").fill("Their title");
  await getCardField(maintainerPage, "Acceptance").fill("Their criterion");
  await savePlan(maintainerPage);
  await expect(getCardField(ownerPage, "Acceptance")).toHaveValue("Their criterion");
  await expect(getCardField(ownerPage, "Title")).toHaveValue("Our title");

  await getButton(ownerPage, "Save").click();
  await expect(ownerPage.getByRole("dialog")).toContainText("1 of 1");
  await expect(ownerPage.getByRole("dialog")).toContainText("Their title");
  await submitDialog(ownerPage, "Keep mine");
  await expect(getPlanNode(maintainerPage, "cart")).toContainText("Our title");
  expect(await team.fetchNode("cart")).toMatchObject({ note: "Our note", acceptance: ["Their criterion"] });
});

test("restores a concurrently deleted node when the local edit is kept", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/plan?node=backups");
  await getCardField(page, "Note").fill("Still needed");
  await team.editPlan({ op: "remove_node", id: "backups" });
  await getButton(page, "Save").click();
  await submitDialog(page, "Keep mine");
  await expect(getUnsavedIndicator(page)).toBeHidden();
  expect(await team.fetchNode("backups")).toMatchObject({ title: "Nightly backups", note: "Still needed" });
});

test("blocks Save while a field is invalid", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/plan?node=cart");
  await getCardField(page, "Scope").fill("../outside");
  await getButton(page, "Save").click();
  await expect(page.getByText(/leaves the repository/)).toBeVisible();
  await getCardField(page, "Scope").fill("inside");
  await savePlan(page);
  expect((await team.fetchNode("cart")).scope).toEqual(["inside"]);
});

test("undoes and redoes a draft, warns before unload, and restores the draft after a reload", async ({
  team,
  openPage,
}) => {
  const page = await openPage(team.owner, "/plan?node=cart");
  await getCardField(page, "Title").pressSequentially(" now");
  await getCardField(page, "Title").press("Escape");
  await expect(page.getByRole("tree")).toBeFocused();
  await page.keyboard.press("Control+z");
  await expect(getUnsavedIndicator(page)).toBeHidden();
  await page.keyboard.press("Control+Shift+z");
  await expect(getPlanNode(page, "cart")).toContainText("now");

  const dialogTypes: string[] = [];
  page.on("dialog", async (dialog) => {
    dialogTypes.push(dialog.type());
    await dialog.accept();
  });
  await reloadPage(page);
  expect(dialogTypes).toEqual(["beforeunload"]);
  await expect(getUnsavedIndicator(page)).toHaveText("1 unsaved change");
  await expect(getPlanNode(page, "cart")).toContainText("now");
});

test("edits the plan by keyboard", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/plan?node=catalog");
  await page.getByRole("tree").focus();
  await page.keyboard.press("ArrowDown");
  await expect(getPlanNode(page, "backups")).toHaveAttribute("aria-selected", "true");
  await page.keyboard.press("n");
  await expect(getCardField(page, "Title")).toBeFocused();
  await page.keyboard.type("Restore drill\n");
  await expect(page.getByRole("tree")).toBeFocused();
  await page.keyboard.press("ArrowUp");
  await expect(getPlanNode(page, "backups")).toHaveAttribute("aria-selected", "true");
  await page.keyboard.press("Delete");
  await page.keyboard.press("Control+s");
  await expect(page.getByText("Plan saved")).toBeVisible();
  const { nodes } = await team.owner.get("/v1/plan");
  expect(nodes.filter((node: { parent: string }) => node.parent === "ops")).toMatchObject([{ title: "Restore drill" }]);
});

test("repositions a dragged node, and reparents a node dropped on a module", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/plan");
  await dragWithoutDrop(page, getPlanNode(page, "checkout"), getPlanNode(page, "ops"));
  await page.mouse.up();
  await expect(getUnsavedIndicator(page)).toBeVisible();
  const [x, y] = await getCenter(getPlanNode(page, "cart"));
  await page.mouse.move(x, y);
  await page.mouse.down();
  await page.mouse.move(x + 40, y - 90, { steps: 3 });
  await page.mouse.up();
  await savePlan(page);
  expect((await team.fetchNode("checkout")).parent).toBe("ops");
  expect((await team.fetchNode("cart")).pos.y).toBeLessThan(0);
});

test("zooms, pans, fits, collapses, searches and filters the map", async ({ team, openPage }) => {
  await team.owner.post("/v1/plan/tasks/backups/status", { status: "doing" });
  await team.owner.post("/v1/plan/tasks/backups/status", { status: "done", evidence: ["It ran"] });
  const page = await openPage(team.owner, "/plan");
  await expect(getPlanNode(page, "ops")).toHaveAttribute("aria-expanded", "false");
  await getPlanNode(page, "ops").locator(".fold").click();
  await expect(getPlanNode(page, "backups")).toHaveAttribute("data-status", "done");

  await getButton(page, "Fit to screen").click();
  const getCartBounds = () => getPlanNode(page, "cart").boundingBox();
  const fitted = (await getCartBounds())!;
  await page.mouse.move(600, 150);
  await page.mouse.wheel(0, 200);
  await expect.poll(async () => (await getCartBounds())!.width).toBeLessThan(fitted.width);
  const zoomed = (await getCartBounds())!;
  await page.mouse.down();
  await page.mouse.move(700, 150, { steps: 2 });
  await page.mouse.up();
  await expect.poll(async () => (await getCartBounds())!.x).toBeGreaterThan(zoomed.x + 90);
  await getButton(page, "Fit to screen").click();
  await expect.poll(getCartBounds).toEqual(fitted);

  await page.getByLabel("Search the plan").fill("payment");
  await expect(page.locator(".node[data-status]")).toHaveText([/Take payment/]);
  await page.getByLabel("Search the plan").fill("");
  await page.getByLabel("Show", { exact: true }).selectOption("ready");
  await expect(page.locator(".node[data-status]")).toHaveText([/List the products/]);
});

test("shows task order, workers, the critical path and blocking dependencies on the map", async ({
  team,
  openPage,
}) => {
  const page = await openPage(team.owner, "/plan?node=cart&critical=on");
  await expect(getRegion(page, "Why is this blocked?")).toContainText("List the products");
  await expect(page.locator(".node.critical")).toHaveCount(3);
  const fullPlanRequests = recordFullPlanRequests(page);
  await team.claimTask("catalog");
  await expect(getPlanNode(page, "catalog")).toHaveText(/#1.*robin/);
  await expect(getPlanNode(page, "catalog")).toHaveAttribute("data-status", "doing");
  expect(fullPlanRequests).toEqual([]);
});

test("shows a proposal on the map and approves it there", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/plan");
  await team.proposePlanEdit();
  await page.getByRole("link", { name: "Review on the map" }).click();
  await expect(getPlanNode(page, "search")).toHaveClass(/added/);
  await expect(getRegion(page, "Changes to the plan")).toContainText("depends on: List the products");
  await getButton(page, "Approve").click();
  await expect(getPlanNode(page, "search")).toHaveClass("node");
  expect((await team.fetchNode("search")).deps).toEqual(["catalog"]);
});

test("pauses enforcement and clears drift from the drift banner", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/plan");
  const worker = await team.claimTask("catalog");
  await worker.post("/v1/plan/tasks/catalog/check", { changed: ["billing/rates.ts"] });
  const drift = page.getByRole("status").filter({ hasText: "Drift:" });
  await expect(drift).toContainText("billing/rates.ts");
  await getButton(drift, "Pause").click();
  await submitDialog(page, "Pause");
  await getButton(page, "Resume").click();
  await getButton(drift, "Clear").click();
  await expect(drift).toBeHidden();
  expect(await team.listEvents("plan.paused,plan.resumed,plan.drift_cleared")).toHaveLength(3);
});

test("widens a task's scope from the banner of a denied write", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/plan");
  const checkout = team.server.repository;
  const write = { checkout, writes: [{ checkout, path: "README.md" }] };
  await expect((await team.claimTask("catalog")).post("/v1/guard/check", write)).rejects.toThrow("out_of_scope");
  const denial = page.getByRole("status").filter({ hasText: "robin was refused a write" });
  await expect(denial).toContainText("Let “List the products” write README.md");
  await expect(getButton(denial, "Pause")).toBeEnabled();
  await denial.getByRole("link", { name: "Review on the map" }).click();
  await getButton(denial, "Approve").click();
  await expect(denial).toBeHidden();
  expect((await team.fetchNode("catalog")).scope).toEqual(["catalog", "README.md"]);
});

test("imports a dropped file", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/plan");
  const row = JSON.stringify({ id: "bd-1", title: "請求書を送る", status: "open", priority: 1, issue_type: "task" });
  const dataTransfer = await page.evaluateHandle((text) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([text], "issues.jsonl"));
    return transfer;
  }, row);
  await page.getByRole("tree").dispatchEvent("drop", { dataTransfer });
  await expect(page.getByRole("dialog")).toContainText("This adds 1 task");
  await submitDialog(page, "Import");
  await expect(getPlanNode(page, "bd-1")).toContainText("請求書を送る");
});

test("shows a file's check commands before importing it", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/plan");
  const file = {
    name: "plan.md",
    mimeType: "text/markdown",
    buffer: Buffer.from("- [ ] Ship it\n  Check: `make test`\n"),
  };
  await page.locator("#plan-file").setInputFiles(file);
  await expect(page.getByLabel("Commands that the gate will run")).toHaveValue("make test");
  await submitDialog(page, "Import");
  await expect(page.getByRole("tree")).toContainText("Ship it");
});

test("mounts only the nodes near the viewport in a large plan", async ({ team, openPage }) => {
  await team.editPlan(
    ...Array.from({ length: 700 }, (_, index) => buildAddTaskOp(`chore-${index}`, "ops", `Chore ${index}`)),
  );
  const page = await openPage(team.owner, "/plan?node=chore-699");
  await expect(getPlanNode(page, "chore-699")).toBeInViewport();
  await expect(getPlanNode(page, "chore-0")).toHaveCount(0);
  await getButton(page, "Fit to screen").click();
  await expect(page.locator(".wires .box.ready")).toBeAttached();
  expect(await page.getByRole("treeitem").count()).toBeLessThanOrEqual(500);
});

test("shows a viewer a read-only plan and outline, with the reason that editing is denied", async ({
  team,
  openPage,
}) => {
  const page = await openPage(team.viewer, "/plan");
  await getButton(page, "Outline").click();
  await page.getByRole("link", { name: "Build the cart" }).click();
  await expect(getCardField(page, "Title")).toHaveValue("Build the cart");
  await expect(getCardField(page, "Title")).not.toBeEditable();
  await expectDenied(page, getButton(page, "Task"), /As viewer/);
  await expect(getUnsavedIndicator(page)).toBeHidden();
});
