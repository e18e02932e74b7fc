"""The /v1/tasks routes."""

import asyncio
from contextlib import suppress
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from agent_reach import jsontext
from agent_reach.wire import Answer, Envelope, Receipt
from agent_reach_gateway import tracing
from agent_reach_gateway.admission.identity import Caller
from agent_reach_gateway.admission.parsing import parse
from agent_reach_gateway.inbound import models
from agent_reach_gateway.inbound.access import (
    CurrentCaller,
    bearer,
    by_receipt_token,
    for_roles,
    gateway_of,
)
from agent_reach_gateway.inbound.bodies import body_of, documented_as
from agent_reach_gateway.inbound.envelopes import envelope_of
from agent_reach_gateway.lifecycle.receipt import receipt_json
from agent_reach_gateway.lifecycle.task import Task
from agent_reach_gateway.refusal import Refusal
from agent_reach_gateway.service.background import off_loop_if_large
from agent_reach_gateway.store import interface

router = APIRouter(prefix="/v1/tasks", tags=["Tasks"])

_WAIT = f"How many seconds to wait for the final receipt; at most {models.MAX_WAIT_S} are waited."
Wait = Annotated[models.Seconds, Query(description=_WAIT)]
Include = Annotated[Literal["envelope"] | None, Query(description="Adds the envelope.")]

_OPEN: dict[int | str, dict[str, Any]] = {202: {"model": Receipt, "description": "Not final yet"}}
_SUBMIT_HEADERS = [
    {"name": name, "in": "header", "description": meaning, "schema": {"type": "string"}}
    for name, meaning in {
        "Idempotency-Key": "The same as idempotency_key.",
        "traceparent": "W3C trace context.",
        "baggage": f"Its {tracing.BAGGAGE_KEY} entry is the same as parent_id.",
    }.items()
]
# Most waits are over by then, and so never pay for listening for a hang-up.
_NOTICE_HANG_UPS_AFTER_S = 1.0


@router.post(
    "",
    response_model=Receipt,
    responses=_OPEN,
    **for_roles("caller", parameters=_SUBMIT_HEADERS, **documented_as(Envelope)),
)
async def submit_task(
    request: Request, caller: CurrentCaller, wait: Wait = 0, include: Include = None
) -> Response:
    """Submit an envelope. The Task is stored before any 2xx, and runs even if you hang up."""
    return await _when_final(request, await _submit(request, caller), wait, include)


@router.get("", response_model=models.ReceiptPage, **for_roles("caller"))
async def list_tasks(
    request: Request, caller: CurrentCaller, filters: Annotated[models.TaskFilters, Query()]
) -> Response:
    """Your tasks, or everyone's for an admin. An agent that filters by its name gets its work."""
    before = models.read_cursor(filters.cursor) if filters.cursor else None
    query = interface.Query(**filters.model_dump(exclude={"limit", "cursor"}), before=before)
    page = await gateway_of(request).desk.search(caller, query, filters.limit)
    items = [jsontext.verbatim(receipt_json(task)) for task in page.tasks]
    return _json(
        jsontext.dumps({"items": items, "next": page.next and models.write_cursor(page.next)})
    )


@router.get("/{task_id}", response_model=Receipt, **for_roles("caller"))
async def get_task(
    request: Request, caller: CurrentCaller, task_id: str, wait: Wait = 0, include: Include = None
) -> Response:
    """The receipt, final or not."""
    task = await gateway_of(request).desk.get(caller, task_id)
    holder = task.admission.source if caller.trusted else caller.source
    return _receipt(await _wait(request, holder, task, wait), include)


@router.post("/{task_id}/cancel", response_model=Receipt, **for_roles("caller"))
async def cancel_task(request: Request, caller: CurrentCaller, task_id: str) -> Response:
    """Cancel a task and its descendants. One that is final stays as it is."""
    return _receipt(await gateway_of(request).desk.cancel(caller, task_id))


