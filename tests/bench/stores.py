"""The job on each store, beside its baselines."""

import json
import os
import statistics
from functools import partial

from agent_reach.kube import kinds
from bench import bare
from bench.load import CpuMeter, Poster, closed_loop, interleaved, verdict
from bench.restate_server import restate_sender
from bench.stage import PAYLOAD, installation, offer_echo, peer, task_sender
from support.processes import fresh_namespace
from support.valkey import running_valkey

_SECONDS = 2
# So that nothing is collected meanwhile, as the bare client deletes nothing either.
_ROOMY = ("--store-max-tasks", "100000", "--store-max-bytes", "1GiB")


async def compare(senders, pids):
    """Gives the series of each sender with 1 client, and then with 32."""
    metered = senders.keys() & {"Agent-Reach", "Bare client"}  # The others run elsewhere.
    meters = {who: CpuMeter(pids | {"callers": os.getpid()}) for who in sorted(metered)}
    runs = {}
    for who, sender in senders.items():
        runs[f"{who}, 1 at once"] = partial(closed_loop, sender, 1, _SECONDS / 2)
    for who, sender in senders.items():
        run = partial(closed_loop, sender, 32, _SECONDS)
        runs[f"{who}, 32 at once"] = partial(meters[who].over, run) if who in meters else run
    series = await interleaved(runs)
    for who, meter in meters.items():
        print(f"  {who}, ms of CPU a task: {meter}")
    return series.values()


async def resources(plane):
    """Task resources, beside a bare client that makes the same writes"""
    async with (
        peer(plane, "echo") as echo,
        installation(plane, budget=_ROOMY) as mesh,
        fresh_namespace(plane) as kube,
    ):
        await offer_echo(mesh, echo)
        await closed_loop(ours := task_sender(mesh), 1, 1)
        sample = (await mesh.kube.list(kinds.TASK))[0]

        async def write():
            await bare.finish(kube, sample, await bare.create(kube, sample))

        arguments = echo, str(plane.kubeconfig), kube.namespace, json.dumps(sample)
        async with peer(plane, "relay", *arguments) as relay:
            senders = {
                "Agent-Reach": ours,
                "Bare client": lambda: write,
                "Bare relay": lambda: Poster(relay, lambda: ({}, PAYLOAD), b"1042"),
            }
            pids = {
                "API server": plane.api_server.pid,
                "etcd": plane.etcd.pid,
                "gateway": mesh.gateway.server.pid,
                "operator": mesh.operator.pid,
            }
            one, bare_one, _, many, bare_many, relayed = await compare(senders, pids)
    ceiling = statistics.median(relayed.over(bare_many, "rate"))
    print(f"  The bare relay has {ceiling:.2f} of the bare client's rate")
    return [
        verdict("rate over the bare client's", many.over(bare_many, "rate"), at_least=0.7),
        verdict("p50 over the bare client's", one.over(bare_one, "p50_ms"), at_most=1.4),
    ]


async def redis(plane):
    """Valkey with appendfsync always, beside Restate"""
    async with (
        peer(plane, "echo") as echo,
        running_valkey() as valkey,
        installation(plane, "--store", valkey.url) as mesh,
        restate_sender(plane, echo) as restate,
    ):
        await offer_echo(mesh, echo)
        senders = {"Agent-Reach": task_sender(mesh), "Restate": restate}
        pids = {"Valkey": valkey.child.pid, "gateway": mesh.gateway.server.pid}
        _, _, many, theirs = await compare(senders, pids)
    return [
        verdict("rate over Restate's", many.over(theirs, "rate"), at_least=1.5),
        verdict("p99 over Restate's", many.over(theirs, "p99_ms"), at_most=1),
    ]
