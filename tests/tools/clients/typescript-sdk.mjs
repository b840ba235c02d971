// A whole conversation from the TypeScript ACP SDK. Its arguments are the agent's command. It prints what happened.

import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import { client, methods, ndJsonStream } from "@agentclientprotocol/sdk";

const child = spawn(process.argv[2], process.argv.slice(3), { stdio: ["pipe", "pipe", "inherit"] });
const seen = [];
let cancel = () => {};

await client({ name: "typescript-sdk" })
  .onRequest(methods.client.session.requestPermission, ({ params: { toolCall, options } }) => {
    seen.push(`permission ${toolCall.title}`);
    return { outcome: { outcome: "selected", optionId: options.find(({ kind }) => kind === "allow_once").optionId } };
  })
  .onNotification(methods.client.session.update, ({ params: { update } }) => {
    if (update.sessionUpdate === "user_message_chunk") seen.push(`replayed ${update.content.text}`);
    if (update.sessionUpdate === "tool_call_update") seen.push(`tool ${update.status}`);
    if (update.content?.text === "begun.") cancel();
  })
  .connectWith(ndJsonStream(Writable.toWeb(child.stdin), Readable.toWeb(child.stdout)), async (agent) => {
    const { session } = methods.agent;
    await agent.request(methods.agent.initialize, { protocolVersion: 1, clientCapabilities: {} });
    const place = { cwd: process.cwd(), mcpServers: [] };
    const { sessionId } = await agent.request(session.new, place);
    cancel = () => agent.notify(session.cancel, { sessionId });
    for (const text of ["write", "slow"]) {
      seen.push((await agent.request(session.prompt, { sessionId, prompt: [{ type: "text", text }] })).stopReason);
    }
    await agent.request(session.load, { sessionId, ...place });
  });
console.log(JSON.stringify(seen));
child.stdin.end();
