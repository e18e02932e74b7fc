"""uvicorn writes a response's head and body apart, which wakes the client twice."""

import asyncio
from typing import Any


class JoinedWrites:
    """The transport of one response. Its first write waits for the next, or for the loop's turn."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._first = True
        self._held = b""

    def write(self, data: bytes) -> None:
        if self._first:
            self._first, self._held = False, data
            self._loop.call_soon(self._release)
        else:
            data, self._held = self._held + data, b""
            self._transport.write(data)

    def close(self) -> None:
        self._release()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _release(self) -> None:
        if self._held and not self._transport.is_closing():
            self.write(b"")
