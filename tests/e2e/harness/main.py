"""`make e2e`: builds the image, starts a node and runs the suite. Arguments go to pytest."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from e2e.harness import images, isolation, node
from support.helm import fetch_helm

_PACKAGES = {
    "buildah": "buildah",
    "conntrack": "conntrack",
    "containerd": "containerd",
    str(node.CNI_PLUGINS / "bridge"): "containernetworking-plugins",
    "debootstrap": "debootstrap",
    "ip": "iproute2",
    "iptables": "iptables",
    "runc": "runc",
}
_LOGS = images.REPOSITORY / "build" / "e2e"


def _check_host():
    otherwise = "or bring a cluster: make e2e E2E_KUBECONFIG=FILE IMAGE=PUSHED_IMAGE"
    if os.geteuid() != 0:
        sys.exit(f"A kubelet needs root. Run this as root, {otherwise}")
    if missing := [package for tool, package in _PACKAGES.items() if not shutil.which(tool)]:
        sys.exit(f"Programs are missing. Run `apt-get install {' '.join(missing)}`, {otherwise}")


def _run_on_a_node(command, folder):
    inner = [sys.executable, "-m", "e2e.harness.node", folder, *command]
    with isolation.own_cgroups() as join:
        process = subprocess.Popen([*isolation.UNSHARE.split(), *inner], preexec_fn=join)
        try:
            return process.wait()
        finally:
            process.kill()
            process.wait()


def _keep_logs(folder):
    _LOGS.mkdir(parents=True, exist_ok=True)
    for log in folder.glob("*.log"):
        shutil.copy(log, _LOGS)
    print(f"The node's logs are in {_LOGS}")


def main():
    pytest = [sys.executable, "-m", "pytest", "tests/e2e", "--verbose", "-rP", *sys.argv[1:]]
    if os.environ.get("E2E_KUBECONFIG"):
        return subprocess.call(pytest)
    _check_host()
    started, image = time.monotonic(), os.environ["E2E_IMAGE"]
    # Everything is fetched now, as the node has no route out.
    asyncio.run(node.fetch_tools())
    asyncio.run(fetch_helm())
    images.build(image)
    with tempfile.TemporaryDirectory(prefix="reach-e2e-") as name:
        images.export(image, name)
        before = isolation.host_state()
        if status := _run_on_a_node(pytest, name):
            _keep_logs(Path(name))
    if changes := before ^ isolation.host_state():
        sys.exit("The host has changed during the run:\n" + "\n".join(sorted(changes)))
    print("The host's sysctls, mounts, cgroups, links, iptables rules and /etc are unchanged.")
    print(f"{'Failed' if status else 'Passed'} in {time.monotonic() - started:.0f} s.")
    return status


if __name__ == "__main__":
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    sys.exit(main())
