import type { Locator, Page } from "@playwright/test";
import { expect, getButton, getRegion, test, visitPath } from "../support/fixtures.ts";
import { FORCE_PUSH, buildAddTaskOp } from "../support/team.ts";

async function pressTabUntilFocused(page: Page, target: Locator): Promise<void> {
  const advanceFocus = async () => {
    const isFocused = await target.evaluate((element) => element === document.activeElement);
    if (!isFocused) await page.keyboard.press("Tab");
    return isFocused;
  };
  await expect.poll(advanceFocus, { intervals: [10] }).toBe(true);
}

test("shows an approval in a second tab, and allows the approved action once", async ({ team, openPage }) => {
  const worker = await team.claimTask("catalog");
  const { id } = await team.requestForcePush(worker);
  const page = await openPage(team.owner, "/approvals");
  const timeline = await page.context().newPage();
  await visitPath(timeline, `${team.server.url}/timeline`);

  const details = getRegion(page, "Details");
  for (const fact of ["Force-push to main", "robin", "force-push-ask", "request.force", /\d+:\d\d left/]) {
    await expect(details).toContainText(fact);
  }
  await getButton(page, "Approve").click();
  await expect(timeline.getByText("alice approved a request")).toBeVisible();
  const authorizePush = async () => (await worker.post("/v1/authorize", { ...FORCE_PUSH, approvalId: id })).decision;
  expect(await authorizePush()).toBe("allow");
  expect(await authorizePush()).toBe("ask");
  await expect(details).toContainText("Approved and used");
});

test("approves and rejects by keyboard, and stores the reason", async ({ team, openPage }) => {
  await team.requestForcePush(await team.claimTask("catalog"));
  await team.proposePlanEdit();
  const page = await openPage(team.owner, "/");
  const title = getRegion(page, "Details").getByRole("heading").first();
  await page.keyboard.type("ga");
  await expect(title).toHaveText("Force-push to main");
  await page.keyboard.press("j");
  await expect(getRegion(page, "Changes to the plan")).toContainText("Search the catalog");
  await page.keyboard.press("a");
  await expect(title).toHaveText("Force-push to main");

  const reason = page.getByLabel("Reason");
  await pressTabUntilFocused(page, reason);
  await page.keyboard.type("Rebase, dear agent");
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await expect(page.getByText("Nothing is waiting")).toBeVisible();
  expect((await team.fetchNode("search")).title).toBe("Search the catalog");

  await page.getByRole("link", { name: "History" }).click();
  await page.getByRole("link", { name: /Force-push to main.*Rejected/ }).click();
  await expect(getRegion(page, "Details")).toContainText("Rebase, dear agent");
});

test("keeps the selection and a partial reason when a new request arrives", async ({ team, openPage }) => {
  await team.requestForcePush(await team.claimTask("catalog"));
  const page = await openPage(team.owner, "/approvals");
  await page.getByLabel("Reason").fill("Thinking");
  await team.proposePlanEdit();
  await expect(page.getByRole("link", { name: "Shoppers need search" })).toBeVisible();
  await expect(page.locator(".list [aria-current]")).toContainText("Force-push to main");
  await expect(page.getByLabel("Reason")).toHaveValue("Thinking");
  await expect(page.getByLabel("Reason")).toBeFocused();
  await expect(page).toHaveTitle(/^\(2\) Approvals · Working/);
});

test("approves on a phone-sized touch screen", async ({ team, openPage }) => {
  const { id } = await team.requestForcePush(await team.claimTask("catalog"));
  const page = await openPage(team.owner, "/approvals", { viewport: { width: 390, height: 780 }, hasTouch: true });
  await page.getByRole("link", { name: "Force-push to main" }).tap();
  await expect(getButton(page, "Approve")).toBeInViewport({ ratio: 1 });
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(390);
  await getButton(page, "Approve").tap();
  await expect.poll(async () => (await team.owner.get(`/v1/approvals/${id}`)).status).toBe("approved");
});

test("shows the diff of a merge request and the text of a proposed rule", async ({ team, openPage }) => {
  await team.editPlan(buildAddTaskOp("loose", "ops", "Tidy up", { scope: [] }));
  await expect(team.submitTask("loose")).rejects.toThrow("approval_required");
  const worker = await team.claimTask("catalog");
  const rule = await worker.post("/v1/memory", { kind: "convention", topic: "prices", text: "Prices are in cents." });
  const page = await openPage(team.owner, "/approvals");
  await expect(getRegion(page, "Code")).toContainText("+a line from the agent");
  await getButton(page, "Approve").click();
  await expect(getRegion(page, "The note")).toContainText("Prices are in cents.");
  await getButton(page, "Approve").click();
  await expect(page.getByText("Nothing is waiting")).toBeVisible();
  expect((await team.owner.get(`/v1/memory/${rule.id}`)).acceptedBy).toBe("alice");
});

test("does not render a request with a submission field as a merge", async ({ team, openPage }) => {
  await team.requestForcePush(await team.claimTask("catalog"), { ...FORCE_PUSH.fields, submission: "anything" });
  const details = getRegion(await openPage(team.owner, "/approvals"), "Details");
  await expect(details).toContainText(/Action\s*Force-push to main.*submission\s*anything/);
});

test("shows the reason to a user who may not resolve a request", async ({ team, openPage }) => {
  await team.requestForcePush(team.owner);
  const maintainer = await team.owner.addPrincipal("max", "maintainer");
  for (const [client, expectedReason] of [
    [team.owner, "cannot resolve their own approval"],
    [maintainer, "the role owner"],
  ] as const) {
    const page = await openPage(client, "/approvals");
    await expect(getButton(page, "Approve")).toBeDisabled();
    await expect(getRegion(page, "Details")).toContainText(expectedReason);
  }
  await expect((await openPage(team.viewer, "/approvals")).getByText("Nothing is waiting")).toBeVisible();
});

test("raises a desktop notification for a new request when the tab has no focus", async ({ team, openPage }) => {
  const page = await openPage(team.owner, "/");
  await page.evaluate(() => {
    document.hasFocus = () => false;
    const recordNotification = function (title: string, options: NotificationOptions) {
      document.body.dataset.notified = `${title}: ${options.body}`;
    };
    Object.assign(window, { Notification: Object.assign(recordNotification, { permission: "granted" }) });
  });
  await team.proposePlanEdit();
  await expect(page.locator("body")).toHaveAttribute("data-notified", "robin needs an answer: Shoppers need search");
});
