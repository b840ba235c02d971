// Runs `true` through srt as a library, which is its quickest form. Prints what that adds each time, in milliseconds.

import { execSync } from "node:child_process";
import { SandboxManager } from "@anthropic-ai/sandbox-runtime";

await SandboxManager.initialize({
  network: { allowedDomains: [], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: ["."], denyWrite: [] },
});

async function timeOf(line) {
  const start = performance.now();
  execSync(await line());
  return performance.now() - start;
}

for (let round = 0; round < Number(process.argv[2]); round++) {
  const bare = await timeOf(() => "true");
  const wrapped = await timeOf(() => SandboxManager.wrapWithSandbox("true"));
  SandboxManager.cleanupAfterCommand();
  console.log(wrapped - bare);
}
await SandboxManager.reset();
