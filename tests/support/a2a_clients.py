"""The official A2A client, given nothing but an address and a credential."""

import os
import uuid
from contextlib import AsyncExitStack

os.environ["OTEL_INSTRUMENTATION_A2A_SDK_ENABLED"] = "false"

import grpc
import httpx
from a2a import types
from a2a.client import ClientConfig, create_client
from google.protobuf.json_format import MessageToDict, ParseDict

BINDINGS = ["JSONRPC", "HTTP+JSON", "GRPC"]


class _Bearer(grpc.aio.UnaryUnaryClientInterceptor):
    def __init__(self, token):
        self._token = token

    async def intercept_unary_unary(self, continuation, details, request):
        metadata = grpc.aio.Metadata(*details.metadata, ("authorization", f"Bearer {self._token}"))
        return await continuation(details._replace(metadata=metadata), request)


class _StreamBearer(grpc.aio.UnaryStreamClientInterceptor):
    __init__ = _Bearer.__init__
    intercept_unary_stream = _Bearer.intercept_unary_unary


class Clients(AsyncExitStack):
    def __init__(self, url, token):
        super().__init__()
        self._url = url
        self._token = token

    async def of(self, capability, binding="JSONRPC", *, streaming=False, token=None, url=None):
        """Without a capability, that of the gateway itself. The card is read with our own token."""
        base, token = url or self._url, token or self._token
        http = httpx.AsyncClient(trust_env=False, timeout=20)
        await self.enter_async_context(http)
        http.headers["Authorization"] = f"Bearer {self._token}"
        config = ClientConfig(
            streaming=streaming,
            httpx_client=http,
            supported_protocol_bindings=[binding],
            grpc_channel_factory=lambda address: grpc.aio.insecure_channel(
                address,
                options=[("grpc.enable_http_proxy", 0)],
                interceptors=[_Bearer(token), _StreamBearer(token)],
            ),
        )
        client = await create_client(f"{base}/a2a/{capability}" if capability else base, config)
        http.headers["Authorization"] = f"Bearer {token}"
        if binding == "GRPC":
            self.push_async_callback(client.close)
        return client


def request(*parts, configuration=None, **message):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    message = {"messageId": str(uuid.uuid4()), "role": "ROLE_USER", "parts": parts} | message
    fields = {"message": message, "configuration": configuration}
    return ParseDict(fields, types.SendMessageRequest())


async def events(stream):
    async for event in stream:
        yield MessageToDict(event)


async def send(client, *parts, **options):
    """The task that a client which does not stream gets."""
    (event,) = [each async for each in events(client.send_message(request(*parts, **options)))]
    return event.get("task", event)


async def start(client, *parts, **configuration):
    return await send(client, *parts, configuration={"returnImmediately": True, **configuration})


async def get(client, task):
    return MessageToDict(await client.get_task(types.GetTaskRequest(id=task["id"])))


def state(holder):
    return holder["status"]["state"].removeprefix("TASK_STATE_")


def said(holder):
    return holder["status"]["message"]["parts"][0]["text"]
