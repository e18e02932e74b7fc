"""The HTTP server around a sample agent: JSON in, JSON out."""

import os
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web


def serve(handle: Callable[[Any], Awaitable[Any]]) -> None:
    async def deliver(request: web.Request) -> web.Response:
        return web.json_response(await handle(await request.json()))

    async def health(_: web.Request) -> web.Response:
        return web.Response()

    app = web.Application()
    app.add_routes([web.post("/", deliver), web.get("/healthz", health)])
    web.run_app(app, host="127.0.0.1", port=int(os.environ["PORT"]), print=None)
