"""Runs in a pod: `load.py TARGET` submits tasks until its input ends, then prints what became of
each one that was accepted."""

import asyncio
import itertools
import json
import secrets
import sys
from collections import Counter

import aiohttp
from call import GATEWAY, own_token

CALLERS = 8
# The longest outlasts the preStop pause, so a pod that stops always has deliveries to drain.
PAYLOADS = [{}, {"seconds": 0.3}, {"seconds": 2, "later": True}, {}, {"seconds": 8}]

accepted = []
repeats = Counter()


async def insist(session, method, path, **options):
    """As the docs tell callers to: the same request again, until it gets a receipt."""
    while True:
        try:
            async with session.request(method, GATEWAY + path, **options) as response:
                body = await response.json(content_type=None)
            if response.ok:
                return body
            if response.status not in (429, 503):
                sys.exit(f"{method} {path}: {body}")
            repeats[body["code"]] += 1
        except (aiohttp.ClientError, TimeoutError) as error:
            repeats[type(error).__name__] += 1
        await asyncio.sleep(0.1)


async def submit(session, payloads, stop):
    while not stop.done():
        envelope = {"target": sys.argv[1], "payload": next(payloads)}
        envelope["idempotency_key"] = secrets.token_hex(8)
        # Most connections are reused. The new ones see to it that every replica gets work.
        headers = {} if secrets.randbelow(4) else {"Connection": "close"}
        receipt = await insist(
            session, "POST", "/v1/tasks?wait=0.5", json=envelope, headers=headers
        )
        accepted.append(receipt["task_id"])
        if len(accepted) == 50:
            print("loaded", flush=True)
        await asyncio.sleep(0.2)


async def main():
    stop = asyncio.create_task(asyncio.to_thread(sys.stdin.read))
    headers = {"Authorization": f"Bearer {own_token()}"}
    timeout = aiohttp.ClientTimeout(total=40, connect=2)
    async with aiohttp.ClientSession(headers=headers, timeout=timeout) as session:
        payloads = itertools.cycle(PAYLOADS)
        await asyncio.gather(*(submit(session, payloads, stop) for _ in range(CALLERS)))
        receipts = [await insist(session, "GET", f"/v1/tasks/{id_}?wait=30") for id_ in accepted]
    print(json.dumps({"receipts": receipts, "repeats": repeats}))


if __name__ == "__main__":
    asyncio.run(main())
