"""Runs in a pod: an Envelope agent that says who it is, and remembers what it was given."""

import asyncio
import socket
from collections import Counter

import aiohttp
from aiohttp import web

deliveries = Counter()
reports = set()
state = {"ready": True}
routes = web.RouteTableDef()


@routes.post("/")
async def deliver(request):
    envelope = await request.json()
    deliveries[envelope["task_id"]] += 1
    answer = {"state": "succeeded", "result": {"pod": socket.gethostname(), "host": request.host}}
    if envelope["payload"].get("later"):
        reports.add(asyncio.create_task(report(envelope, answer)))
        return web.Response(status=202)
    await work(envelope)
    return web.json_response(answer)


async def work(envelope):
    await asyncio.sleep(envelope["payload"].get("seconds", 0))


async def report(envelope, answer):
    await work(envelope)
    url, headers = envelope["receipt_url"], {"Authorization": f"Bearer {envelope['receipt_token']}"}
    while True:
        try:
            async with aiohttp.request("POST", url, json=answer, headers=headers) as response:
                if response.ok:
                    return
        except (aiohttp.ClientError, TimeoutError) as error:
            print("a receipt was not taken:", repr(error))
        await asyncio.sleep(0.5)


@routes.get("/deliveries")
async def count(_):
    return web.json_response(deliveries)


@routes.get("/ready")
async def probe(_):
    return web.Response(status=200 if state["ready"] else 503)


@routes.put("/ready")
async def set_ready(request):
    state["ready"] = await request.json()
    return web.json_response(state)


app = web.Application()
app.add_routes(routes)
web.run_app(app, port=8080, shutdown_timeout=1)
