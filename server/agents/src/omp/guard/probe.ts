// Says what a launcher really starts, so that the jail need allow only that one executable.

import { writeSync } from "node:fs";

const report = {
  executable: process.execPath,
  // A standalone binary has its script inside it.
  script: process.argv[1]?.includes("$bunfs") ? null : process.argv[1],
  arguments: process.argv.slice(2),
  variables: { ...process.env },
};
const line = Buffer.from(`\nomp-acp-probe ${JSON.stringify(report)}\n`);
let written = 0;
while (written < line.length) {
  written += writeSync(1, line, written);
}
process.exit(0);
