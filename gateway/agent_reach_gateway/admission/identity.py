"""Who a caller is, and which tasks that lets it see."""

from dataclasses import dataclass

from agent_reach.keys import Role
from agent_reach_gateway.lifecycle.task import Task
from agent_reach_gateway.refusal import Refusal

_IMPLIED: dict[Role, set[Role]] = {
    "caller": {"caller"},
    "agent": {"agent", "caller"},
    "approver": {"approver"},
    "admin": {"admin", "approver", "agent", "caller"},
}


@dataclass(frozen=True)
class Caller:
    source: str
    roles: frozenset[Role]
    trusted: bool = False
    """Authentication is off: the envelope says who is calling."""

    @property
    def agent(self) -> str | None:
        return self.source.removeprefix("agent:") if self.source.startswith("agent:") else None

    def has(self, role: Role) -> bool:
        return any(role in _IMPLIED[held] for held in self.roles)

    def owns(self, task: Task) -> bool:
        return self.has("admin") or task.admission.source == self.source

    def holds(self, task: Task) -> bool:
        """It is the agent that the task went to, and that has not turned it down."""
        return any(
            attempt.to.agent == self.agent and attempt.outcome != "not_delivered"
            for attempt in task.attempts
        )

    def sees(self, task: Task) -> bool:
        return self.owns(task) or self.holds(task)

    def source_for(self, claimed: str | None) -> str:
        if self.trusted:
            return claimed or self.source
        if claimed not in (None, self.source, self.agent):
            raise Refusal(
                "source_mismatch",
                f"The credential is that of {self.source}, and source names another. Leave it out.",
                field="source",
            )
        return self.source


ANYONE = Caller("anonymous", frozenset({"admin"}), trusted=True)
