"""The two writes of a Task that the gateway made, and nothing else."""

import secrets

from agent_reach.kube import kinds


async def create(kube, sample):
    metadata = {"name": f"rt-{secrets.token_hex(16)}"}
    metadata["annotations"] = sample["metadata"]["annotations"]
    body = {"metadata": metadata, "spec": sample["spec"]}
    return (await kube.create(kinds.TASK, body, metadata_only=True))["metadata"]


async def finish(kube, sample, created):
    version = {"name": created["name"], "resourceVersion": created["resourceVersion"]}
    await kube.replace_status(kinds.TASK, {"metadata": version, "status": sample["status"]})
