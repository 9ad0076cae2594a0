import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { defineConfig } from "@playwright/test";

const searchDirectories = (process.env.PATH ?? "").split(delimiter);
const chromiumPath = ["chromium", "chromium-browser", "google-chrome"]
  .flatMap((name) => searchDirectories.map((directory) => join(directory, name)))
  .find((path) => existsSync(path));

export default defineConfig({
  forbidOnly: true,
  fullyParallel: true,
  workers: 2,
  reporter: "list",
  // The timeouts are long so that tests pass under load. A passing test does not wait for them to expire.
  timeout: 180_000,
  expect: { timeout: 20_000 },
  use: {
    viewport: { width: 1440, height: 900 },
    actionTimeout: 20_000,
    contextOptions: { reducedMotion: "reduce" },
    launchOptions: { executablePath: chromiumPath },
  },
  projects: [
    { name: "console", testDir: "tests" },
    { name: "bench", testDir: "tools", testMatch: "bench.ts" },
    { name: "screenshots", testDir: "tools", testMatch: "screenshots.ts" },
  ],
});
