"""One TCP connection over a pod's port-forward WebSocket.

Each message starts with its channel: 0 for data, 1 for errors. A channel's first two bytes are the
port's number.
"""

import asyncio
from contextlib import suppress

import aiohttp

from agent_reach.kube.errors import Unavailable

PROTOCOL = "v4.channel.k8s.io"
_DATA = 0


async def relay(
    socket: aiohttp.ClientWebSocketResponse,
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
) -> None:
    """Until either end closes. Raises Unavailable if the node cannot reach the port."""
    directions = [
        asyncio.create_task(_to_pod(reader, socket)),
        asyncio.create_task(_from_pod(socket, writer)),
    ]
    try:
        with suppress(ConnectionError):
            await next(iter(asyncio.as_completed(directions)))
    finally:
        for direction in directions:
            direction.cancel()
        await asyncio.gather(*directions, return_exceptions=True)


async def _to_pod(reader: asyncio.StreamReader, socket: aiohttp.ClientWebSocketResponse) -> None:
    while data := await reader.read(2**15):
        await socket.send_bytes(bytes([_DATA]) + data)


async def _from_pod(socket: aiohttp.ClientWebSocketResponse, writer: asyncio.StreamWriter) -> None:
    opened: set[int] = set()
    async for message in socket:
        if message.type is not aiohttp.WSMsgType.BINARY or not message.data:
            continue
        channel = message.data[0]
        data = message.data[1 if channel in opened else 3 :]
        opened.add(channel)
        if channel == _DATA:
            writer.write(data)
            await writer.drain()
        elif data:
            raise Unavailable(data[:1000].decode(errors="replace"))
