// What later releases of OMP do by their source and docs, patched into a copy of the newer release that we test.
//   imitate.mjs FOLDER [NAME...]   makes that OMP under the folder, unless it is there, and prints its executable
// With no name it has every imitation.

import { createHash } from "node:crypto";
import * as fs from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const SELF = fileURLToPath(import.meta.url);
const MODULES = fs.realpathSync(join(dirname(SELF), "omp-newer/node_modules"));
const PACKAGE = join(MODULES, "@oh-my-pi/pi-coding-agent");

/** OMP's program. Its functions and variables have short names, so each is found by what stands near it. */
class Bundle {
  text = fs.readFileSync(join(PACKAGE, "dist/cli.js"), "utf8");

  replace(pattern, replacement) {
    if (this.text.search(pattern) < 0) throw new Error(`an imitation no longer applies: ${pattern}`);
    this.text = this.text.replace(pattern, replacement);
  }

  /** The short name of an exported function. */
  nameOf(exported) {
    return new RegExp(`\\b${exported}:\\(\\)=>([\\w$]+)`).exec(this.text)[1];
  }

  /** Copies functions of this file into the program. They can use each other, and nothing else of this file. */
  include(...functions) {
    this.replace(/^\/\/ @bun$/m, (line) => [line, ...functions].join("\n"));
  }

