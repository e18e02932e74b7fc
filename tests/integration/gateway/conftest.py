import pytest

from support.mesh import running_mesh


@pytest.fixture(scope="session")
async def mesh(control_plane):
    """An operator and two replicas, shared by every test that leaves them running."""
    async with running_mesh(control_plane) as mesh:
        yield mesh
