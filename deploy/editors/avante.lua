require("avante").setup({
  provider = "omp",
  acp_providers = {
    -- avante passes on only PATH. The shim needs HOME, and the agent your keys.
    omp = { command = "omp-acp-shim", args = { "--port", "8282" }, env = vim.fn.environ() },
  },
  -- Otherwise avante says yes to every request, and `ask` becomes `auto`.
  behaviour = { auto_approve_tool_permissions = false },
})