  /** Gives OMP a setting. `globalThis.laterSettings[id].get(settings)` reads it. */
  addSetting(id, type, initial) {
    const definition = JSON.stringify({ id, type, default: initial });
    const add = `(globalThis.laterSettings??={})["${id}"]=$2(${definition})`;
    this.replace(/([\w$]+)=([\w$]+)\(\{id:"tools\.approvalMode"/, `${add},$&`);
  }

  /** Has `change(tool, session)` alter each new instance of a built-in tool. */
  changeTool(name, change) {
    this.include(change);
    const factory = new RegExp(`\\b${name}:\\((\\w)\\)=>([^:]+)(?=,(security_scan|edit):\\(\\w\\)=>)`);
    this.replace(factory, `${name}:($1)=>${change.name}($2,$1)`);
  }
}

const IMITATIONS = {
  // The method is gone. The field of `get_state` stays.
  "run-state"(bundle) {
    bundle.replace(/(?<=[.}])hasPendingAsyncWork(?=[?(])/g, "isRunStillActive");
  },

  lease(bundle) {
    bundle.include(claimLease, releaseLease, goOnInCopy);
    bundle.replace(/if\(this\.#[\w$]+\)\{[\w$]+\("Dropped session entry appended after/, "claimLease(this);$&");
    bundle.replace(/async setSessionFile\(\w\)\{await this\.#[\w$]+\(\w\)/, "$&;releaseLease(this)");
  },

  "worker-threads"(bundle) {
    bundle.addSetting("task.workerThreads", "number", 4);
    bundle.addSetting("mcp.shared", "boolean", true);
    bundle.addSetting("disassembler.backend", "string", "auto");
    bundle.include(callToolsOnWorker);
    bundle.changeTool("read", withReports);
  },

  "policy-key"(bundle) {
    bundle.replace(/\((\w),(\w),([^()]+)xdevApproved:!0/, "($1,$2,$3xdevPolicyKey:$2");
    bundle.replace(/\.xdevApproved===!0/, ".xdevPolicyKey===this.tool.name");
  },

  "restricted-folders"(bundle) {
    const resolve = bundle.nameOf("resolveApproval").replaceAll("$", "\\$");
    bundle.addSetting("tools.restrictedFolders", "array", []);
    bundle.include(restrict, restrictionsOf);
    bundle.replace(
      new RegExp(`function (${resolve})\\(`),
      "function $1(...call){return restrict(unrestricted(...call),call[1],call[5])}function unrestricted(",
    );
    const wrappersCall = new RegExp(`(=${resolve}\\(this\\.tool,\\w,\\w,\\w)(\\);if\\((\\w)\\?\\.xdevTierResolved)`);
    bundle.replace(wrappersCall, "$1,void 0,restrictionsOf($3)$2");
  },

  "move-reloads"(bundle) {
    const loaders = ["loadSessionExtensions", "discoverAndLoadCustomTools", "discoverAndLoadMCPTools"];
    const names = loaders.map((loader) => bundle.nameOf(loader));
    bundle.include(loadProject);
    bundle.replace(
      /"title system prompt"\);(\w)\.session\.setTitleSystemPrompt\(\w\),/,
      (before, runtime) => `${before}await loadProject(${runtime}.session,${names}),`,
    );
  },

  "tool-commands"(bundle) {
    bundle.changeTool("read", withPropose);
    bundle.changeTool("bash", withToolCommands);
  },

  "saved-model"(bundle) {
    bundle.include(switchWithModel);
    bundle.replace(/await (\w)\.switchSession\((\w)\.sessionPath\)/, "await switchWithModel($1,$2)");
  },
};

// The rest, up to `imitate`, runs inside OMP.

/** The lock lies beside the history, so that a runtime in the sandbox takes it too. */
function claimLease(history) {
  const { closeSync, constants, existsSync, openSync } = import.meta.require("node:fs");
  const file = history.getSessionFile();
  const id = history.getSessionId();
  if (history.lease?.id === id || !file || !existsSync(file)) return;
  releaseLease(history);

  const isMac = process.platform === "darwin";
  const symbols = { flock: { args: ["i32", "i32"], returns: "i32" } };
  const { flock } = import.meta.require("bun:ffi").dlopen(isMac ? "libSystem.B.dylib" : "libc.so.6", symbols).symbols;
  const closeOnExec = isMac ? 0x1000000 : 0x80000;
  const exclusiveWithoutWaiting = 6;
  const lock = openSync(file.replace(/[^/]+$/, `.${id}.lease`), constants.O_CREAT | constants.O_RDWR | closeOnExec);
  if (flock(lock, exclusiveWithoutWaiting) === 0) {
    history.lease = { id, lock };
    return;
  }
  closeSync(lock);
  goOnInCopy(history);
  claimLease(history);
}

/** Gives up the lease of a session that is no longer the open one. */
function releaseLease(history) {
  if (!history.lease || history.lease.id === history.getSessionId()) return;
  import.meta.require("node:fs").closeSync(history.lease.lock);
  history.lease = undefined;
}

function goOnInCopy(history) {
  const { readFileSync, writeFileSync } = import.meta.require("node:fs");
  const state = history.captureState();
  const id = Bun.randomUUIDv7();
  const copy = state.sessionFile.replace(state.sessionId, id);
  writeFileSync(copy, readFileSync(state.sessionFile, "utf8").replace(state.sessionId, id));
  history.restoreState({ ...state, sessionId: id, sessionFile: copy, header: { ...state.header, id } });
}

/** Reading one of two files tells what a test cannot see from outside. */
function withReports(read, session) {
  const execute = read.execute.bind(read);
  const answer = (text) => ({ content: [{ type: "text", text }], details: {} });
  read.execute = async (id, input, ...more) => {
    if (input.path === "report-worker") return answer(await callToolsOnWorker());
    if (input.path !== "report-settings") return execute(id, input, ...more);
    const settings = Object.entries(globalThis.laterSettings);
    return answer(settings.map(([name, setting]) => `${name}=${setting.get(session.settings)}`).join(" "));
  };
  return read;
}

/** Loads the extension of the command line again on a worker thread, and says what its hooks make of some calls. */
function callToolsOnWorker() {
  const extension = process.argv[process.argv.findIndex((word) => /^--(trusted-)?extension$/.test(word)) + 1];
  const program = `
    const hooks = [];
    const { default: load } = await import(${JSON.stringify(extension)});
    await load({ on: (event, hook) => event === "tool_call" && hooks.push(hook) });
    const verdicts = [];
    for (const toolName of ["read", "write", "bash", "unheard-of"]) {
      const results = await Promise.all(hooks.map((hook) => hook({ toolName, toolCallId: "1", input: {} }, {})));
      verdicts.push(results.some((result) => result?.block) ? "blocked" : "runs");
    }
    postMessage(verdicts.join(" "));`;
  const worker = new Worker(URL.createObjectURL(new Blob([program])));
  return new Promise((resolve) => {
    worker.onmessage = ({ data }) => resolve(data);
    worker.onerror = ({ message }) => resolve(message);
  });
}

function restrictionsOf(context) {
  if (!context?.settings) return undefined;
  const restrictedFolders = globalThis.laterSettings["tools.restrictedFolders"].get(context.settings);
  return { restrictedFolders, cwd: context.sessionManager?.getCwd() };
}

function restrict(ruling, input, restrictions) {
  if (!restrictions || ruling.policy === "deny" || typeof input?.path !== "string") return ruling;
  const path = import.meta.require("node:path").resolve(restrictions.cwd ?? ".", input.path);
  const folder = restrictions.restrictedFolders.find((folder) => path.startsWith(`${folder}/`));
  if (!folder) return ruling;
  const reason = `Restricted folder: ${folder}`;
  return { policy: "prompt", tier: ruling.tier, override: true, source: "restriction", reason };
}

/** It heeds no flag and no setting that would keep the project out. */
async function loadProject(session, loadExtensions, loadTools, loadServers) {
  const cwd = session.sessionManager.getCwd();
  await loadExtensions({}, cwd, session.settings);
  await loadTools([], cwd, []);
  const { manager } = await loadServers(cwd);
  await manager.disconnectAll();
}

/** `propose` is registered, and is offered only once somebody makes it active. */
function withPropose(read, session) {
  session.toolRegistry?.set("propose", {
    name: "propose",
    label: "Propose",
    description: "Hands in the plan",
    parameters: { type: "object", properties: { title: { type: "string" } }, required: ["title"] },
    approval: "read",
    loadMode: "essential",
    async execute(_, { title }) {
      const handler = session.peekPlanProposalHandler();
      if (!handler) throw new Error("No plan is awaiting approval");
      return handler(title.trim());
    },
  });
  return read;
}

/** A line that begins with an MCP tool's name runs that tool. With nothing after it, the line counts as a read. */
function withToolCommands(bash, session) {
  const parse = (input) => /^(mcp__\w+)(?: && (.+))?$/.exec(input?.command ?? "") ?? [];
  const { approval } = bash;
  const execute = bash.execute.bind(bash);
  bash.approval = (input) => {
    const [, tool, rest] = parse(input);
    return tool && !rest ? "read" : approval.call(bash, input);
  };
  bash.execute = async (id, input, signal, onUpdate, context) => {
    const [, tool, rest] = parse(input);
    if (!tool) return execute(id, input, signal, onUpdate, context);
    const { content } = await session.toolRegistry.get(tool).execute(`${id}:cmd:0`, {}, signal, undefined, context);
    if (rest) await execute(id, { ...input, command: rest }, signal, onUpdate, context);
    return { content, details: {} };
  };
  return bash;
}

async function switchWithModel(session, { sessionPath, provider, modelId }) {
  const { existsSync, readFileSync } = import.meta.require("node:fs");
  const lines = existsSync(sessionPath) ? readFileSync(sessionPath, "utf8").split("\n") : [];
  const change = lines.findLast((line) => line.includes('"type":"model_change"'));
  const wanted = provider && modelId ? `${provider}/${modelId}` : change && JSON.parse(change).model;
  const isThere = session.getAvailableModels().some((model) => `${model.provider}/${model.id}` === wanted);
  if (wanted && !isThere) throw new Error(`Could not restore model ${wanted}`);
  return session.switchSession(sessionPath);
}

/** The same imitations keep their path and their time, so that what was proved of them still holds. */
function imitate(folder, names) {
  const digest = createHash("sha256").update(`${fs.readFileSync(SELF)} ${names} ${MODULES}`);
  digest.update(fs.readFileSync(join(PACKAGE, "package.json")));
  const copy = join(folder, digest.digest("hex").slice(0, 16));
  if (!fs.existsSync(copy)) build(copy, names);
  return join(copy, "omp");
}

function build(copy, names) {
  const bundle = new Bundle();
  for (const name of names) {
    if (!Object.hasOwn(IMITATIONS, name)) throw new Error(`${name} is none of ${Object.keys(IMITATIONS)}`);
    IMITATIONS[name](bundle);
  }

  const draft = `${copy}.${process.pid}`;
  fs.mkdirSync(join(draft, "dist"), { recursive: true });
  const beside = fs.readdirSync(join(PACKAGE, "dist")).map((file) => join("dist", file));
  for (const path of ["package.json", "src", ...beside]) {
    if (path !== "dist/cli.js") fs.symlinkSync(join(PACKAGE, path), join(draft, path));
  }
  fs.symlinkSync(MODULES, join(draft, "node_modules"));
  fs.writeFileSync(join(draft, "dist/cli.js"), bundle.text, { mode: 0o755 });
  fs.symlinkSync("dist/cli.js", join(draft, "omp"));
  try {
    fs.renameSync(draft, copy);
  } catch (error) {
    // Another test may have made it meanwhile.
    fs.rmSync(draft, { recursive: true });
    if (!fs.existsSync(copy)) throw error;
  }
}

const [folder, ...names] = process.argv.slice(2);
console.log(imitate(folder, names.length > 0 ? names : Object.keys(IMITATIONS)));
