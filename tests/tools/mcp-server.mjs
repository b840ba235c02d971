// An MCP server with one tool, which says $WORD. It serves stdio, or HTTP when its argument is "http".

import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

async function serve(transport) {
  const server = new McpServer({ name: "word", version: "1" });
  server.registerTool("word", { description: "Says a word" }, () => ({
    content: [{ type: "text", text: process.env.WORD }],
  }));
  await server.connect(transport);
  return transport;
}

if (process.argv[2] === "http") {
  const http = createServer(async (request, response) => {
    const transport = await serve(new StreamableHTTPServerTransport({ sessionIdGenerator: undefined }));
    await transport.handleRequest(request, response);
  });
  http.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${http.address().port}/mcp`));
  process.stdin.on("end", () => process.exit()).resume();
} else {
  await serve(new StdioServerTransport());
}
