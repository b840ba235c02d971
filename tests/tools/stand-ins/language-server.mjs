#!/usr/bin/env node
// A project's own language server. It formats to upper case, and defines every symbol in the file that `target` names.

import { readFileSync, writeFileSync } from "node:fs";

const texts = new Map();
const start = { line: 0, character: 0 };
const whole = { start, end: { line: 1000, character: 0 } };

const answers = {
  initialize: () => ({
    capabilities: {
      textDocumentSync: 1,
      documentFormattingProvider: true,
      definitionProvider: true,
      renameProvider: true,
    },
  }),
  "textDocument/formatting": ({ textDocument }) => [
    { range: whole, newText: texts.get(textDocument.uri).toUpperCase() },
  ],
  "textDocument/definition": () => [{ uri: target(), range: { start, end: start } }],
  "textDocument/rename": ({ newName }) => ({
    changes: { [target()]: [{ range: { start, end: start }, newText: newName }] },
  }),
};

function target() {
  return `file://${readFileSync("target.txt", "utf8").trim()}`;
}

function send(message) {
  const json = JSON.stringify({ jsonrpc: "2.0", ...message });
  process.stdout.write(`Content-Length: ${Buffer.byteLength(json)}\r\n\r\n${json}`);
}

function receive({ id, method, params }) {
  const document = params?.textDocument;
  const text = document?.text ?? params?.contentChanges?.[0].text;
  if (text !== undefined) {
    texts.set(document.uri, text);
    send({ method: "textDocument/publishDiagnostics", params: { ...document, text: undefined, diagnostics: [] } });
  }
  if (id !== undefined && method) send({ id, result: answers[method]?.(params) ?? null });
}

writeFileSync("server-was-inside.txt", process.env.OMP_ACP_SANDBOX ?? "no");
let pending = Buffer.alloc(0);
for await (const bytes of process.stdin) {
  pending = Buffer.concat([pending, bytes]);
  for (;;) {
    const head = /^Content-Length: (\d+)\r\n\r\n/.exec(pending.toString("latin1"));
    const end = head && head[0].length + Number(head[1]);
    if (!head || pending.length < end) break;
    receive(JSON.parse(pending.subarray(head[0].length, end)));
    pending = pending.subarray(end);
  }
}
