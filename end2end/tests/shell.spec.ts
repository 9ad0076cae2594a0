import { AxeBuilder } from "@axe-core/playwright";
import type { Page } from "@playwright/test";
import {
  expect,
  getButton,
  getPlanNode,
  reloadPage,
  test,
  visitPath,
  waitUntilConnected,
} from "../support/fixtures.ts";
import { buildAddTaskOp } from "../support/team.ts";

test("navigates to a task from the command palette, and returns on Back", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/leases");
  await page.keyboard.press("Control+k");
  await expect(page.getByRole("combobox", { name: "Command" })).toBeFocused();
  await page.keyboard.type("payment\n");
  await expect(getPlanNode(page, "checkout")).toHaveAttribute("aria-selected", "true");
  await page.goBack();
  await expect(page.getByRole("heading", { name: "Leases" })).toBeVisible();
});

test("persists the selected theme across a reload", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/");
  await getButton(page, "Switch theme").click();
  await reloadPage(page);
  await expect(page.locator("html")).toHaveCSS("color-scheme", "dark");
});

test("reports a lost connection, and reconnects without missing an event", async ({
  team,
  openPage,
  browserErrors,
}) => {
  const page = await openPage(team.owner, "/timeline");
  await page.route("**/v1/stream?*", (route) => route.abort());
  await team.server.killProcess();
  await expect(page.getByText(/Connection lost/)).toBeVisible();
  await team.server.startServing();
  await team.claimTask("catalog");
  await page.unrouteAll();
  await waitUntilConnected(page);
  await expect(page.getByText("robin claimed List the products")).toBeVisible();
  await expect(page.getByText(/Connection lost/)).toBeHidden();
  expect(browserErrors.splice(0).filter((message) => !message.includes("net::ERR_"))).toEqual([]);
});

test("polls for events in a hidden tab", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/timeline");
  const pollRequest = page.waitForRequest((request) => /event\.list.*since\\":\d/.test(request.postData() ?? ""));
  await page.evaluate(() => Object.defineProperty(document, "hidden", { value: true }));
  await pollRequest;
  await team.claimTask("catalog");
  await expect(page.getByText("robin claimed List the products")).toBeVisible();
  await waitUntilConnected(page);
});

test("round-trips special characters through the URL", async ({ team, openPage }) => {
  const specialText = "100% a+b %41 &#/ 請求";
  await team.editPlan(buildAddTaskOp(specialText, "ops", `Odd ${specialText}`, { scope: [] }));
  const page = await openPage(team.owner, "/tasks");
  await page.getByLabel("Search tasks").pressSequentially(specialText);
  await page.locator(".list .row").click();
  await reloadPage(page);
  await expect(page.getByLabel("Search tasks")).toHaveValue(specialText);
  await expect(page.getByRole("heading", { name: `Odd ${specialText}` })).toBeVisible();
});

async function listSeriousViolations(page: Page): Promise<string[]> {
  const { violations } = await new AxeBuilder({ page }).setLegacyMode().analyze();
  const seriousViolations = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  return seriousViolations.flatMap(({ id, nodes }) => nodes.map(({ target }) => `${page.url()} ${id} ${target}`));
}

for (const colorScheme of ["light", "dark"] as const) {
  test(`has no serious axe violations in the ${colorScheme} theme`, async ({ team, openPage }) => {
    const worker = await team.claimTask("catalog");
    await worker.post("/v1/leases", { key: "dir:catalog" });
    await team.requestForcePush(worker);
    const { approvalId } = await team.proposePlanEdit();
    await team.createNote("deploys", "Deploy on Tuesdays.");
    const page = await openPage(team.owner, "/", { colorScheme });
    for (const path of [
      "/",
      "/plan?node=cart",
      `/plan?proposal=${approvalId}&view=outline`,
      `/approvals?id=${approvalId}`,
      "/tasks?task=catalog",
      "/leases",
      `/mandates?id=${(await worker.get("/v1/me")).mandate.id}`,
      "/memory",
      "/timeline",
      "/policy",
      "/team",
    ]) {
      await visitPath(page, path);
      expect.soft(await listSeriousViolations(page)).toEqual([]);
    }
    await page.keyboard.press("Control+k");
    await expect(page.getByRole("dialog")).toBeVisible();
    expect.soft(await listSeriousViolations(page)).toEqual([]);
    await page.goto(`${team.server.url}/sign-in`);
    expect.soft(await listSeriousViolations(page)).toEqual([]);
  });
}
