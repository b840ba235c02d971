#!/usr/bin/env node
// zot cannot be built everywhere that the tests run. This speaks the frames of its docs/rpc.md to the scripted model.
// With OMP_ACP_TEST_ZOT naming a real zot, the same tests run on that.

import { execSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";

const flag = (name) => (process.argv.includes(name) ? process.argv[process.argv.indexOf(name) + 1] : undefined);
const stored = (name) => JSON.parse(readFileSync(`${process.env.ZOT_HOME}/${name}.json`, "utf8"));
const send = (frame) => console.log(JSON.stringify(frame));

const { models } = stored("models").providers.openai;
const identity = { provider: "openai", model: flag("--model") ?? stored("config").model };
const messages = [];
let running = null;

const tools = {
  read: ({ path }) => readFileSync(path, "utf8"),
  write: ({ path, content }) => writeFileSync(path, content) ?? "written",
  edit: ({ path, edits: [{ oldText, newText }] }) =>
    tools.write({ path, content: tools.read({ path }).replace(oldText, newText) }),
  bash: ({ command }) => String(execSync(command)),
};

function runTool(name, args) {
  try {
    if (flag("--tools")?.split(",").includes(name) === false) throw new Error(`unknown tool "${name}"`);
    return { text: tools[name](args), is_error: false };
  } catch (error) {
    return { text: error.message, is_error: true };
  }
}

/** One call of the model. Returns whether another must follow. */
async function step(signal) {
  send({ type: "turn_start" });
  const body = JSON.stringify({ model: identity.model, messages, tools: Object.keys(tools) });
  const response = await fetch(`${models[0].baseUrl}/chat/completions`, { method: "POST", body, signal });
  if (!response.ok) throw new Error(`openai: http ${response.status}: ${await response.text()}`);
  let content = "";
  const calls = [];
  for await (const chunk of response.body.pipeThrough(new TextDecoderStream())) {
    for (const [, data] of chunk.matchAll(/^data: (\{.*)$/gm)) {
      const { delta } = JSON.parse(data).choices[0];
      if (delta.content) send({ type: "text_delta", delta: delta.content });
      content += delta.content ?? "";
      calls.push(...(delta.tool_calls ?? []));
    }
  }
  messages.push({ role: "assistant", content });
  send({ type: "assistant_message" });
  send({ type: "turn_end", stop: calls.length ? "tool_use" : "end_turn" });
  for (const { id, function: call } of calls) {
    const args = JSON.parse(call.arguments);
    send({ type: "tool_call", id, name: call.name, args });
    const { text, is_error } = runTool(call.name, args);
    send({ type: "tool_result", id, is_error, content: [{ type: "text", text }] });
    messages.push({ role: "tool", content: text });
  }
  return calls.length > 0;
}

async function turn(content) {
  running = new AbortController();
  messages.push({ role: "user", content });
  try {
    while (await step(running.signal));
  } catch (error) {
    send(running.signal.aborted ? { type: "turn_end", stop: "aborted" } : { type: "error", message: error.message });
  }
  running = null;
  send({ type: "done" });
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, type, message } = JSON.parse(line);
  const data = {
    hello: { version: "0.0.0", ...identity },
    get_models: { models: models.map((model) => ({ id: model.id, provider: "openai" })) },
    get_state: { ...identity, busy: running !== null, message_count: messages.length, usage: { cost_usd: 0 } },
  };
  send({ type: "response", id, command: type, success: true, data: data[type] });
  if (type === "prompt") void turn(message);
  if (type === "abort") running?.abort();
  if (type === "compact") send({ type: "compact_done", summary: "ok" });
}
