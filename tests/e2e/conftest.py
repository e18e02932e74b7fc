import os

import pytest

from agent_reach.resources.crds import definitions
from agent_reach_cli.local.tools import control_plane_tools
from e2e import workloads
from e2e.cluster import AGENTS, CALLERS, NAMESPACE, RELEASE, Cluster

_NAMESPACES = [f"namespace/{name}" for name in (NAMESPACE, AGENTS, CALLERS)]
_OURS = [*_NAMESPACES, *(f"crd/{crd['metadata']['name']}" for crd in definitions())]


@pytest.fixture(scope="session")
async def empty_cluster():
    """Only the one that E2E_KUBECONFIG names: the current context might be production."""
    if not (kubeconfig := os.environ.get("E2E_KUBECONFIG")):
        pytest.exit("Start these tests with `make e2e`.", returncode=2)
    cluster = Cluster(kubeconfig, os.environ["E2E_IMAGE"], [await control_plane_tools()])
    if taken := await cluster.kubectl("get", *_OURS, "--ignore-not-found", "-oname"):
        pytest.exit(f"The tests would delete these, so use another cluster:\n{taken}", returncode=2)
    try:
        for name in (NAMESPACE, AGENTS, CALLERS):
            await cluster.kubectl("create", "namespace", name)
        level = "pod-security.kubernetes.io/enforce=restricted"
        await cluster.kubectl("label", *_NAMESPACES, level)
        yield cluster
    finally:
        await cluster.helm("uninstall", RELEASE, "--ignore-not-found")
        await cluster.kubectl("delete", *_OURS, "--ignore-not-found", "--timeout=150s")


@pytest.fixture(scope="session")
async def installed(empty_cluster):
    cluster, image = empty_cluster, empty_cluster.image
    try:
        await cluster.release("install")
        pair, single = (
            workloads.agent_pods("pair", image, 2),
            workloads.agent_pods("solo", image, 1),
        )
        await cluster.apply(workloads.scripts(), *pair, *single, namespace=AGENTS)
        await cluster.apply(workloads.scripts(), *workloads.client(image), namespace=CALLERS)
        for name in ("deployment/pair", "deployment/solo"):
            await cluster.wait(name, "Available", AGENTS)
        await cluster.wait("pod/client", "Ready", CALLERS)
    except AssertionError:
        print(await cluster.report())
        raise
    return cluster


@pytest.fixture
async def cluster(installed, request):
    failures = request.session.testsfailed
    yield installed
    if request.session.testsfailed > failures:
        print(await installed.report())