@router.post(
    "/{task_id}/assign",
    response_model=Receipt,
    **for_roles("caller", **documented_as(models.Assignment)),
)
async def assign_task(
    request: Request, caller: CurrentCaller, task_id: str, wait: Wait = 0
) -> Response:
    """Say where a task that is awaiting assignment goes. It need not be one of its candidates."""
    async with body_of(request, caller.source) as body:
        to = parse(models.Assignment, body)
    if not (to.capability or to.agent):
        message = "Name a capability, an agent or both. The receipt's candidates are the nearest."
        raise Refusal("request_invalid", message, field="capability")
    task = await gateway_of(request).desk.assign(caller, task_id, to.capability, to.agent)
    return _receipt(await _wait(request, task.admission.source, task, wait))


@router.post(
    "/{task_id}/replay",
    response_model=Receipt,
    responses=_OPEN,
    **for_roles("admin", **documented_as(models.ReplayOptions, required=False)),
)
async def replay_task(
    request: Request, caller: CurrentCaller, task_id: str, wait: Wait = 0, force: bool = False
) -> Response:
    """Run a final task again, as one new task with the same delivered key. Gives its receipt."""
    async with body_of(request, caller.source) as body:
        options = parse(models.ReplayOptions, body)
    desk = gateway_of(request).desk
    if options.callback_only:
        return _receipt(await desk.replay_callback(caller, task_id))
    again = await desk.replay(caller, task_id, force=force or options.force)
    return await _when_final(request, again, wait, None)


@router.post("/{task_id}/discard", response_model=Receipt, **for_roles("admin"))
async def discard_task(request: Request, caller: CurrentCaller, task_id: str) -> Response:
    """Take a task off the dead letters. Its receipt stays."""
    return _receipt(await gateway_of(request).desk.discard(caller, task_id))


@router.post(
    "/{task_id}/receipts", response_model=Receipt, **by_receipt_token(**documented_as(Answer))
)
async def report_on_task(request: Request, task_id: str) -> Response:
    """An agent reports progress or its answer. Repeats are harmless. Stop once `final` is true."""
    gateway = gateway_of(request)
    gateway.require_started()
    claim = await gateway.desk.check_receipt_token(bearer(request), task_id)
    try:
        async with body_of(request, claim.uid) as body:
            answer = await off_loop_if_large(len(body), lambda: parse(Answer, body))
            return _receipt(await gateway.desk.report(claim, answer, len(body)))
    except Refusal as refusal:
        if refusal.code != "payload_too_large":
            raise
    return _receipt(await gateway.desk.report_too_large(claim))


async def _submit(request: Request, caller: Caller) -> Task:
    async with envelope_of(request, caller) as (submission, implied_parent):
        return await gateway_of(request).intake.submit(caller, submission, implied_parent)


async def _when_final(
    request: Request, task: Task, seconds: float, include: str | None
) -> Response:
    # It has been accepted, so from here on nothing may look like a refusal.
    with suppress(Refusal):
        task = await _wait(request, task.admission.source, task, seconds)
    response = _receipt(task, include)
    response.status_code = 200 if task.final else 202
    response.headers["Location"] = f"{gateway_of(request).base_url}/v1/tasks/{task.id}"
    return response


async def _wait(request: Request, holder: str, task: Task, seconds: float) -> Task:
    desk = gateway_of(request).desk
    task = await desk.wait(holder, task, min(seconds, _NOTICE_HANG_UPS_AFTER_S))
    rest = min(seconds, models.MAX_WAIT_S) - _NOTICE_HANG_UPS_AFTER_S
    if task.final or rest <= 0:
        return task
    waiting = asyncio.create_task(desk.wait(holder, task, rest))
    hang_up = asyncio.create_task(_hang_up(request))
    try:
        await asyncio.wait([waiting, hang_up], return_when=asyncio.FIRST_COMPLETED)
        return waiting.result() if waiting.done() else task
    finally:
        waiting.cancel()
        hang_up.cancel()


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


def _receipt(task: Task, include: str | None = None) -> Response:
    return _json(receipt_json(task, with_envelope=include == "envelope"))


def _json(text: str) -> Response:
    return Response(text, media_type="application/json")
