# A settings overlay for a project that is not trusted, where a language server would run outside any sandbox.
lsp: {enabled: false}
