"""`reach sidecar`: a pull worker whose handler is a plain HTTP service."""
