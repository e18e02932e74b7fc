import pytest

from support.mesh import running_mesh
from support.programs import Programs


@pytest.fixture(scope="module")
async def mesh(control_plane, shared_mesh):
    """An operator and two replicas, shared by every test that leaves them running."""
    async with shared_mesh.using(lambda: running_mesh(control_plane)) as mesh:
        yield mesh


@pytest.fixture
async def programs(mesh, tmp_path):
    async with Programs(tmp_path, mesh.gateway.url) as programs:
        yield programs
