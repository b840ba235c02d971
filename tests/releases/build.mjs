// Makes the OMP installs that the registry cannot give as they are. Runs on Bun.
//   build.mjs addon INSTALL       lets a newer OMP load on the native addon of an older one
//   build.mjs standalone INSTALL OUTPUT   compiles an npm install into one binary, as OMP's releases are

import { appendFileSync, readdirSync, readFileSync, statSync } from "node:fs";
import { join, resolve } from "node:path";

const [job, install, output] = process.argv.slice(2);
const packages = resolve(install, "node_modules/@oh-my-pi");
const program = join(packages, "pi-coding-agent/dist/cli.js");

/** Every name that the program imports from the addon and that the addon lacks becomes an empty export. */
function padAddon() {
  const index = join(packages, "pi-natives/native/index.js");
  const exported = new Set(new Bun.Transpiler().scan(readFileSync(index, "utf8")).exports);
  const lists = readFileSync(program, "utf8").matchAll(/import\s*\{([^}]*)\}\s*from\s*"@oh-my-pi\/pi-natives"/g);
  const imported = [...lists].flatMap(([, list]) => list.split(",").map((name) => name.trim().split(" ")[0]));
  for (const name of new Set(imported)) if (!exported.has(name)) appendFileSync(index, `export const ${name} = {};\n`);
}

async function compile() {
  const platformTag = `${process.platform}-${process.arch}`;
  const folder = join(packages, `pi-natives-${platformTag}`);
  const [filename] = readdirSync(folder)
    .filter((name) => name.endsWith(".node"))
    .sort();
  const { version } = JSON.parse(readFileSync(join(packages, "pi-natives/package.json"), "utf8"));
  const addon = join(folder, filename);
  const file = { variant: process.arch === "x64" ? "baseline" : "default", filename, size: statSync(addon).size };
  const contents = `import filePath from ${JSON.stringify(addon)} with { type: "file" };
    export const embeddedAddon = { ...${JSON.stringify({ platformTag, version })}, files: [{ ...${JSON.stringify(file)}, filePath }] };`;
  await Bun.build({
    entrypoints: [program],
    compile: { outfile: resolve(output), autoloadBunfig: false, autoloadDotenv: false },
    bytecode: true,
    format: "esm",
    define: { "process.env.PI_COMPILED": '"true"' },
    external: ["fastembed", "onnxruntime-node", "@huggingface/transformers", "sherpa-onnx-node"],
    plugins: [
      { name: "addon", setup: (build) => build.onLoad({ filter: /embedded-addon\.js$/ }, () => ({ contents })) },
    ],
  });
}

await { addon: padAddon, standalone: compile }[job]();
