# A settings overlay for the mode `sandbox`: what would work outside the thread's sandbox, or cannot work at all.
advisor: {enabled: false}
astEdit: {enabled: false}
autolearn: {enabled: false}
bash: {direnv: "off"}
browser: {enabled: false}
computer: {enabled: false}
find: {enabled: "off"}
generate_image: {enabled: false}
github: {enabled: false}
lsp: {shared: false}
marketplace: {autoUpdate: "off"}
memories: {enabled: false}
memory: {backend: "off"}
# The other readers of a web page are services, each on a host of its own.
providers: {fetch: native}
security: {enabled: false}
shellMinimizer: {enabled: false}
speechgen: {enabled: false}
tools: {speculativeExecution: {enabled: false}}
vault: {enabled: false}
