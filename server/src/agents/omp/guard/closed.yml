# A settings overlay for a project that is not trusted: what would start a program that obeys the project's files.
commit: {enabled: false}
debug: {enabled: false}
disassembler: {backend: none}
git: {enabled: false}
ida: {enabled: false}
mcp: {enableProjectConfig: false}
task: {isolation: {enabled: false}}
