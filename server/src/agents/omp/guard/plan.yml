# A settings overlay for the mode `plan`.
# A subagent ends within its call, so that none outlives the plan.
async: {enabled: false}
# The other readers of a web page are programs, or services on hosts that the user was not asked about.
providers: {fetch: native}
