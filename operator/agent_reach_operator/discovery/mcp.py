"""The tools of an MCP server."""

from collections.abc import Sequence

import aiohttp
from mcp import MCPError

from agent_reach import mcp_client
from agent_reach_operator.discovery.source import MAX_LIST_BYTES, Skill, Source, Unreadable

_MAX_PAGES = 100


async def read(source: Source) -> Sequence[Skill]:
    async def send(request: mcp_client.Request) -> aiohttp.ClientResponse:
        return await source.session.request(
            request.method,
            source.url,
            data=request.body,
            headers={**request.headers, **source.credential},
            allow_redirects=False,
            ssl=source.tls,
            server_hostname=source.server_name,
        )

    line = mcp_client.Line(send, max_bytes=MAX_LIST_BYTES, in_all=True)
    try:
        return await _tools(line)
    except Exception as error:
        match line.fault or mcp_client.innermost(error):
            case mcp_client.Refused(status=status):
                advice = ", and redirects are not followed" if status < 400 else ""
                raise Unreadable(f"it answered {status}{advice}") from None
            case mcp_client.TooLarge():
                raise Unreadable(f"it is over {MAX_LIST_BYTES // 2**20} MiB") from None
            case MCPError(code=code):
                raise Unreadable(
                    f"it gave no list by MCP's Streamable HTTP (error {code})"
                ) from None
            case other:
                raise other from None


async def _tools(line: mcp_client.Line) -> Sequence[Skill]:
    skills: list[Skill] = []
    cursor = None
    async with mcp_client.connect(line) as client:
        for _ in range(_MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            skills += [
                Skill(
                    name=tool.name,
                    description=tool.description or tool.title,
                    input_schema=tool.input_schema,
                    output_schema=tool.output_schema,
                )
                for tool in page.tools
            ]
            if not (cursor := page.next_cursor):
                return skills
    raise Unreadable(f"it has over {_MAX_PAGES} pages")
