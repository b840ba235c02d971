// Writes what points at a release's archives: their checksums, the install script, the formula and the registry's entry.
//   describe.mjs DIST BASE VERSION PLATFORM...

import { createHash } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";

const [dist, place, version, ...platforms] = process.argv.slice(2);
const template = (path) => readFileSync(new URL(path, import.meta.url), "utf8");

function write(path, text, mode) {
  mkdirSync(dirname(join(dist, path)), { recursive: true });
  writeFileSync(join(dist, path), text, { mode });
}

function fill(path, values) {
  return template(path).replace(/@([A-Z]+)@/g, (_, name) => values[name]);
}

// It goes between quotes in a shell script and in Ruby.
const base = (place.includes("://") ? new URL(place) : pathToFileURL(place)).href
  .replace(/\/$/, "")
  .replace(/['"#\\]/g, (sign) => `%${sign.charCodeAt(0).toString(16)}`);

const archives = platforms.map((platform) => {
  const name = `omp-acp-${version}-${platform}`;
  const sha256 = createHash("sha256")
    .update(readFileSync(join(dist, `${name}.tar.gz`)))
    .digest("hex");
  write(`${name}.tar.gz.sha256`, `${sha256}  ${name}.tar.gz\n`);
  return { platform, archive: `${base}/${name}.tar.gz`, sha256, cmd: `./${name}/bin/omp-acp` };
});

const sums = archives.map(({ platform, sha256 }) => `${platform}=${sha256}`).join(" ");
write("install.sh", fill("install.sh", { BASE: base, VERSION: version, SUMS: sums }), 0o755);

const systems = Object.entries({ darwin: "macos", linux: "linux" }).flatMap(([system, name]) => {
  const own = archives.filter(({ platform }) => platform.startsWith(system));
  const blocks = own.map(({ platform, archive, sha256 }) => {
    const processor = platform.endsWith("aarch64") ? "arm" : "intel";
    return `    on_${processor} do\n      url "${archive}"\n      sha256 "${sha256}"\n    end\n`;
  });
  return own.length ? [`  on_${name} do\n${blocks.join("")}  end`] : [];
});
write("omp-acp.rb", fill("omp-acp.rb", { BASE: base, VERSION: version, ARCHIVES: systems.join("\n\n") }));

const entry = JSON.parse(template("../registry/agent.json"));
const binary = Object.fromEntries(archives.map(({ platform, ...target }) => [platform, target]));
write("LICENSE", template("../../LICENSE"));
const described = { ...entry, license_url: `${base}/LICENSE`, version, distribution: { binary } };
write(`registry/${entry.id}/agent.json`, `${JSON.stringify(described, null, 2)}\n`);
write(`registry/${entry.id}/icon.svg`, template("../registry/icon.svg"));
