import pytest

from support.mesh import running_mesh


@pytest.fixture(scope="package")
async def gateway_mesh(control_plane):
    """An operator and two replicas, shared by every test that leaves them running."""
    async with running_mesh(control_plane) as mesh:
        yield mesh


@pytest.fixture(scope="module")
async def mesh(gateway_mesh):
    yield gateway_mesh
    await gateway_mesh.clear()
