"""An SDK agent for tests to run and kill. Each run of a handler leaves a line in `ledger`."""

import os
import time
from pathlib import Path

from agent_reach import Agent, Task

NAME = os.environ["NAME"]

agent = Agent(NAME, heartbeat_ttl=int(os.environ["TTL"]), concurrency=2)


def pay(order: dict, task: Task) -> dict:
    with Path("ledger").open("a") as ledger:
        print(task.id, os.getpid(), file=ledger)
    while not Path(order.get("once_there_is", ".")).exists():
        time.sleep(0.01)
    return {"by": os.getpid()}


agent.capability(f"{NAME}.pay")(pay)
agent.capability(f"{NAME}.count", repeatable=True)(pay)

if __name__ == "__main__":
    agent.run()
