"""Request bodies. We read them ourselves, to refuse early and to keep every JSON value."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Request
from pydantic import BaseModel
from starlette.requests import ClientDisconnect

from agent_reach_gateway.admission.limits import MAX_BODY_BYTES
from agent_reach_gateway.admission.parsing import BodyGuard
from agent_reach_gateway.inbound.access import gateway_of
from agent_reach_gateway.refusal import Refusal

_READ_TIMEOUT_S = 30
_REQUEST_OVERHEAD = 16 * 2**10

DOCUMENTED: set[type[BaseModel]] = set()


def documented_as(model: type[BaseModel], *, required: bool = True) -> dict[str, Any]:
    DOCUMENTED.add(model)
    schema = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {
        "requestBody": {"required": required, "content": {"application/json": {"schema": schema}}}
    }


@asynccontextmanager
async def body_of(request: Request, holder: str) -> AsyncIterator[bytes]:
    """The body counts against its holder's allowance until the block ends."""
    chunked = "transfer-encoding" in request.headers
    declared = MAX_BODY_BYTES if chunked else int(request.headers.get("content-length", 0))
    guard = BodyGuard(declared)
    with gateway_of(request).bodies.hold(holder, declared + _REQUEST_OVERHEAD):
        chunks = []
        try:
            async with asyncio.timeout(_READ_TIMEOUT_S):
                async for chunk in request.stream():
                    guard.feed(chunk)
                    chunks.append(chunk)
        except (TimeoutError, ClientDisconnect):
            message = f"The whole body did not arrive within {_READ_TIMEOUT_S} s. Send it again."
            raise Refusal("request_timeout", message, field="body") from None
        body = b"".join(chunks)
        del chunks
        yield body
