#!/usr/bin/env node
// gsd cannot be installed everywhere that the tests run. This is real pi behind gsd's flags and folders, as its source has them.

import { homedir } from "node:os";
import { join } from "node:path";

const FLAGS = ["--mode", "--model", "--extension", "--append-system-prompt", "--tools"];
const unknown = process.argv.slice(2).find((word) => word.startsWith("--") && !FLAGS.includes(word));
if (unknown) throw new Error(`gsd has no ${unknown}`);

process.env.PI_CODING_AGENT_DIR = join(process.env.GSD_HOME ?? join(homedir(), ".gsd"), "agent");
process.env.PI_OFFLINE = "1";
await import("../node_modules/@mariozechner/pi-coding-agent/dist/cli.js");
