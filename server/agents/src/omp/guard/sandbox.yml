# A settings overlay for a runtime in a sandbox. Its MCP servers run outside, and the gateway relays their messages.
mcp: {enableProjectConfig: false}
