"""A Pydantic AI agent, served as an MCP tool, that knows nothing of us: PORT MCP_URL TOOL."""

import sys

from mcp.server.mcpserver import MCPServer
from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.test import TestModel

port, url, tool = sys.argv[1:]
agent = Agent(TestModel(call_tools=[tool]), toolsets=[MCPToolset(url, init_timeout=60)])
server = MCPServer("concierge", log_level="WARNING")


@server.tool(structured_output=False)
async def ask(question: str) -> str:
    """Answer a customer's question."""
    return (await agent.run(question)).output


server.run("streamable-http", host="127.0.0.1", port=int(port))
