// Playwright fixtures and page helpers. Any error in a browser's console fails the test.

import {
  type BrowserContext,
  type BrowserContextOptions,
  type Locator,
  type Page,
  test as base,
  expect,
} from "@playwright/test";
import { type ApiClient, TestServer } from "./server.ts";
import { Team } from "./team.ts";

export const VIEW_PATHS = [
  "/",
  "/plan",
  "/approvals",
  "/tasks",
  "/leases",
  "/mandates",
  "/memory",
  "/timeline",
  "/policy",
  "/team",
];

interface Fixtures {
  server: TestServer;
  team: Team;
  /** Console errors, uncaught exceptions and requests to other origins. A test removes the entries that it expects. */
  browserErrors: string[];
  /** Opens `path` in a new browser context, signed in as `client`. */
  openPage: (client: ApiClient, path: string, options?: BrowserContextOptions) => Promise<Page>;
}

export const test = base.extend<Fixtures>({
  // oxlint-disable-next-line no-empty-pattern -- Playwright reads a fixture's dependencies from this pattern
  server: async ({}, use) => {
    const server = new TestServer();
    await use(server);
    await server.removeDirectory();
  },
  team: async ({ server }, use) => use(await Team.create(server)),
  // The dependency on `server` makes Playwright stop the server only after the browser contexts have closed.
  browserErrors: async ({ server: _server }, use) => {
    const browserErrors: string[] = [];
    await use(browserErrors);
    expect(browserErrors).toEqual([]);
  },
  openPage: async ({ browser, browserErrors }, use) => {
    const contexts: BrowserContext[] = [];
    await use(async (client, path, options) => {
      const context = await browser.newContext(options);
      contexts.push(context);
      context.on("console", (message) => {
        if (message.type() === "error") browserErrors.push(message.text());
      });
      context.on("weberror", (error) => browserErrors.push(error.error().message));
      context.on("request", (request) => {
        if (!request.url().startsWith(client.server.url)) browserErrors.push(request.url());
      });
      const page = await context.newPage();
      await visitPath(page, await client.createSignInLink(path));
      return page;
    });
    await Promise.all(contexts.map((context) => context.close()));
  },
});

/** Waits until the page is hydrated and connected to the event stream. */
export async function waitUntilConnected(page: Page): Promise<void> {
  await expect(page.locator(".app")).toHaveAttribute("data-connection", "live");
}

export async function visitPath(page: Page, path: string): Promise<void> {
  await page.goto(new URL(path, page.url()).href);
  await waitUntilConnected(page);
}

export async function reloadPage(page: Page): Promise<void> {
  await page.reload();
  await waitUntilConnected(page);
}

export function getButton(container: Page | Locator, name: string): Locator {
  return container.getByRole("button", { name, exact: true });
}

export function getRegion(page: Page, name: string): Locator {
  return page.getByRole("region", { name, exact: true });
}

/** Fills the open dialog with `values`, keyed by field label, and clicks the button named `buttonName`. */
export async function submitDialog(page: Page, buttonName: string, values: Record<string, string> = {}): Promise<void> {
  const dialog = page.getByRole("dialog");
  for (const [label, value] of Object.entries(values)) {
    const field = dialog.getByLabel(label, { exact: true });
    const isSelect = await field.evaluate((element) => element.tagName === "SELECT");
    await (isSelect ? field.selectOption({ label: value }) : field.fill(value));
  }
  await getButton(dialog, buttonName).click();
}

/** Asserts that `control` is disabled, and that clicking it shows a toast that matches `expectedReason`. */
export async function expectDenied(page: Page, control: Locator, expectedReason: RegExp): Promise<void> {
  await expect(control).toBeDisabled();
  await control.click({ force: true });
  await expect(page.locator(".toast")).toContainText(expectedReason);
}

export function getPlanNode(page: Page, id: string): Locator {
  return page.locator(`[data-node="${id}"]`);
}

export async function getCenter(target: Locator): Promise<[number, number]> {
  await target.waitFor();
  const box = (await target.boundingBox())!;
  return [box.x + box.width / 2, box.y + box.height / 2];
}

/** Drags from `source` to `target`, and leaves the mouse button pressed. */
export async function dragWithoutDrop(page: Page, source: Locator, target: Locator): Promise<void> {
  await page.mouse.move(...(await getCenter(source)));
  await page.mouse.down();
  await page.mouse.move(...(await getCenter(target)), { steps: 4 });
}

/** Returns an array that receives the URL of each later request for the whole plan, as opposed to a delta. */
export function recordFullPlanRequests(page: Page): string[] {
  const urls: string[] = [];
  page.on("request", (request) => {
    if (request.postData()?.includes('since\\":null')) urls.push(request.url());
  });
  return urls;
}

export { expect };
