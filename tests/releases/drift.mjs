// Harmless refactorings of OMP, one of them against each entry in the guard's internals.ts.
//   drift.mjs NAME FOLDER   makes that OMP in the folder, and prints its executable

import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const rename = (name) => [[new RegExp(`\\b${name}\\b`, "g"), `${name}Moved`]];

const PINNED = "../../deploy/omp/node_modules";
const NEWER = "omp-newer/node_modules";

/** Changes that no entry of `INTERNALS` names. */
const REFACTORINGS = {
  "promised-stat": [[/Bun\.file\((\w+)\)\.stat\(\)/g, 'import.meta.require("fs").promises.stat($1)']],
  "execute-field": [
    [
      /async execute(\([\w,]+\)\{let \w=this\.runner\.consumeToolCallEmitted)/,
      "execute=(...call)=>this.#drifted(...call);async #drifted$1",
    ],
  ],
  "renamed-keys": [[/\b(get|peek|resolve)ApiKey/g, "$1Credential_"]],
  "no-write-hooks": [[/\bregisterFile(Write|Delete)Fallback\b/g, "registerFile$1Moved"]],
  "kept-stringify": [
    [/^\/\/ @bun$/m, "$&\nconst JSON={parse:globalThis.JSON.parse,stringify:globalThis.JSON.stringify};"],
  ],
};

/** What takes each entry of `INTERNALS` away from the guard, and leaves OMP itself working. */
const REMOVALS = {
  "ExtensionToolWrapper.execute": rename("ExtensionToolWrapper"),
  "Settings.reloadFromDisk": rename("reloadFromDisk"),
  "Settings.startWatching": rename("startWatching"),
  "Settings.reloadForCwd": rename("reloadForCwd"),
  // The name is also a key of the user's files, so the list is only added once the guard has looked.
  "Capability.providers": [
    [
      /let (\w)=\{\.\.\.(\w),providers:\[\]\};return ([\w$]+\.set\(\2\.id,\1\))/,
      "let $1={...$2};return $3,$1.providers=[]",
    ],
  ],
  "SessionManager.appendCustomEntry": rename("appendCustomEntry"),
  "AgentRegistry.global": [[/(static |\.)global\(\)/g, "$1globalMoved()"]],
  "AgentSession.getToolByName": rename("getToolByName"),
  "AgentSession.setClientBridge": rename("setClientBridge"),
  "ExtensionToolWrapper.tool": [
    [/\{tool;runner;constructor\(/, "{toolMoved;runner;constructor("],
    [/\bthis\.tool\b/g, "this.toolMoved"],
  ],
  "AgentSession.setPlanModeState": rename("setPlanModeState"),
  "AgentSession.setPlanProposalHandler": rename("setPlanProposalHandler"),
  "AgentSession.asyncJobManager.cancel": rename("asyncJobManager"),
  "AgentSession.extensionRunner.emit": rename("extensionRunner"),
  "AgentSession.yieldQueue.enqueueWithReceipt": rename("enqueueWithReceipt"),
  "approval.resolveApproval": rename("resolveApproval"),
  "approval.resolveApprovalFromContext": rename("resolveApprovalFromContext"),
  "AgentToolContext.acpApprovedArgs": rename("acpApprovedArgs"),
  "EditTool.openArgStream": rename("openArgStream"),
  "MCPManager.discoverAndConnect": rename("discoverAndConnect"),
  "MCPManager.connectServers": rename("connectServers"),
  // The name is everywhere, so the field only becomes one that cannot be set.
  "MCPManager.cwd": [
    [/this\.cwd=(\w);this\.toolCache=/, "Object.defineProperty(this,'cwd',{get:()=>$1});this.toolCache="],
  ],
  discoverStartupLspServers: rename("discoverStartupLspServers"),
  "ModelRegistry.refreshInBackground": rename("refreshInBackground"),
  "YieldGate.yieldIfDue": rename("yieldIfDue"),
};

/** The pinned release does not have these, or the guard has another way there. */
const ONLY_IN_NEWER = ["Settings.startWatching", "approval.resolveApprovalFromContext"];

function editsOf(name) {
  const edits = REFACTORINGS[name] ?? REMOVALS[name];
  if (!edits) throw new Error(`tests/releases/drift.mjs has no way to take ${name} away`);
  return edits;
}

/** `names` are joined by `+`. */
export function drift(names, folder) {
  const changes = names.split("+");
  const release = changes.some((name) => ONLY_IN_NEWER.includes(name)) ? NEWER : PINNED;
  const modules = join(dirname(fileURLToPath(import.meta.url)), release);
  const original = join(modules, "@oh-my-pi/pi-coding-agent");
  const copy = join(folder, names);
  mkdirSync(join(copy, "dist"), { recursive: true });
  const beside = readdirSync(join(original, "dist")).map((file) => join("dist", file));
  for (const path of ["package.json", "src", ...beside]) {
    if (path !== "dist/cli.js") symlinkSync(join(original, path), join(copy, path));
  }
  symlinkSync(modules, join(copy, "node_modules"));
  let program = readFileSync(join(original, "dist/cli.js"), "utf8");
  for (const [pattern, replacement] of changes.flatMap(editsOf)) {
    if (program.search(pattern) < 0) throw new Error(`${names} no longer applies: ${pattern}`);
    program = program.replace(pattern, replacement);
  }
  writeFileSync(join(copy, "dist/cli.js"), program, { mode: 0o755 });
  symlinkSync("dist/cli.js", join(copy, "omp"));
  return join(copy, "omp");
}

if (process.argv[1] === fileURLToPath(import.meta.url)) console.log(drift(process.argv[2], process.argv[3]));
