"""The job on each store, beside its baseline."""

from functools import partial

from agent_reach.kube import kinds
from agent_reach_gateway.admission.idempotency import random_name
from bench.load import closed_loop, interleaved, verdict
from bench.restate_server import restate_sender
from bench.stage import installation, offer_echo, peer, task_sender
from support.processes import fresh_namespace
from support.valkey import running_valkey

ROUNDS = 5
# So that nothing is collected meanwhile, as the bare client deletes nothing either.
_ROOMY = ("--store-max-tasks", "100000", "--store-max-bytes", "1GiB")


def bare_writer(kube, sample):
    """The two writes of a Task that the gateway made, and nothing else."""

    async def write():
        name = random_name()
        metadata = {"name": name, "annotations": sample["metadata"]["annotations"]}
        body = {"metadata": metadata, "spec": sample["spec"]}
        created = await kube.create(kinds.TASK, body, metadata_only=True)
        version = {"name": name, "resourceVersion": created["metadata"]["resourceVersion"]}
        await kube.replace_status(kinds.TASK, {"metadata": version, "status": sample["status"]})

    return lambda: write


async def compare(ours, theirs, name, seconds):
    senders = {"Agent-Reach": ours, name: theirs}
    runs = {
        f"{who}, {clients} at once": partial(closed_loop, sender, clients, seconds)
        for clients in (1, 32)
        for who, sender in senders.items()
    }
    return (await interleaved(runs, ROUNDS)).values()


async def resources(plane):
    """Task resources, beside a bare client that makes the same writes"""
    async with (
        peer(plane, "echo") as echo,
        installation(plane, budget=_ROOMY) as mesh,
        fresh_namespace(plane) as kube,
    ):
        await offer_echo(mesh, echo)
        await closed_loop(ours := task_sender(mesh), 1, 1)
        bare = bare_writer(kube, (await mesh.kube.list(kinds.TASK))[0])
        one, bare_one, many, bare_many = await compare(ours, bare, "Bare client", 3)
    return [
        verdict("rate over the bare client's", many.rate / bare_many.rate, at_least=0.7),
        verdict("p50 over the bare client's", one.p50_ms / bare_one.p50_ms, at_most=1.4),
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
        _, _, many, theirs = await compare(task_sender(mesh), restate, "Restate", 4)
    return [
        verdict("rate over Restate's", many.rate / theirs.rate, at_least=1.5),
        verdict("p99 over Restate's", many.p99_ms / theirs.p99_ms, at_most=1),
    ]
