# A settings overlay for read-only runtimes: features that write or run with no tool call.
advisor: {enabled: false}
autolearn: {enabled: false}
marketplace: {autoUpdate: "off"}
memories: {enabled: false}
memory: {backend: "off"}
# The gate decides here, so OMP need not ask.
tools: {approvalMode: yolo, speculativeExecution: {enabled: false}}
