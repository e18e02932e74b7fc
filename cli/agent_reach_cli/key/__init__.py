"""`reach key`: the keys of an installation, which are Secrets in its namespace."""
