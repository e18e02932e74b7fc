"""Who is asking for a document or a session, and on the strength of which task."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from agent_reach.wire import Read
from agent_reach_gateway.admission.identity import Caller
from agent_reach_gateway.admission.receipt_tokens import ReceiptClaim
from agent_reach_gateway.lifecycle.events import ContextRead
from agent_reach_gateway.lifecycle.task import Task
from agent_reach_gateway.service.ledger import Ledger, TaskDeleted
from agent_reach_gateway.service.open_tasks import OpenTasks

Reader = Caller | ReceiptClaim


@dataclass(frozen=True)
class Warrant:
    task: Task
    agent: str | None
    """None for an approver."""


def name_of(reader: Reader) -> str:
    """For the limits that each has to itself."""
    return reader.source if isinstance(reader, Caller) else reader.holder


@dataclass(kw_only=True)
class Warrants:
    open_tasks: OpenTasks
    ledger: Ledger

    async def of(self, reader: Reader) -> Sequence[Warrant]:
        """The open tasks that it works on, or is asked to approve."""
        if isinstance(reader, ReceiptClaim):
            task = await self.open_tasks.fetch(reader.task_id)
            attempt = task.attempt(reader.attempt) if task else None
            if not (task and attempt) or task.stored.uid != reader.uid or task.over:
                return []
            return [Warrant(task, attempt.to.agent)] if task.is_held_by(attempt.to.agent) else []
        if reader.agent is None and "approver" not in reader.roles:
            return []
        return [
            Warrant(task, reader.agent if reader.holds(task) else None)
            for task in self.open_tasks.all()
            if (reader.holds(task) and not task.over) or reader.is_asked(task)
        ]

    async def use(self, warrant: Warrant, pointer: str) -> None:
        """Before anything is shown, so that the receipt misses no read."""
        if warrant.agent:
            with suppress(TaskDeleted):
                read = Read(agent=warrant.agent, pointer=pointer)
                await self.ledger.commit(warrant.task, ContextRead(read))
