"""Agents and callback receivers on real sockets, whose behaviour each test scripts."""

import asyncio
import inspect
import json
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from agent_reach_cli.local.children import free_port
from support.polling import eventually


@dataclass
class Call:
    """One request that a stub received."""

    method: str
    path: str
    headers: dict
    body: bytes
    request: web.Request

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def hung_up(self):
        return self.request.transport is None

    def break_connection(self):
        self.request.transport.abort()
        return web.Response()

    async def report(self, through=None, **answer):
        """Post a receipt as the agent would, to its receipt_url or to another replica."""
        envelope = self.json
        url = envelope["receipt_url"]
        if through:
            url = f"{through.url}/v1/tasks/{envelope['task_id']}/receipts"
        headers = {"Authorization": f"Bearer {envelope['receipt_token']}"}
        async with aiohttp.request("POST", url, json=answer, headers=headers) as response:
            return await response.json(content_type=None)


def succeed(result=None, **fields):
    return web.json_response({"state": "succeeded", "result": result, **fields})


def answering(state, **fields):
    return lambda _: web.json_response({"state": state, **fields})


def status(code, text="", **headers):
    headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}
    return web.Response(status=code, text=text, headers=headers)


def echo(call):
    """For the Envelope protocol."""
    return succeed(call.json["payload"])


def mirror(call):
    """For the HTTP protocol."""
    return web.Response(body=call.body, content_type="application/json")


def acknowledge(call):
    return status(202)


def in_turn(*behaviours):
    """Each behaviour handles one call, and the last one all the rest."""
    remaining = list(behaviours)
    return lambda call: (remaining.pop(0) if len(remaining) > 1 else remaining[0])(call)


class Gate:
    """A behaviour that keeps calls waiting until it is opened."""

    def __init__(self, then=echo):
        self._then = then
        self._opened = asyncio.Event()
        self.inside = 0
        self.most_inside = 0

    def open(self):
        self._opened.set()

    async def __call__(self, call):
        self.inside += 1
        self.most_inside = max(self.most_inside, self.inside)
        try:
            await self._opened.wait()
            return self._then(call)
        finally:
            self.inside -= 1


class Stub:
    def __init__(self, behaviour=echo, tls=None, host="127.0.0.1"):
        self.behaviour = behaviour
        self.calls = []
        self.cancellations = []
        self.port = free_port()
        self.url = f"{'https' if tls else 'http'}://{host}:{self.port}/"
        self.name = None
        self._host = host
        self._tls = tls
        self._runner = None

    @property
    def target(self):
        return f"agent://{self.name}"

    async def start(self):
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, self._host, self.port, ssl_context=self._tls).start()
        return self

    async def stop(self):
        if self._runner:
            await self._runner.cleanup()
            self._runner = None

    async def call(self, number=1):
        """The nth call, once it has come."""
        await eventually(lambda: len(self.calls) >= number)
        return self.calls[number - 1]

    async def _handle(self, request):
        body = await request.content.read()
        call = Call(request.method, request.path_qs, request.headers, body, request)
        if request.method == "DELETE":
            self.cancellations.append(call)
        if request.method != "POST":
            return web.Response()
        self.calls.append(call)
        response = self.behaviour(call)
        return await response if inspect.isawaitable(response) else response
