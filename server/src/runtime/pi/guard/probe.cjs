// Says what a launcher really starts, so that the sandbox need allow only that one executable.

const report = { executable: process.execPath, arguments: process.argv.slice(1), variables: { ...process.env } };
const line = Buffer.from(`\nomp-acp-probe ${JSON.stringify(report)}\n`);
for (let written = 0; written < line.length; ) written += require("node:fs").writeSync(1, line, written);
process.exit(0);
