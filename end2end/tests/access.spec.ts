import {
  VIEW_PATHS,
  expect,
  getButton,
  getPlanNode,
  test,
  visitPath,
  waitUntilConnected,
} from "../support/fixtures.ts";
import { buildAddTaskOp } from "../support/team.ts";

const SHOW_PLAN_REQUEST = { project: null, request: { operation: "plan.show", input: "{}" } };

test("reveals no team data in pages or the server function without a session", async ({ team, request, openPage }) => {
  for (const view of VIEW_PATHS) {
    const response = await request.get(team.server.url + view);
    expect(response.url()).toContain("/sign-in");
    expect(await response.text()).not.toMatch(/acme|alice|Storefront|shop/i);
  }
  const callUrl = `${team.server.url}/console/call`;
  const unauthenticated = await request.post(callUrl, { data: SHOW_PLAN_REQUEST });
  expect(unauthenticated.status()).toBe(401);
  expect(await unauthenticated.text()).not.toContain("Storefront");

  const signedIn = (await openPage(team.owner, "/")).request;
  expect(await (await signedIn.post(callUrl, { data: SHOW_PLAN_REQUEST })).text()).toContain("Storefront");
  for (const headers of [{ origin: "http://elsewhere.example" }, { "sec-fetch-site": "same-site" }] as Record<
    string,
    string
  >[]) {
    expect((await signedIn.post(callUrl, { data: SHOW_PLAN_REQUEST, headers })).status()).toBe(403);
  }
});

test("accepts a sign-in link once, and returns to the requested page after a token sign-in", async ({
  team,
  page,
  request,
}) => {
  const link = await team.owner.createSignInLink("//elsewhere.example");
  expect((await request.get(link, { maxRedirects: 0 })).headers().location).toBe("/");
  await page.goto(link);
  await expect(page.getByText("That link has expired or was already used.")).toBeVisible();

  await page.goto(`${team.server.url}/plan?node=cart`);
  await page.getByLabel("Token").fill("tp_wrong");
  await getButton(page, "Sign in").click();
  await expect(page.getByText("That token is not valid.")).toBeVisible();
  await page.getByLabel("Token").fill(team.owner.token);
  await getButton(page, "Sign in").click();
  await waitUntilConnected(page);
  await expect(getPlanNode(page, "cart")).toHaveAttribute("aria-selected", "true");
  const storageState = await page.context().storageState();
  expect(storageState.cookies).toMatchObject([{ httpOnly: true, sameSite: "Lax" }]);
  expect(JSON.stringify(storageState) + (await page.content())).not.toContain(team.owner.token);

  await getButton(page, "Sign out").click();
  await expect(page.getByLabel("Token")).toBeVisible();
  await page.context().addCookies(storageState.cookies);
  await page.goto(team.server.url);
  await expect(page.getByLabel("Token")).toBeVisible();
});

test("redirects an open page to sign-in when its user is disabled", async ({ team, openPage }) => {
  const page = await openPage(team.viewer, "/plan");
  await team.owner.post(`/v1/principals/${team.viewer.id}/disable`);
  await expect(page.getByLabel("Token")).toBeVisible();
});

test("rejects a server function call that the role does not permit", async ({ team, openPage }) => {
  const input = JSON.stringify({ ops: [{ op: "remove_node", id: "backups" }], reason: "No" });
  const data = { project: null, request: { operation: "plan.edit", input } };
  const response = await (await openPage(team.viewer, "/")).request.post(`${team.server.url}/console/call`, { data });
  expect((await response.json()).Err.code).toBe("forbidden");
  expect((await team.fetchNode("backups")).id).toBe("backups");
});

test("escapes markup in a task title", async ({ team, openPage }) => {
  const title = `</script><script>alert(1)</script><img src=x onerror="alert(2)">`;
  await team.editPlan(buildAddTaskOp("odd", "ops", title, { note: title }));
  await team.claimTask("odd");
  const page = await openPage(team.owner, "/");
  for (const path of ["/", "/plan?node=odd", "/tasks?task=odd", "/timeline"]) {
    await visitPath(page, path);
    await expect(page.getByText(title).filter({ visible: true }).first()).toBeVisible();
    await expect(page.locator("body :is(script, img)")).toHaveCount(0);
  }
});

test("serves server-rendered pages with a strict CSP, and compressed immutable assets", async ({ team, openPage }) => {
  const { request } = await openPage(team.owner, "/");
  const response = await request.get(`${team.server.url}/plan`);
  const [head = "", body] = (await response.text()).split("<body>");
  expect(body).toContain("Build the cart");
  expect(response.headers()["content-security-policy"]).toMatch(
    /^default-src 'none'; script-src 'nonce-[\w-]+' 'wasm-unsafe-eval';/,
  );

  const wasm = await request.get(team.server.url + /\/assets\/[0-9a-f]{16}\/console\.wasm/.exec(head));
  expect(wasm.headers()["content-encoding"]).toMatch(/^(br|gzip)$/);
  expect(wasm.headers()["cache-control"]).toContain("immutable");
});
