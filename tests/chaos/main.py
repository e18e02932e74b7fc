"""`make chaos SEEDS="1 2" STORES=redis`: keyed tasks through three gateways, under faults.

The seed fixes the jobs and the faults. How they interleave is up to the machine.
"""

import asyncio
import sys
import time
from collections import Counter
from itertools import product
from random import Random

from chaos import faults
from chaos.checker import violations
from chaos.stage import running_stage
from chaos.traffic import Traffic

_DEFAULT_SEEDS = range(1, 11)
_STORES = ("kubernetes", "redis")


async def run(seed, store="kubernetes", *, tasks=2000, rounds=2, lease_s=8):
    """The violations, and counts that show how hard the faults hit."""
    random = Random(seed)
    async with running_stage(lease_s, store) as stage:
        traffic = Traffic(stage, random, tasks)
        async with asyncio.TaskGroup() as group:
            group.create_task(traffic.send())
            strikes = group.create_task(faults.unleash(stage, random, rounds, traffic))
        # Twice, so that every final state is seen again after the last one was reached.
        await traffic.read_back()
        await traffic.read_back()
        await traffic.find_children()
        receipts = [job.receipts[-1] for job in traffic.jobs if job.receipts]
        outcomes = Counter(each["outcome"] for receipt in receipts for each in receipt["attempts"])
        counts = {
            "faults": strikes.result(),
            **Counter(receipt["state"] for receipt in receipts),
            "children": sum(len(job.children) for job in traffic.jobs),
            "unknown outcomes": outcomes["outcome_unknown"],
            "adoptions": stage.count_in_logs(cause="Adopted"),
            "errors logged": stage.count_in_logs(level="error"),
        }
        return violations(traffic.jobs, stage.read_ledger()), counts


async def main(stores, seeds):
    failed = False
    for store, seed in product(stores, seeds):
        started = time.monotonic()
        found, counts = await run(seed, store)
        summary = ", ".join(f"{count} {what}" for what, count in counts.items())
        verdict = f"{len(found)} VIOLATIONS" if found else "passed"
        seconds = time.monotonic() - started
        print(f"{store}, seed {seed}: {verdict} in {seconds:.0f} s; {summary}", flush=True)
        for what, count in Counter(what for _, what in found).items():
            print(f"  {count} x {what}, such as {next(job for job, w in found if w == what)}")
        failed |= bool(found)
    return failed


if __name__ == "__main__":
    seeds = [int(word) for word in sys.argv[1:] if word not in _STORES]
    stores = [word for word in sys.argv[1:] if word in _STORES]
    sys.exit(asyncio.run(main(stores or _STORES, seeds or _DEFAULT_SEEDS)))
