"""The servers that the benchmarks measure beside ours: `peer.py NAME PORT [AGENT_URL]`."""

import sys

import aiohttp
import uvloop
from aiohttp import web


def echo(port):
    async def answer(request):
        return web.Response(body=await request.read(), content_type="application/json")

    app = web.Application()
    app.router.add_route("*", "/", answer)
    web.run_app(app, host="127.0.0.1", port=port, access_log=None, loop=uvloop.new_event_loop())


def empty(port):
    import uvicorn
    from fastapi import FastAPI

    app = FastAPI()

    @app.api_route("/", methods=["GET", "POST"])
    async def nothing():
        return {}

    uvicorn.run(app, host="127.0.0.1", port=port, access_log=False)


def restate_service(port, agent_url):
    """The same job: the call to the agent is one durable step."""
    import restate
    from hypercorn.asyncio import serve
    from hypercorn.config import Config

    service, sessions = restate.Service("Relay"), []

    @service.handler()
    async def send(context: restate.Context, payload: dict) -> dict:
        async def call_the_agent() -> dict:
            async with sessions[0].post(agent_url, json=payload) as response:
                return await response.json()

        return await context.run_typed("agent", call_the_agent)

    async def run():
        config = Config()
        config.bind = [f"127.0.0.1:{port}"]
        config.keep_alive_max_requests = config.h2_max_concurrent_streams = 2**30
        async with aiohttp.ClientSession() as session:
            sessions.append(session)
            await serve(restate.app([service]), config)

    uvloop.run(run())


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]), *sys.argv[3:])
