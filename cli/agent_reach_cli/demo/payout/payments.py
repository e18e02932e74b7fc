"""An agent that pays refunds into a ledger, and asks a person about large ones.

The ledger does not deduplicate: each run that reaches its end adds a line.
"""

import csv
import os
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel, Field

from agent_reach import Agent, Task

APPROVAL_ABOVE = 100

agent = Agent("payments")


class Refund(BaseModel):
    order: int
    amount: Decimal = Field(gt=0, decimal_places=2)


class Payment(BaseModel):
    paid: Decimal
    approved_by: str | None


@agent.capability("payment.refund")
def refund(asked: Refund, task: Task) -> Payment:
    """Pay a customer back"""
    approver = None
    if asked.amount > APPROVAL_ABOVE:
        # This leaves the function, which starts again once a person has said yes.
        approver = task.require_approval(f"Refund {asked.amount} for order {asked.order}?")
    with Path(os.environ.get("LEDGER", "ledger.csv")).open("a", encoding="utf-8") as ledger:
        csv.writer(ledger, lineterminator="\n").writerow([asked.order, asked.amount, approver])
    return Payment(paid=asked.amount, approved_by=approver)


if __name__ == "__main__":
    agent.run()
