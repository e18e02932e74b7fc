"""The `reach` command, pointed at one gateway."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from dataclasses import dataclass
from decimal import Decimal

from typer.testing import CliRunner

from agent_reach_cli.errors import CommandError
from agent_reach_cli.local.servers import environment_without_settings
from agent_reach_cli.main import app
from support import processes

REACH = (sys.executable, "-m", "agent_reach_cli")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_float=Decimal)

    @property
    def ids(self):
        return [each["task_id"] for each in self.json["items"]]

    def line_with(self, text):
        (line,) = (line for line in self.out.split("\n") if text in line)
        return line


class Reach:
    def __init__(self, gateway, token="", **env):
        self._env = {"REACH_GATEWAY": gateway, "REACH_TOKEN": token, **env}

    async def __call__(self, *arguments, stdin=None):
        """In this process, which is quicker. One at a time, as it swaps the standard streams."""
        done = await asyncio.to_thread(
            CliRunner().invoke, app, list(map(str, arguments)), input=stdin, env=self._env
        )
        if done.exception and not isinstance(done.exception, SystemExit | CommandError):
            raise done.exception
        error = str(done.exception) if isinstance(done.exception, CommandError) else ""
        return Outcome(done.exit_code, done.stdout, done.stderr + error)

    async def process(self, *arguments, stdin="", **env):
        env = environment_without_settings() | self._env | env
        done = await processes.run(*REACH, *arguments, stdin=stdin, env=env)
        return Outcome(done.returncode, done.stdout, done.stderr)

    @asynccontextmanager
    async def running(self, *arguments, stdout=asyncio.subprocess.PIPE):
        env = environment_without_settings() | self._env
        child = await asyncio.create_subprocess_exec(
            *REACH, *arguments, stdout=stdout, stderr=asyncio.subprocess.PIPE, env=env
        )
        try:
            yield child
        finally:
            if child.returncode is None:
                child.kill()
            await child.wait()


async def until_said(child, text):
    """Its standard error, up to that text."""
    return (await asyncio.wait_for(child.stderr.readuntil(text.encode()), 30)).decode()
