"""The gateway as an MCP server. `route` loads the modules that need the SDK on first use."""
