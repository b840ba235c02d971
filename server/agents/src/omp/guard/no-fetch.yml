# A settings overlay for the mode `read-only`, where nobody can allow a URL.
fetch: {enabled: false}
