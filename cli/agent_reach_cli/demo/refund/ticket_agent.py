"""An agent that asks for the policy through the gateway, and decides from the answer."""

import re
from typing import Any

from pydantic import BaseModel, Field

from agent_reach import Agent, AsyncClient

agent = Agent("ticket")
reach = AsyncClient()


class Ticket(BaseModel):
    message: str = Field(max_length=2000)
    price: float = Field(ge=0)
    days_since_delivery: int = Field(ge=0)


def decide(ticket: dict[str, Any], passages: list[dict[str, Any]]) -> dict[str, Any]:
    """Every limit and share comes from the retrieved text."""
    if not passages:
        return {"decision": "escalate", "refund": 0, "reason": "The policy does not cover this."}
    section, text = passages[0]["section"], passages[0]["text"]
    window, share = re.search(r"within (\d+) days", text), re.search(r"(\d+)% of the price", text)
    day, refund = ticket["days_since_delivery"], 0
    if "not refunded" in text:
        decision, reason = "decline", "Such items are not refunded."
    elif not (window and share):
        decision, reason = "escalate", "The policy leaves this to staff."
    elif day > int(window[1]):
        decision, reason = "decline", f"Day {day} is past the limit of {window[1]} days."
    else:
        decision, reason = "refund", f"Day {day} is within {window[1]} days, so {share[1]}% is due."
        refund = round(ticket["price"] * int(share[1]) / 100, 2)
    return {"decision": decision, "refund": refund, "reason": reason, "section": section}


@agent.capability("ticket.resolve", repeatable=True)
async def resolve(ticket: Ticket) -> dict[str, Any]:
    """Decide a customer's request for a refund"""
    # The question inherits this task's trace, deadline and cancellation.
    found = await reach.call("policy.search", {"question": ticket.message, "limit": 1})
    return decide(ticket.model_dump(), found["passages"])


if __name__ == "__main__":
    agent.run()
