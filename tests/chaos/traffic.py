"""Callers who repeat a request, with its key, until some replica accepts it."""

import asyncio
from contextlib import suppress
from random import Random

import aiohttp

from chaos.checker import Job, is_settled
from chaos.stage import PROTOCOLS

_CALLERS = 12
_REQUEST_TIMEOUT_S = 6
_PATIENCE_S = 180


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

    def _draw(self, random, name):
        job = Job(name, random.choice(list(PROTOCOLS)), wants_callback=random.random() < 0.25)
        self.jobs.append(job)
        envelope = {
            "target": f"router://capability/{job.rule.lower()}",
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

        async def until_accepted():
            with suppress(TimeoutError):
                async with asyncio.timeout(_PATIENCE_S):
                    while True:
                        reply = await self._ask(job, lambda to: to.submit(wait=wait, **envelope))
                        if reply and reply.status not in (429, 503):
                            assert reply.status in (200, 202), reply.text
                            return
                        await asyncio.sleep(0.1)

        await asyncio.gather(*(until_accepted() for _ in range(copies)))
        # The answers to two copies that race may come in either order.
        job.receipts.sort(key=lambda receipt: receipt["final"])
        async with self._progress:
            self._accepted += 1
            self._progress.notify_all()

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
