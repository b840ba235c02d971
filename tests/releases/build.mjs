// Compiles the source in an npm install of OMP into one binary, as its releases are built. Runs on Bun.
//   build.mjs INSTALL OUTPUT
// OMP's own `scripts/compile-binary.ts` needs files that only its repository has, so its options are stated here.

import { readFileSync, realpathSync } from "node:fs";
import { join, resolve } from "node:path";

const [install, output] = process.argv.slice(2);
const root = realpathSync(install);
const packages = join(root, "node_modules/@oh-my-pi");
const agent = join(packages, "pi-coding-agent");

const { createJsonParsePlugin } = await import(join(agent, "scripts/json-parse-plugin.ts"));
const { createLegacyPiVirtualModulePlugin } = await import(join(agent, "scripts/legacy-pi-virtual-module.ts"));
const { USER_AGENT } = await import(Bun.resolveSync("@oh-my-pi/pi-utils/dirs", agent));

/** The files, in memory only, from which the binary unpacks its native addon when it first needs it. */
function embeddedAddon() {
  const platformTag = `${process.platform}-${process.arch}`;
  const filename = `pi_natives.${platformTag}.node`;
  const addon = readFileSync(join(packages, `pi-natives-${platformTag}`, filename));
  const { version } = JSON.parse(readFileSync(join(packages, "pi-natives/package.json"), "utf8"));
  const file = { filename, size: addon.length, hash: Bun.hash.xxHash64(addon).toString(16) };
  const folder = join(packages, "pi-natives/native");
  return {
    [join(folder, `${filename}.zst`)]: Bun.zstdCompressSync(addon),
    [join(folder, "embedded-addon.js")]: `import zstdPath from "./${filename}.zst" with { type: "file" };
      export const embeddedAddon = { ...${JSON.stringify({ platformTag, version })}, file: { ...${JSON.stringify(file)}, zstdPath } };`,
  };
}

await Bun.build({
  entrypoints: [join(agent, "src/cli.ts")],
  root,
  external: ["@huggingface/transformers", "fastembed", "onnxruntime-node", "@emnapi/*"],
  files: embeddedAddon(),
  define: {
    "process.env.PI_COMPILED": JSON.stringify("true"),
    "process.env.PI_DOCS_EMBED": JSON.stringify(readFileSync(join(agent, "dist/docs-index.generated.txt"), "utf8")),
  },
  format: "esm",
  bytecode: true,
  splitting: true,
  naming: { chunk: "chunks/[dir]/[name]-[hash].[ext]" },
  minify: { identifiers: false, keepNames: true },
  plugins: [createJsonParsePlugin(), await createLegacyPiVirtualModulePlugin()],
  compile: {
    execArgv: [`--user-agent=${USER_AGENT}`],
    outfile: resolve(output),
    autoloadBunfig: false,
    autoloadDotenv: false,
    autoloadTsconfig: false,
    autoloadPackageJson: false,
  },
});
