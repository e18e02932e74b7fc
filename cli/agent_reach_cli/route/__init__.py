"""`reach route`: where a request would go, and how well a set of requests is routed."""
