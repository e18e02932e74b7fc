"""What goes wrong, and when. Each fault mends what it broke. Its sleeps are its length."""

import asyncio
from collections import defaultdict

from chaos.stage import GATEWAYS


async def kill_gateway(stage, index, length_s):
    await stage.gateways[index].server.kill()
    await asyncio.sleep(length_s)
    await stage.start_gateway(index)


async def pause_gateway(stage, index, length_s):
    stage.gateways[index].server.pause()
    await asyncio.sleep(stage.lease_s + 2 + length_s)
    stage.gateways[index].server.resume()


async def kill_operator(stage, _, length_s):
    await stage.mesh.operator.kill()
    await asyncio.sleep(length_s)
    await stage.mesh.start_operator()


async def kill_agent(stage, index, length_s):
    await stage.agents[index].kill()
    await asyncio.sleep(length_s)
    await stage.agents[index].start()


async def kill_api_server(stage, _, length_s):
    await stage.plane.kill_api_server()
    await asyncio.sleep(length_s)
    await stage.plane.start_api_server()


async def kill_valkey(stage, _, length_s):
    await stage.valkey.kill()
    await asyncio.sleep(length_s)
    await stage.valkey.start()


async def drop_valkey_responses(stage, index, length_s):
    await _drop_responses(stage.valkey_proxies[index], length_s)


async def drop_api_responses(stage, index, length_s):
    await _drop_responses(stage.api_proxies[index], length_s)


async def drop_agent_responses(stage, index, length_s):
    await _drop_responses(stage.agents[index].proxy, length_s)


async def _drop_responses(proxy, length_s):
    """In bursts: under TLS only a connection that was opened meanwhile gets a write through."""
    for _ in range(4):
        for dropping in (True, False):
            proxy.drop_responses(dropping)
            await asyncio.sleep(length_s / 8)


# For each: the kind of victim, how many there are, and how often it strikes in a round.
_FAULTS = {
    kill_gateway: ("gateway", GATEWAYS, 2),
    pause_gateway: ("gateway", GATEWAYS, 1),
    kill_operator: ("operator", 1, 1),
    kill_agent: ("agent", 2, 1),
    kill_api_server: ("API server", 1, 1),
    drop_api_responses: ("API link", GATEWAYS, 2),
    drop_agent_responses: ("agent link", 2, 2),
}
_VALKEY_FAULTS = {
    kill_valkey: ("Valkey", 1, 1),
    drop_valkey_responses: ("Valkey link", GATEWAYS, 2),
}


async def unleash(stage, random, rounds, progress):
    """Each fault starts when a drawn share of the jobs has been accepted, so it meets traffic.

    Faults overlap, except on one victim.
    """
    busy = defaultdict(asyncio.Lock)

    async def strike(fault, victim, index, share, length_s):
        await progress.reaches(share)
        async with busy[victim, index]:
            await fault(stage, index, length_s)

    faults = _FAULTS | (_VALKEY_FAULTS if stage.valkey else {})
    strikes = [
        (fault, victim, random.randrange(count), random.uniform(0.05, 0.9), random.uniform(0.5, 2))
        for fault, (victim, count, times) in faults.items()
        for _ in range(times * rounds)
    ]
    async with asyncio.TaskGroup() as group:
        for each in strikes:
            group.create_task(strike(*each))
    return len(strikes)
