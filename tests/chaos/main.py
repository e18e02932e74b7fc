"""`make chaos SEEDS="1 2"`: keyed tasks through three gateways while everything fails in turn.

The seed fixes the jobs and the faults. How they interleave is up to the machine.
"""

import asyncio
import sys
import time
from collections import Counter
from random import Random

from chaos import faults
from chaos.checker import violations
from chaos.stage import running_stage
from chaos.traffic import Traffic

_DEFAULT_SEEDS = range(1, 11)


async def run(seed, *, tasks=2000, rounds=2, lease_s=8):
    """The violations, and counts that show how hard the faults hit."""
    random = Random(seed)
    async with running_stage(lease_s) as stage:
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


async def main(seeds):
    failed = False
    for seed in seeds:
        started = time.monotonic()
        found, counts = await run(seed)
        summary = ", ".join(f"{count} {what}" for what, count in counts.items())
        verdict = f"{len(found)} VIOLATIONS" if found else "passed"
        print(f"seed {seed}: {verdict} in {time.monotonic() - started:.0f} s; {summary}")
        for what, count in Counter(what for _, what in found).items():
            print(f"  {count} x {what}, such as {next(job for job, w in found if w == what)}")
        failed |= bool(found)
    return failed


if __name__ == "__main__":
    sys.exit(asyncio.run(main([int(seed) for seed in sys.argv[1:]] or _DEFAULT_SEEDS)))
