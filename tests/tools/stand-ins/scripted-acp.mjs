// A native agent whose prompt is its script: a call to ask about, and then what to ask of the editor while it runs.
import { createInterface } from "node:readline";

const sessionId = "only";
const waiting = new Map();
let lastId = 0;

function send(message) {
  console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
}

function request(method, params) {
  const id = ++lastId;
  send({ id, method, params: { sessionId, ...params } });
  return new Promise((resolve) => waiting.set(id, resolve));
}

async function play({ call, requests }) {
  const toolCallId = `call-${lastId}`;
  const options = ["allow_once", "reject_once"].map((kind) => ({ optionId: kind, name: kind, kind }));
  await request("session/request_permission", { toolCall: { toolCallId, ...call }, options });
  for (const [method, params] of requests) await request(method, params);
  const update = { sessionUpdate: "tool_call_update", toolCallId, status: "completed" };
  send({ method: "session/update", params: { sessionId, update } });
  return { stopReason: "end_turn" };
}

async function answer({ method, params }) {
  if (method === "initialize") return { protocolVersion: 1, agentCapabilities: {} };
  if (method === "session/prompt") return play(JSON.parse(params.prompt[0].text));
  return { sessionId };
}

createInterface({ input: process.stdin }).on("line", async (line) => {
  const message = JSON.parse(line);
  if (!message.method) waiting.get(message.id)?.();
  else if (message.id !== undefined) send({ id: message.id, result: await answer(message) });
});
