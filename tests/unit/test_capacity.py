import pytest

from agent_reach.usage import Holding, UsageReport
from agent_reach_gateway.admission.budget import Budget
from agent_reach_gateway.refusal import Refusal
from agent_reach_gateway.service.capacity import Capacity
from support.tasks import new_task


class Reporting:
    """A store that starts empty, and reports on some of the tasks of "shop"."""

    def __init__(self, tasks):
        self.held = Holding(tasks=tasks)

    async def count(self):
        return 0

    async def usage(self):
        yield UsageReport(total=self.held, sources={"shop": self.held})


@pytest.mark.parametrize("reported", [0, 7, 10])
async def test_tasks_that_settle_while_a_report_is_on_its_way_count_toward_the_share(reported):
    capacity = Capacity(Reporting(reported), Budget(100, 2**30, caller_share=0.1))
    task = new_task()
    for _ in range(10):
        async with capacity.room_for("shop", 1):
            capacity.task_changed(None, task)
        capacity.task_changed(task, None)

    await capacity.run()

    with pytest.raises(Refusal, match="shop has used its 10% share of the store: 11 of 100"):
        async with capacity.room_for("shop", 1):
            pass
    async with capacity.room_for("another", 1):
        pass
