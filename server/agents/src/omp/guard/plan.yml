# A settings overlay for the mode `plan`.
plan: {enabled: true, autosave: false}
# The other readers of a web page are services, on hosts that the user was not asked about.
providers: {fetch: local, webKeyless: false}
