# A settings overlay for every runtime. A release passes over the keys that it does not know.
task:
  # A subagent on a worker thread is out of the guard's reach.
  workerThreads: 0
  # It would start subagents before their call has been allowed.
  speculativeLaunch: false
# Servers in OMP's own daemon would not have this editor's environment, nor end with the runtime.
mcp: {shared: false}
# An idle runtime must not write to a history that may have gone on elsewhere.
providers: {cacheWarming: "off"}
session: {storage: file}
# The thread's directory is the editor's choice.
worktree: {onStart: false}
