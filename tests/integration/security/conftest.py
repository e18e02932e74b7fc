import pytest

from support.secured import secured_mesh


@pytest.fixture(scope="package")
async def security_mesh(control_plane):
    """With authentication on, and logging all that it can."""
    flags = ("--egress-allow", "127.0.0.1", "--log-level", "debug")
    async with secured_mesh(control_plane, *flags) as mesh:
        yield mesh


@pytest.fixture(scope="module")
async def mesh(security_mesh):
    yield security_mesh
    await security_mesh.clear()
