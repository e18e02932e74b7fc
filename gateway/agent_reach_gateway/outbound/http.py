"""The HTTP protocol: the payload goes out alone, and the body that comes back is the result."""

import aiohttp

from agent_reach import jsontext
from agent_reach.wire import Answer, Failure
from agent_reach_gateway.lifecycle.events import Failed
from agent_reach_gateway.outbound.delivery import Answered, Delivery, Oversized, Reply
from agent_reach_gateway.outbound.transport import Response, post


class HttpAdapter:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def deliver(self, delivery: Delivery) -> Reply:
        response = await post(self._session, delivery, delivery.task.payload.encode())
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


def _unreadable(response: Response, fault: str) -> Failed:
    failure = Failure(
        code="output_invalid",
        message=f"The agent has acted, but its answer {fault}.",
        upstream_status=response.status,
        upstream_body=response.text,
    )
    return Failed(failure, "applied")
