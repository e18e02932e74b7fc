"""`make bench-burst`: 5,100 tasks at once, then takeovers. Default settings; exits 1 on a miss."""

import asyncio
import resource
import ssl
import sys
import time
from collections import Counter

from agent_reach_cli.local.control_plane import ControlPlane
from support.agents import Gate, echo, mirror
from support.mesh import running_mesh
from support.polling import eventually
from support.processes import peak_memory_mib

BURST = 5100
CALLERS = 10
MEMORY_TARGET_MIB = 200
TAKEOVER_TARGET_S = 15


async def watch_health(mesh, checks):
    plane = mesh.control_plane
    tls = ssl.create_default_context(cafile=plane.directory / "serving.crt")
    while True:
        start = time.monotonic()
        async with mesh.session.get(f"https://127.0.0.1:{plane.port}/readyz", ssl=tls) as response:
            checks.append((response.ok, time.monotonic() - start))
        await asyncio.sleep(0.5)


async def burst(mesh):
    agent, checks = await mesh.agent(mirror, protocol="HTTP"), []
    health = asyncio.create_task(watch_health(mesh, checks))

    async def one(number):
        replica = mesh.replicas[number % len(mesh.replicas)]
        reply = await replica.submit(
            agent.target,
            wait=60,
            source=f"caller-{number % CALLERS}",
            idempotency_key=f"burst-{number}",
            payload={"number": number, "text": "x" * 500},
        )
        if reply.status in (429, 503) and "Retry-After" in reply.headers:
            return f"refused as {reply['code']}"
        assert reply.status in (200, 202), reply.text
        return (reply.json if reply["final"] else await replica.final(reply["task_id"]))["state"]

    start = time.monotonic()
    ends = Counter(await asyncio.gather(*map(one, range(BURST))))
    assert not health.done(), health.exception()
    health.cancel()
    peaks = [peak_memory_mib(replica.server.pid) for replica in mesh.replicas]
    healthy = sum(ok for ok, _ in checks)
    print(f"{BURST} tasks at once, in {time.monotonic() - start:.0f} s: {dict(ends)}")
    print(f"  the agent got {len(agent.calls)} calls")
    slowest = max(seconds for _, seconds in checks)
    print(f"  API server ready in {healthy} of {len(checks)} checks, the slowest {slowest:.2f} s")
    print(f"  gateway peak memory {peaks} MiB; target under {MEMORY_TARGET_MIB}")
    ran_once = 0 < len(agent.calls) == ends["succeeded"]
    return ran_once and healthy == len(checks) and max(peaks) < MEMORY_TARGET_MIB


async def takeover(mesh, victim, count=100):
    """From SIGKILL until the last of the victim's tasks has been sent again."""
    agent = await mesh.agent(gate := Gate())
    for _ in range(count):
        await victim.start(agent.target)
    await agent.call(count)
    agent.behaviour = echo
    start = time.monotonic()
    await victim.server.kill()
    await eventually(lambda: len(agent.calls) >= 2 * count, timeout=120)
    elapsed = time.monotonic() - start
    gate.open()
    print(f"{count} tasks moved {elapsed:.1f} s after SIGKILL; target {TAKEOVER_TARGET_S}")
    await mesh.add_replica()
    return elapsed <= TAKEOVER_TARGET_S


async def main():
    async with ControlPlane.running() as plane:
        async with running_mesh(plane, replicas=3) as mesh:
            met = [await takeover(mesh, victim) for victim in list(mesh.replicas)]
        async with running_mesh(plane, replicas=2) as mesh:
            met.append(await burst(mesh))
    return all(met)


if __name__ == "__main__":
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4 * BURST), most))
    sys.exit(0 if asyncio.run(main()) else 1)
