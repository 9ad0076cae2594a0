// Measures the console on a plan of 5,000 tasks, and fails if it misses a target. Use a release binary.

import type { Page } from "@playwright/test";
import { expect, getPlanNode, recordFullPlanRequests, test, visitPath } from "../support/fixtures.ts";
import { buildAddModuleOp, buildAddTaskOp } from "../support/team.ts";

const MODULE_COUNT = 100;
const TASKS_PER_MODULE = 50;
const RUN_COUNT = 9;
const FRAME_COUNT = 300;

function computeMedian(values: number[]): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)]!;
}

async function measureMedian(measure: (run: number) => Promise<number>): Promise<number> {
  const values = [];
  for (let run = 0; run < RUN_COUNT; run++) values.push(await measure(run));
  return computeMedian(values);
}

/** Builds one module as chains of five tasks. Some tasks also depend on a task of the previous module. */
function buildModuleOps(module: number): unknown[] {
  const tasks = Array.from({ length: TASKS_PER_MODULE }, (_, task) => {
    const deps = task % 5 === 0 ? [] : [`t${module}-${task - 1}`];
    if (task % 10 === 3 && module > 0) deps.push(`t${module - 1}-${task - 2}`);
    return buildAddTaskOp(`t${module}-${task}`, `m${module}`, `Step ${task} of the work on area ${module}`, { deps });
  });
  return [buildAddModuleOp(`m${module}`, `Area ${module}`), ...tasks];
}

declare global {
  /** Resolves to the time just after the first frame in which `selector` matches an element that contains `text`. */
  function waitForPaint(selector: string, text?: string): Promise<number>;
  var usableAt: Promise<number>;
}

function installPaintProbe(): void {
  window.waitForPaint = async (selector, text = "") => {
    do await new Promise(requestAnimationFrame);
    while (!document.querySelector(selector)?.textContent?.includes(text));
    await new Promise((resolve) => setTimeout(resolve));
    return performance.now();
  };
  window.usableAt = waitForPaint(".canvas.measured .node.module");
}

/** Dispatches one wheel event per frame, reversing direction halfway. Returns the frame rate and the peak node count. */
function measureWheelFrameRate(
  page: Page,
  wheel: { deltaY: number; shiftKey: boolean },
): Promise<{ fps: number; maxMountedNodes: number }> {
  return page.getByRole("tree").evaluate(
    async (canvas, { deltaY, shiftKey, frames }) => {
      let maxMountedNodes = 0;
      const start = await new Promise(requestAnimationFrame);
      let end = start;
      for (let frame = 0; frame < frames; frame++) {
        const eventInit = { deltaY: frame < frames / 2 ? deltaY : -deltaY, shiftKey, clientX: 800, clientY: 400 };
        canvas.dispatchEvent(new WheelEvent("wheel", { ...eventInit, cancelable: true }));
        end = await new Promise(requestAnimationFrame);
        maxMountedNodes = Math.max(maxMountedNodes, canvas.getElementsByClassName("node").length);
      }
      return { fps: (frames * 1000) / (end - start), maxMountedNodes };
    },
    { ...wheel, frames: FRAME_COUNT },
  );
}

test("meets the performance targets on a plan of 5,000 tasks", async ({ server, openPage }) => {
  test.setTimeout(900_000);
  const owner = await server.createTeam();
  const agent = await owner.addPrincipal("robin", "agent", "agent");
  for (let module = 0; module < MODULE_COUNT; module++)
    await owner.post("/v1/plan/edit", { ops: buildModuleOps(module) });

  const loadTimeMs = await measureMedian(async () => {
    const context = (await openPage(owner, "/leases")).context();
    const page = await context.newPage();
    await (await context.newCDPSession(page)).send("Network.clearBrowserCache");
    await page.addInitScript(installPaintProbe);
    await page.goto(`${server.url}/plan`);
    return page.evaluate(() => usableAt).finally(() => context.close());
  });

  const page = await openPage(owner, "/leases");
  const wasmBytes = await page.evaluate(() => {
    const resources = performance.getEntriesByType("resource") as PerformanceResourceTiming[];
    return resources.find(({ name }) => name.endsWith(".wasm"))!.encodedBodySize;
  });
  await page.addInitScript(installPaintProbe);
  await visitPath(page, "/plan");
  const pan = await measureWheelFrameRate(page, { deltaY: 20, shiftKey: true });
  const zoom = await measureWheelFrameRate(page, { deltaY: 10, shiftKey: false });

  const fullPlanRequests = recordFullPlanRequests(page);
  // The measurement starts before the agent's request is sent, so it includes the server's commit.
  const eventLatencyMs = await measureMedian(async (run) => {
    const task = `t0-${run * 5}`;
    await page.waitForTimeout(200);
    const elapsedMs = await page.evaluate(
      async (claim) => {
        const start = performance.now();
        const headers = { authorization: `Bearer ${claim.token}` };
        void fetch("/v1/plan/next", { method: "POST", headers, body: JSON.stringify({ task: claim.task }) });
        return (await waitForPaint(`[data-node="${claim.task}"][data-status="doing"]`)) - start;
      },
      { task, token: agent.token },
    );
    await owner.post(`/v1/plan/tasks/${task}/release`);
    return elapsedMs;
  });

  await getPlanNode(page, "t0-1").click();
  const editLatencyMs = await measureMedian((run) =>
    page.getByLabel("Title").evaluate(async (field: HTMLInputElement, title) => {
      const start = performance.now();
      field.value = title;
      field.dispatchEvent(new Event("input", { bubbles: true }));
      return (await waitForPaint('[data-node="t0-1"]', title)) - start;
    }, `Edited ${run}`),
  );

  const rows: [string, number, "at most" | "at least", number][] = [
    ["usable from an empty cache, ms", loadTimeMs, "at most", 1000],
    ["nodes mounted", Math.max(pan.maxMountedNodes, zoom.maxMountedNodes), "at most", 500],
    ["pan, frames a second", pan.fps, "at least", 60],
    ["zoom, frames a second", zoom.fps, "at least", 60],
    ["edit shown, ms", editLatencyMs, "at most", 50],
    ["event shown, ms", eventLatencyMs, "at most", 100],
    ["whole plans fetched for events", fullPlanRequests.length, "at most", 0],
    ["wasm as sent, KB", wasmBytes / 1000, "at most", 700],
  ];
  console.table(
    rows.map(([measure, value, bound, target]) => ({
      measure,
      value: Math.round(value),
      target: `${bound} ${target}`,
    })),
  );
  for (const [measure, value, bound, target] of rows) {
    expect
      .soft(Math.round(value), measure)
      [bound === "at most" ? "toBeLessThanOrEqual" : "toBeGreaterThanOrEqual"](target);
  }
});
