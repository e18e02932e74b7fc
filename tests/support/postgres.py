"""A real PostgreSQL server on loopback, from conda-forge."""

import os
import signal
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psycopg

from agent_reach_cli.local.children import LOOPBACK, Child, free_port
from agent_reach_cli.local.tools import fetch
from support.processes import run

_NOBODY = 65534
# A change of user clears the signal that ends a child with its parent, so it is set again.
_AS_NOBODY = f"""
import ctypes, os, sys
prctl = ctypes.CDLL(None).prctl
os.setgroups([]), os.setgid({_NOBODY}), os.setuid({_NOBODY}), prctl(1, 9), os.chdir("/")
os.execv(sys.argv[1], sys.argv[1:])
"""


@asynccontextmanager
async def running_postgres():
    """Gives its URL."""
    # It refuses to run as root, and has its prefix built in, so that cannot be in root's home.
    root, port = os.geteuid() == 0, free_port()
    with patch.dict(os.environ, {"XDG_CACHE_HOME": "/var/cache"} if root else {}):
        programs = await fetch("postgresql 17.*")
    launcher = [sys.executable, "-c", _AS_NOBODY] if root else []
    with tempfile.TemporaryDirectory(prefix="reach-postgres-") as name:
        folder = Path(name)
        if root:
            os.chown(folder, _NOBODY, _NOBODY)
        data = f"--pgdata={folder / 'data'}"
        flags = ("--username=reach", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        made = await run(*launcher, programs / "initdb", data, *flags, env={})
        assert made.returncode == 0, made.stdout + made.stderr
        command = [programs / "postgres", "-D", folder / "data", "-h", LOOPBACK, "-p", str(port)]
        server = await Child.start(
            "postgres", [*launcher, *command, "-k", ""], log=folder / "postgres.log", env={}
        )
        url = f"postgresql://reach@{LOOPBACK}:{port}/postgres"

        async def answers():
            with suppress(psycopg.OperationalError):
                await (await psycopg.AsyncConnection.connect(url)).close()
                return True
            return False

        try:
            await server.wait_until(answers)
            yield url
        finally:
            server.send(signal.SIGQUIT)
            await server.stop()
