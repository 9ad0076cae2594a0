// Saves a screenshot of every view of the playground, in both themes, to test-results/screenshots.
// The environment variable PLAN names a plan file to show instead of the playground's own.

import { resolve } from "node:path";
import { test, visitPath } from "../support/fixtures.ts";

for (const colorScheme of ["light", "dark"] as const) {
  test(`captures every view in the ${colorScheme} theme`, async ({ server, openPage }) => {
    const owner = await server.startPlayground(...(process.env.PLAN ? ["--plan", resolve(process.env.PLAN)] : []));
    const { nodes, pendingApprovals } = await owner.get("/v1/plan");
    const { mandates } = await owner.get("/v1/mandates");
    const task = encodeURIComponent(nodes.find((node: { status: string }) => node.status === "doing")?.id ?? "");
    const proposal = pendingApprovals[0]?.id ?? "";
    const page = await openPage(owner, "/", { colorScheme, deviceScaleFactor: Number(process.env.SCALE ?? 1) });
    for (const [name, path] of Object.entries({
      overview: "/",
      board: "/plan",
      card: `/plan?node=${task}`,
      proposal: `/plan?proposal=${proposal}`,
      outline: "/plan?view=outline",
      approvals: "/approvals",
      "plan-edit": `/approvals?id=${proposal}`,
      tasks: `/tasks?task=${task}`,
      leases: "/leases",
      mandates: `/mandates?id=${mandates[0]?.id}`,
      memory: "/memory",
      brain: "/memory?tab=brain",
      pack: "/memory?tab=pack",
      timeline: "/timeline",
      policy: "/policy",
      team: "/team",
    })) {
      await visitPath(page, path);
      await page.locator(".skeleton").first().waitFor({ state: "detached" });
      await page.screenshot({ path: `test-results/screenshots/${name}-${colorScheme}.png` });
    }
  });
}
