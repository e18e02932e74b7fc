import asyncio
from contextlib import asynccontextmanager

import pytest

from agent_reach_cli.local.children import free_port
from support.a2a_clients import Clients
from support.agents import echo
from support.mesh import empty_mesh
from support.secured import api_key

FLAGS = ("--egress-allow", "127.0.0.1", "--semantic-model", "none", "--lease-duration", "3s")


@asynccontextmanager
async def a2a_mesh(control_plane):
    """With authentication on, and gRPC on both replicas."""
    async with empty_mesh(control_plane, (*FLAGS, "--log-level", "debug")) as mesh:
        mesh.admin_token = await api_key(mesh, "admin")
        replicas = (mesh.add_replica("--grpc-port", free_port()) for _ in range(2))
        await asyncio.gather(mesh.start_operator(), *replicas)
        mesh.caller_token = await api_key(mesh, name="shop")
        yield mesh


@pytest.fixture(scope="module")
async def mesh(control_plane, shared_mesh):
    async with shared_mesh.using(lambda: a2a_mesh(control_plane)) as mesh:
        yield mesh


@pytest.fixture
async def clients(mesh):
    async with Clients(mesh.gateway.url, mesh.caller_token) as clients:
        yield clients


@pytest.fixture(scope="module")
async def shared(mesh):
    return await mesh.agent(contract={"description": "Repeat what is said"})


@pytest.fixture
def agent(shared):
    shared.behaviour, shared.calls, shared.cancellations = echo, [], []
    return shared
