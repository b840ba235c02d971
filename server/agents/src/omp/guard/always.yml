# A settings overlay for every runtime.
task:
  # A subagent on a worker thread is out of the guard's reach.
  workerThreads: 0
  # It would start subagents before their call has been allowed.
  speculativeLaunch: false
  # Another OMP must not start a turn here.
  crossInstance: false
# A call waits in the guard's hook for as long as the user takes to answer.
extensionHandlers: {toolCallTimeoutMs: 2000000000}
# In OMP's own daemon these would only cost a process more, since each runtime has that daemon to itself.
mcp: {shared: false}
lsp: {shared: false}
# An idle runtime must not write to a history that may have gone on elsewhere.
providers: {cacheWarming: "off"}
# The thread's directory is the editor's choice, and its mode is ours.
worktree: {onStart: "off"}
plan: {defaultOnStartup: false}
# Without this, a goal would stop after its first round.
goal: {continuationModes: [rpc]}
