require("codecompanion").setup({
  adapters = {
    acp = {
      omp = function()
        return require("codecompanion.adapters").extend("opencode", {
          name = "omp",
          formatted_name = "OMP",
          commands = { default = { "omp-acp-shim", "--port", "8282" } },
        })
      end,
    },
  },
  interactions = { chat = { adapter = "omp" } },
})
