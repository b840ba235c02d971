// Runs before pi in a project that is not loaded. pi reads its project synchronously, so the daemon has decided beforehand.

const childProcess = require("node:child_process");
const fs = require("node:fs");
const path = require("node:path");

/** @type {{loads: string, gate: {hidden: string[], closed: string[], searchers: string[], credentials: Record<string, string>}}} */
const { gate, loads } = JSON.parse(process.env.OMP_ACP_GUARD || "{}");

/** @param {unknown} file */
function isHidden(file) {
  const absolute = path.resolve(String(file));
  const isIn = (/** @type {string} */ folder) => `${absolute}/`.startsWith(`${folder}/`);
  // By rule and not by list, since pi looks again for each thread.
  const isCode = (/** @type {string} */ folder) =>
    absolute !== folder && isIn(folder) && !isIn(`${folder}/skills`) && !isIn(`${folder}/prompts`);
  return gate.hidden.some(isIn) || gate.closed.some(isCode);
}

/** @param {string} code */
function fail(code) {
  throw Object.assign(new Error("not in a read-only thread"), { code });
}

/**
 * @param {object} module
 * @param {string} name
 * @param {(first: unknown) => boolean} isAllowed
 * @param {(first: unknown) => unknown} otherwise
 */
function guard(module, name, isAllowed, otherwise) {
  const original = Reflect.get(module, name);
  /** @param {unknown[]} given */
  const guarded = (...given) => (isAllowed(given[0]) ? original(...given) : otherwise(given[0]));
  Reflect.set(module, name, guarded);
}

const isVisible = (/** @type {unknown} */ file) => !isHidden(file);
const isSearcher = (/** @type {unknown} */ program) => gate.searchers.includes(String(program));
const never = () => false;
const absent = () => fail("ENOENT");
const refused = () => fail("EACCES");

guard(fs, "existsSync", isVisible, never);
for (const name of ["readFileSync", "readdirSync"]) guard(fs, name, isVisible, absent);
if (loads === "nothing") {
  for (const name of ["spawn", "spawnSync"]) guard(childProcess, name, isSearcher, refused);
  for (const name of ["exec", "execFile", "execFileSync", "fork"]) guard(childProcess, name, never, refused);
  guard(childProcess, "execSync", never, (command) => gate.credentials[String(command).trim()] ?? refused());
}
require("node:module").syncBuiltinESMExports();

Object.assign(globalThis, { ompAcpPreloaded: true });
