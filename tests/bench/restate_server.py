"""Restate, as a baseline. It needs npm, and is fetched into the virtual environment's folder."""

import secrets
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp
from uv import find_uv_bin

from agent_reach_cli.local.children import LOOPBACK, Child, free_port
from bench.load import Poster
from bench.stage import PAYLOAD, peer
from support.processes import run

_SERVER = "@restatedev/restate-server@1.8.1"
_HOME = Path(sys.prefix) / "restate"


async def _install():
    # Its install script does nothing but report the download.
    npm = "npm", "install", "--prefix", _HOME, "--ignore-scripts", "--no-audit", "--no-fund"
    pip = find_uv_bin(), "pip", "install", "--python", sys.executable, "--target", _HOME / "python"
    if not (_HOME / "python/restate").exists():
        for command in ((*npm, _SERVER), (*pip, "restate-sdk", "hypercorn")):
            done = await run(*command)
            assert done.returncode == 0, done.stderr
    return next(_HOME.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"))


@asynccontextmanager
async def restate_sender(plane, agent_url):
    program = await _install()
    ingress, admin, node = (f"{LOOPBACK}:{free_port()}" for _ in range(3))
    env = {
        "DO_NOT_TRACK": "true",
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_BASE_DIR": str(plane.directory / "restate"),
        "RESTATE_LISTEN_MODE": "tcp",
        "RESTATE_BIND_ADDRESS": node,
        "RESTATE_ADVERTISED_ADDRESS": f"http://{node}/",
        "RESTATE_INGRESS__BIND_ADDRESS": ingress,
        "RESTATE_ADMIN__BIND_ADDRESS": admin,
    }
    server = await Child.start("restate", [program], log=plane.directory / "restate.log", env=env)
    sdk = {"PYTHONPATH": str(_HOME / "python")}
    try:
        async with peer(plane, "restate_service", agent_url, env=sdk) as service:
            await server.wait_for_http(f"http://{admin}/health")
            await server.wait_for_http(f"http://{ingress}/restate/health")
            registering = aiohttp.request(
                "POST", f"http://{admin}/deployments", json={"uri": service}
            )
            async with registering as response:
                assert response.ok, await response.text()

            def make():
                return {"Idempotency-Key": secrets.token_hex(12)}, PAYLOAD

            yield lambda: Poster(f"http://{ingress}/Relay/send", make, b"1042")
    finally:
        await server.kill()
