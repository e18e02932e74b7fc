from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from agent_reach_cli.local.control_plane import ControlPlane
from support import processes
from support.forks import Forker


@pytest.fixture(scope="session")
async def control_plane():
    processes.forkers |= {role: Forker(role) for role in ("gateway", "operator")}
    async with ControlPlane.running() as plane:
        yield plane
        await processes.kill_servers()
    for forker in processes.forkers.values():
        await forker.close()


class SharedMesh:
    """The installation that the modules of one folder share. Even an idle one costs time."""

    def __init__(self):
        self.folder = self.mesh = None
        self.stack = AsyncExitStack()

    @asynccontextmanager
    async def using(self, start):
        self.mesh = self.mesh or await self.stack.enter_async_context(start())
        yield self.mesh
        await self.mesh.clear()


@pytest.fixture(scope="session")
async def shared_mesh(control_plane):
    shared = SharedMesh()
    async with shared.stack:
        yield shared


@pytest.fixture(scope="module", autouse=True)
async def end_the_last_folders_mesh(request, shared_mesh):
    if shared_mesh.folder != request.path.parent:
        await shared_mesh.stack.aclose()
        shared_mesh.folder, shared_mesh.mesh = request.path.parent, None


@pytest.fixture
async def kube(control_plane):
    async with processes.fresh_namespace(control_plane) as kube:
        yield kube


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if report.failed:
        report.sections += processes.log_sections()
    if call.when == "teardown":
        processes.forget_ended_servers()
    return report
