// Harmless refactorings of the pinned OMP, at least one against each patch in the guard's internals.ts.
//   drift.mjs NAME FOLDER   makes that OMP in the folder, and prints its executable

import { mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const rename = (from, to) => [[new RegExp(`\\b${from}\\b`, "g"), to]];

export const DRIFTS = {
  "promised-stat": [[/Bun\.file\((\w+)\)\.stat\(\)/g, 'import.meta.require("fs").promises.stat($1)']],
  "execute-field": [
    [
      /async execute(\([\w,]+\)\{let \w=this\.runner\.consumeToolCallEmitted)/,
      "execute=(...call)=>this.#drifted(...call);async #drifted$1",
    ],
  ],
  "renamed-rescope": rename("reloadForCwd", "rescope"),
  "renamed-reload": rename("reloadFromDisk", "reread"),
  "kept-loaders": [
    [/\w+\.findIndex\(\((\w+)\)=>\1\.priority<(\w+)\.priority\)/, "($2.loader=$2.load,$&)"],
    [/\b(\w)\.load\.bind\(\1\)/g, "($1.loader??$1.load).bind($1)"],
  ],
  "renamed-exit-note": [[/="session_exit",/, '="exit_note",']],
  "renamed-receipt": rename("enqueueWithReceipt", "enqueueAndConfirm"),
  "kept-folder": [
    [/this\.cwd=(\w);this\.toolCache=/, "Object.defineProperty(this,'cwd',{get:()=>$1});this.toolCache="],
  ],
  "renamed-keys": [[/\b(get|peek|resolve)ApiKey/g, "$1Credential_"]],
  "renamed-pauses": [...rename("YieldGate", "PauseGate"), ...rename("refreshInBackground", "refreshLater")],
  "kept-stringify": [
    [/^\/\/ @bun$/m, "$&\nconst JSON={parse:globalThis.JSON.parse,stringify:globalThis.JSON.stringify};"],
  ],
};

export function drift(name, folder) {
  const modules = join(dirname(fileURLToPath(import.meta.url)), "../../deploy/omp/node_modules");
  const [pinned, copy] = [join(modules, "@oh-my-pi/pi-coding-agent"), join(folder, name)];
  mkdirSync(join(copy, "dist"), { recursive: true });
  const beside = readdirSync(join(pinned, "dist")).map((file) => join("dist", file));
  for (const path of ["package.json", "src", ...beside]) {
    if (path !== "dist/cli.js") symlinkSync(join(pinned, path), join(copy, path));
  }
  symlinkSync(modules, join(copy, "node_modules"));
  let program = readFileSync(join(pinned, "dist/cli.js"), "utf8");
  for (const [pattern, replacement] of DRIFTS[name]) {
    if (program.search(pattern) < 0) throw new Error(`${name} no longer applies: ${pattern}`);
    program = program.replace(pattern, replacement);
  }
  writeFileSync(join(copy, "dist/cli.js"), program, { mode: 0o755 });
  symlinkSync("dist/cli.js", join(copy, "omp"));
  return join(copy, "omp");
}

if (process.argv[1] === fileURLToPath(import.meta.url)) console.log(drift(process.argv[2], process.argv[3]));
