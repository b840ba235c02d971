# A settings overlay for a project that is not trusted: what would start a program that obeys the project's files.
debug: {enabled: false}
git: {enabled: false}
ida: {enabled: false}
lsp: {enabled: false}
mcp: {enableProjectConfig: false}
task: {isolation: {enabled: false}}
