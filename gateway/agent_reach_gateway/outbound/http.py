"""The HTTP protocol: the payload goes out alone, and the body that comes back is the result."""

from collections.abc import AsyncIterator
from functools import partial

from agent_reach import jsontext
from agent_reach.wire import Answer, Failure
from agent_reach_gateway.lifecycle.events import Failed
from agent_reach_gateway.outbound.delivery import Answered, Delivery, Oversized, Reply
from agent_reach_gateway.outbound.transport import MAX_RESPONSE_BYTES, Response, post


async def deliver(delivery: Delivery) -> Reply:
    response = await post(
        delivery, delivery.task.payload.encode(), condense=partial(_all_events, delivery)
    )
    if not isinstance(response, Response):
        return response
    if not response.whole:
        return Oversized()
    try:
        text = response.decoded()
    except ValueError:
        fault = "is not text in the charset that it declares, or in UTF-8 if it declares none"
        return _unreadable(response, fault)
    try:
        # Many servers label JSON as plain text, so the body is tried whatever its type.
        result = jsontext.loads(text.strip() or "null")
    except jsontext.InvalidJson as error:
        if response.is_json:
            return _unreadable(response, f"is not the JSON that it claims: {error}")
        result = text
    answer = Answer(state="succeeded", result=result)
    return Answered(answer, len(response.body), response.status)


async def _all_events(delivery: Delivery, events: AsyncIterator[bytes]) -> bytes:
    """The result is a list of their data, each as JSON if it parses and else as text."""
    items = bytearray()
    async for data in events:
        text = data.decode(errors="replace")
        delivery.on_output(text)
        try:
            items += jsontext.encode(jsontext.loads(text)) + b","
        except jsontext.InvalidJson:
            items += jsontext.encode(text) + b","
        if len(items) > MAX_RESPONSE_BYTES:
            break
    return b"[%s]" % items[:-1]


def _unreadable(response: Response, fault: str) -> Failed:
    failure = Failure(
        code="output_invalid",
        message=f"The agent has acted, but its answer {fault}.",
        upstream_status=response.status,
        upstream_body=response.text,
    )
    return Failed(failure, "applied")
