import pytest

from support.mesh import running_mesh


@pytest.fixture(scope="module")
async def mesh(control_plane, shared_mesh):
    """An operator and two replicas, shared by every test that leaves them running."""
    async with shared_mesh.using(lambda: running_mesh(control_plane)) as mesh:
        yield mesh
