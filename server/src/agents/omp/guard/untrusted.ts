// What closes an untrusted project where there is no sandbox. OMP starts in an empty directory, and then moves in.

// Not imported: an import fixes a module's functions before they can be replaced.
const fs: typeof import("node:fs") = require("node:fs");
const { dirname, resolve }: typeof import("node:path") = require("node:path");

export const launchDirectory = process.cwd();
const home = fs.realpathSync(process.env.HOME ?? "/");
const program = process.argv[1] ?? "";
const packages = /^.*?\/node_modules(?=\/)/.exec(program)?.[0] ?? dirname(program);
/** OMP's own packages, and the guard, which may lie inside a project. */
const installs = [packages, resolve(import.meta.dir, "../..")];

function isInside(path: string, folder: string): boolean {
  const prefix = folder.endsWith("/") ? folder : `${folder}/`;
  return `${path}/`.startsWith(prefix);
}

/** Whether a file is in the project, or in an agent's folder above it. Those in the home directory are the user's own. */
export function isProjects(path: string): boolean {
  const cwd = process.cwd();
  if (cwd === launchDirectory) return false;
  const isUsersOwn = path.startsWith(`${home}/.`) && isInside(home, cwd);
  if (isUsersOwn) return false;
  if (installs.some((install) => isInside(path, install))) return false;
  if (isInside(path, cwd)) return true;
  // An agent's folder is a hidden one, such as `.omp`.
  const parentsOfHidden = [...path.matchAll(/\/\./g)].map(({ index }) => path.slice(0, index));
  return parentsOfHidden.some((folder) => folder !== home && isInside(cwd, folder) && !isInside(home, folder));
}

export function keepProjectOut(): void {
  hideProjectsAgentFolders();
  refuseProjectsModules();
  adjustSpawns();
}

/** Each subagent lists these folders by itself, without OMP's discovery. */
export function hideProjectsAgentFolders(): void {
  const { readdir } = fs.promises;
  const isClosed = (path: string) => /\/\.[^/]+\/(agents|commands|prompts)$/.test(path) && isProjects(path);
  Reflect.set(fs.promises, "readdir", async (path: string, options: never) =>
    isClosed(resolve(String(path))) ? [] : readdir(path, options),
  );
}

/** The second layer: however it was found, no module of the project is loaded. */
function refuseProjectsModules(): void {
  Bun.plugin({
    name: "omp-acp",
    setup(build) {
      build.onResolve({ filter: /^(\/|file:)/ }, ({ path }) => {
        if (isProjects(path.replace(/^file:\/\//, ""))) {
          throw new Error(`${path} is not loaded, because the project is not trusted`);
        }
        return undefined;
      });
    },
  });
}

function adjustSpawns(): void {
  const { spawn } = Bun;
  type Options = { cmd?: string[]; cwd?: string };
  Reflect.set(Bun, "spawn", (first: string[] | Options, second?: Options) => {
    const { cmd = [], ...options } = Array.isArray(first) ? { ...second, cmd: first } : first;
    // What was set up before the move, such as an extension's `exec`, works in the project too.
    if (options.cwd === launchDirectory) options.cwd = process.cwd();
    // OMP's workers are Bun, which would read the project's `bunfig.toml` and `.env`.
    const isWorker = cmd[0] === process.execPath && !program.includes("$bunfs");
    if (!isWorker) return spawn(cmd, options);
    return spawn([process.execPath, "--config=/dev/null", "--no-env-file", ...cmd.slice(1)], options);
  });
}
