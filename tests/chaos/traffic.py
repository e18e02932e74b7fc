"""Callers who repeat a request, with its key, until some replica accepts it."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from random import Random

import aiohttp

from chaos.checker import Job, is_settled
from chaos.stage import CAPABILITIES

_CALLERS = 12
_REQUEST_TIMEOUT_S = 6
_PATIENCE_S = 180
_RIVALS = ("approve", "user:one"), ("approve", "user:two"), ("reject", "user:three")


class Traffic:
    def __init__(self, stage, random, count):
        self.jobs = []
        self._stage = stage
        self._requests = [self._draw(random, f"job-{number}") for number in range(count)]
        self._accepted = 0
        self._progress = asyncio.Condition()
        self._replica_choice = Random(random.random())

    async def reaches(self, share):
        async with self._progress:
            await self._progress.wait_for(lambda: self._accepted >= share * len(self.jobs))

    async def send(self):
        await _in_parallel(self._send_one, self._requests)

    async def read_back(self):
        """Once the faults are over. A task gets `_PATIENCE_S` to settle."""
        give_up_at = asyncio.get_running_loop().time() + _PATIENCE_S

        async def read(job):
            while job.receipts and not job.missing:
                path = f"/v1/tasks/{job.receipts[0]['task_id']}"
                reply = await self._ask(job, lambda client, path=path: client.get(path, wait=1))
                job.missing = reply is not None and reply.status == 404
                if reply and reply.status == 200 and is_settled(job.receipts[-1]):
                    return
                if asyncio.get_running_loop().time() > give_up_at:
                    return
                await asyncio.sleep(0.2)

        await _in_parallel(read, self.jobs)

    async def find_children(self):
        """From the list of all tasks, so that one which its parent does not name shows too."""
        client, children = self._stage.clients[0], defaultdict(list)
        for job in self.jobs:
            if job.receipts and job.receipts[-1]["follow_ups"]:
                await client.get(
                    f"/v1/tasks/{job.receipts[-1]['task_id']}", follow="true", wait=_PATIENCE_S
                )
        page = {"next": ""}
        while page["next"] is not None:
            page = (await client.get("/v1/tasks", limit=200, cursor=page["next"])).json
            for receipt in page["items"]:
                children[receipt["parent_id"]].append(receipt)
        for job in self.jobs:
            job.children = children[job.receipts[-1]["task_id"]] if job.receipts else []

    def _draw(self, random, name):
        (capability,) = random.choices(list(CAPABILITIES), [2, 2, 2, 1, 1, 1, 1])
        job = Job(
            name, CAPABILITIES[capability][0], capability, wants_callback=random.random() < 0.25
        )
        by = "broadcast" if capability == "broadcast" else "capability"
        self.jobs.append(job)
        envelope = {
            "target": f"router://{by}/{capability}",
            "source": f"caller-{random.randrange(3)}",
            "idempotency_key": name,
            "payload": {
                "job": name,
                "takes_s": random.choice([0, 0, 0.1, 0.4, 1]),
                "report_later": random.random() < 0.3,
            },
        }
        if job.wants_callback:
            path = "broken" if random.random() < 0.05 else "callback"
            envelope["reply_to"] = f"{random.choice(self._stage.agents).url}/{path}/{name}"
        return job, envelope, random.choice([0, 0.5]), random.choice([1, 1, 1, 2])

    async def _send_one(self, request):
        job, envelope, wait, copies = request

        await asyncio.gather(
            *(
                self._until_taken(job, lambda to: to.submit(wait=wait, **envelope))
                for _ in range(copies)
            )
        )
        if job.capability == "approval" and job.receipts:
            await asyncio.gather(*(self._decide(job, *each) for each in _RIVALS))
        # The answers to two copies that race may come in either order.
        job.receipts.sort(key=lambda receipt: receipt["final"])
        async with self._progress:
            self._accepted += 1
            self._progress.notify_all()

    async def _decide(self, job, action, source):
        task_id = job.receipts[0]["task_id"]
        await self._until_taken(job, lambda to: to.act(task_id, action, source=source), or_else=409)

    async def _until_taken(self, job, request, or_else=None):
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                while True:
                    reply = await self._ask(job, request)
                    if reply and reply.status not in (429, 503):
                        assert reply.status in (200, 202, or_else), reply.text
                        return
                    await asyncio.sleep(0.1)

    async def _ask(self, job, request):
        """None if the replica is down or silent."""
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(_REQUEST_TIMEOUT_S):
                reply = await request(self._replica_choice.choice(self._stage.clients))
            if reply.status in (200, 202):
                job.receipts.append(reply.json)
            return reply
        return None


async def _in_parallel(work, items):
    remaining = iter(items)

    async def worker():
        for item in remaining:
            await work(item)

    async with asyncio.TaskGroup() as group:
        for _ in range(_CALLERS):
            group.create_task(worker())
