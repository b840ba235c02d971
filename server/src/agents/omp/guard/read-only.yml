# A settings overlay for read-only runtimes: features that write, run or fetch with no tool call.
advisor: {enabled: false}
autolearn: {enabled: false}
fetch: {enabled: false}
marketplace: {autoUpdate: "off"}
memories: {enabled: false}
memory: {backend: "off"}
tools: {speculativeExecution: {enabled: false}}
