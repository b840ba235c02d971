# A settings overlay for read-only runtimes: features that write or run with no tool call.
advisor: {enabled: false}
autolearn: {enabled: false}
dev: {autoqa: false}
marketplace: {autoUpdate: "off"}
memory: {backend: "off"}
# The gate decides here, so OMP need not ask.
tools: {approvalMode: yolo}
# Looking for services would start OMP's daemon.
launch: {enabled: false}
