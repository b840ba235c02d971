// Says what a launcher really starts, so that the jail need allow only that one executable.

const [, first, ...rest] = process.argv;
// A standalone binary has its script inside it.
const script = first?.includes("$bunfs") ? null : first;
const report = { executable: process.execPath, script, arguments: rest, variables: { ...process.env } };
const line = Buffer.from(`\nomp-acp-probe ${JSON.stringify(report)}\n`);
for (let written = 0; written < line.length; ) written += require("node:fs").writeSync(1, line, written);
process.exit(0);
