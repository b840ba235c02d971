// A native ACP agent with faults that no real one can be made to show. Its argument is a method to answer with "x".
// A prompt is a JSON request that it sends to the editor, and it says what came back.

import { createInterface } from "node:readline";

const send = (message) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
const results = { initialize: { protocolVersion: 1 }, "session/new": { sessionId: "s" } };
let prompt;

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params, result, error } = JSON.parse(line);
  if (method === "session/prompt") {
    prompt = id;
    send({ id: "asked", ...JSON.parse(params.prompt[0].text) });
  } else if (method) {
    send({ id, result: method === process.argv[2] ? "x" : results[method] });
  } else {
    const content = { type: "text", text: JSON.stringify(error ?? result) };
    send({
      method: "session/update",
      params: { sessionId: "s", update: { sessionUpdate: "agent_message_chunk", content } },
    });
    send({ id: prompt, result: { stopReason: "end_turn" } });
  }
}
