"""Starts an installation and tells each story on it."""

import aiohttp
from rich.console import Console

from agent_reach_cli.demo.narrator import Narrator
from agent_reach_cli.demo.refund import story as refund
from agent_reach_cli.demo.stage import Stage
from agent_reach_cli.local.children import free_port
from agent_reach_cli.local.installation import local_installation
from agent_reach_cli.local.servers import environment_without_settings

STORIES = (refund.tell,)


async def run_demo() -> None:
    narrator = Narrator(Console(markup=False, highlight=False, emoji=False))
    narrator.scene("Start etcd, kube-apiserver, the operator and a gateway")
    async with (
        local_installation(
            namespace="demo", port=free_port(), auth="none", env=environment_without_settings()
        ) as installation,
        aiohttp.ClientSession(installation.url, timeout=aiohttp.ClientTimeout(total=45)) as session,
    ):
        narrator.say(f"The gateway is ready at {installation.url}.")
        stage = Stage(installation, session, narrator)
        for tell in STORIES:
            await tell(stage)
    narrator.scene("Done")
    narrator.say("Everything is stopped and removed. To try your own agent, run: reach dev")
