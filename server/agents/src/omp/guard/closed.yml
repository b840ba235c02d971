# A settings overlay for a project that is not trusted: what `--untrusted-project` leaves on, though it starts a
# program that obeys the project's files.
commit: {enabled: false}
debug: {enabled: false}
disassembler: {backend: none}
git: {enabled: false}
mcp: {enableProjectConfig: false}
task: {isolation: {enabled: false}}
