"""The operator and the gateway, each run by the `reach` command in a process of its own."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from agent_reach_cli.local.children import LOOPBACK, Child, python_module


def environment_without_settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("REACH_")}


async def spawn_server(
    role: str,
    *,
    kubeconfig: Path,
    namespace: str,
    port: int,
    flags: Sequence[str],
    env: Mapping[str, str],
    log: Path,
) -> Child:
    command = [
        *python_module("agent_reach_cli"),
        *(role, "--namespace", namespace, "--host", LOOPBACK, "--port", str(port), *flags),
    ]
    return await Child.start(
        f"the {role}", command, log=log, env={**env, "KUBECONFIG": str(kubeconfig)}
    )
