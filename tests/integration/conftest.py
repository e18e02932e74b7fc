import pytest

from agent_reach_cli.local.control_plane import ControlPlane
from support import processes


@pytest.fixture(scope="session")
async def control_plane():
    async with ControlPlane.running() as plane:
        yield plane
        await processes.kill_servers()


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
