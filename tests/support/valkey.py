"""A real Valkey on loopback, from conda-forge."""

import asyncio
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from redis.asyncio import Redis
from redis.exceptions import RedisError

from agent_reach_cli.local.children import LOOPBACK, Child, free_port
from agent_reach_cli.local.tools import fetch

SYNCED = {"appendonly": "yes", "appendfsync": "always"}


class Valkey:
    def __init__(self, folder, config):
        self.folder = folder
        self.port = free_port()
        self.url = f"redis://{LOOPBACK}:{self.port}"
        self.child = None
        self._config = {"bind": LOOPBACK, "port": self.port, "dir": folder, "save": ""} | config

    async def start(self):
        program = await fetch("valkey-server") / "valkey-server"
        flags = [word for name, value in self._config.items() for word in (f"--{name}", str(value))]
        self.child = await Child.start("valkey", [program, *flags], log=self.folder / "log", env={})

        async def answers():
            with suppress(RedisError):
                return await self.call("PING")
            return False

        await self.child.wait_until(answers)

    async def kill(self):
        await self.child.kill()

    async def call(self, *command):
        password = self._config.get("requirepass")
        async with Redis.from_url(self.url, password=password, retry=None) as client:
            return await asyncio.wait_for(client.execute_command(*command), 30)


@asynccontextmanager
async def running_valkey(config=SYNCED):
    with tempfile.TemporaryDirectory(prefix="reach-valkey-") as folder:
        valkey = Valkey(Path(folder), config)
        await valkey.start()
        try:
            yield valkey
        finally:
            await valkey.kill()
