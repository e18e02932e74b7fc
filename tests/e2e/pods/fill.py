"""Runs in a pod: `fill.py TARGET COUNT` sends tasks as fast as they end, and counts the states."""

import asyncio
import json
import sys
from collections import Counter

import aiohttp
from call import own_token
from load import insist

CALLERS = 16
ENVELOPE = {"target": sys.argv[1], "payload": {"text": "word " * 100}}

numbers = iter(range(int(sys.argv[2])))
states = Counter()


async def submit(session):
    for _ in numbers:
        receipt = await insist(session, "POST", "/v1/tasks?wait=30", json=ENVELOPE)
        states[receipt["state"]] += 1


async def main():
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {own_token()}"}) as session:
        await asyncio.gather(*(submit(session) for _ in range(CALLERS)))
    print(json.dumps(states))


asyncio.run(main())
