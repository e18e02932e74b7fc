"""A one-node cluster, as the first process of its namespaces: `node FOLDER COMMAND...`.

It runs the command with E2E_KUBECONFIG set. When it exits, the kernel ends the cluster.
"""

import asyncio
import json
import os
import secrets
import socket
import sys
import time
from pathlib import Path

from agent_reach_cli.errors import CommandError
from agent_reach_cli.local import certificates
from agent_reach_cli.local.children import Child
from agent_reach_cli.local.tools import CONTROL_PLANE, fetch
from e2e.harness.images import PYTHON_IMAGE
from e2e.harness.isolation import confine, run
from support import processes

NAME = "reach-e2e"
ADDRESS = "10.244.0.1"
PODS = "10.244.0.0/24"
SERVICES = "10.96.0.0/16"
CNI_PLUGINS = Path("/usr/lib/cni")

_BRIDGE = "cni0"
_ETCD = "http://127.0.0.1:2379"
_CONTAINERD = "/run/containerd/containerd.sock"


async def fetch_tools():
    # The server package brings the kubelet and kube-proxy with it.
    return [await fetch(*CONTROL_PLANE), await fetch("coredns")]


class Node:
    def __init__(self, folder, tools):
        self.folder = folder
        self.kubeconfig = folder / "kubeconfig"
        self._certificate = folder / "certificates/apiserver.crt"
        self._env = {"PATH": os.pathsep.join([*map(str, tools), os.environ["PATH"]])}

    async def start(self):
        _make_network()
        await asyncio.gather(self._start_control_plane(), self._start_containerd())
        await self._start_services()
        kubelet = await self._start_kubelet()
        await self._until(kubelet, "wait", "--for=condition=Ready", f"node/{NAME}", "--timeout=5s")

    async def _start_control_plane(self):
        token = secrets.token_urlsafe(32)
        accounts_key = self._write("accounts.key", certificates.key_pem(certificates.new_key()))
        server = {"server": f"https://{ADDRESS}:6443", "certificate-authority": self._certificate}
        self._write_json(
            self.kubeconfig.name,
            clusters=[{"name": NAME, "cluster": server}],
            users=[{"name": NAME, "user": {"token": token}}],
            contexts=[{"name": NAME, "context": {"cluster": NAME, "user": NAME}}],
            **{"current-context": NAME},
        )
        await self._spawn("etcd", data_dir=self.folder / "etcd")
        api_server = await self._spawn(
            "kube-apiserver",
            etcd_servers=_ETCD,
            advertise_address=ADDRESS,
            cert_dir=self._certificate.parent,
            service_cluster_ip_range=SERVICES,
            token_auth_file=self._write("tokens", f"{token},admin,admin,system:masters".encode()),
            authorization_mode="RBAC",
            kubelet_preferred_address_types="InternalIP",
            service_account_issuer=server["server"],
            service_account_key_file=accounts_key,
            service_account_signing_key_file=accounts_key,
        )
        await self._until(api_server, "get", "--raw=/readyz")

    async def _start_services(self):
        alone = {"kubeconfig": self.kubeconfig, "leader_elect": "false", "secure_port": 0}
        await self._spawn(
            "kube-controller-manager",
            root_ca_file=self._certificate,
            flex_volume_plugin_dir=self.folder / "volume-plugins",
            **alone,
        )
        await self._spawn("kube-scheduler", **alone)
        # The conntrack limits and timeouts are the host's too, and 0 leaves them alone.
        await self._spawn(
            "kube-proxy",
            kubeconfig=self.kubeconfig,
            proxy_mode="iptables",
            masquerade_all="true",
            bind_address=ADDRESS,
            conntrack_max_per_core=0,
            conntrack_tcp_timeout_established=0,
            conntrack_tcp_timeout_close_wait=0,
            oom_score_adj=0,
        )
        zone = f"kubernetes cluster.local {{\nkubeconfig {self.kubeconfig} {NAME}\n}}"
        await self._spawn("coredns", conf=self._write("Corefile", f". {{\n{zone}\n}}\n".encode()))

    async def _start_containerd(self):
        addresses = {"type": "host-local", "subnet": PODS, "routes": [{"dst": "0.0.0.0/0"}]}
        bridge = {"type": "bridge", "bridge": _BRIDGE, "isGateway": True, "ipam": addresses}
        (self.folder / "cni").mkdir()
        self._write_json("cni/pods.conflist", cniVersion="1.0.0", name="pods", plugins=[bridge])
        config = f"""
            version = 2
            root = "{self.folder}/containerd"
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PYTHON_IMAGE}"
            restrict_oom_score_adj = true
            disable_apparmor = true
            disable_hugetlb_controller = true
            cni = {{bin_dir = "{CNI_PLUGINS}", conf_dir = "{self.folder}/cni"}}
        """
        containerd = await self._spawn(
            "containerd", config=self._write("containerd.toml", config.encode())
        )
        await containerd.wait_until(lambda: asyncio.to_thread(Path(_CONTAINERD).exists))
        for archive in sorted(self.folder.glob("image-*.tar")):
            await asyncio.to_thread(run, "ctr", "--namespace=k8s.io", "images", "import", archive)

    async def _start_kubelet(self):
        config = self._write_json(
            "kubelet.json",
            apiVersion="kubelet.config.k8s.io/v1beta1",
            kind="KubeletConfiguration",
            containerRuntimeEndpoint=f"unix://{_CONTAINERD}",
            authentication={"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            authorization={"mode": "AlwaysAllow"},
            clusterDNS=[ADDRESS],
            clusterDomain="cluster.local",
            resolvConf="",
            cgroupDriver="cgroupfs",
            cgroupsPerQOS=False,
            enforceNodeAllocatable=[],
            failSwapOn=False,
            oomScoreAdj=0,
            imageGCHighThresholdPercent=100,  # Nothing could pull an image again.
            evictionHard={"memory.available": "1Mi"},
            volumePluginDir=self.folder / "volume-plugins",
        )
        return await self._spawn(
            "kubelet",
            config=config,
            kubeconfig=self.kubeconfig,
            node_ip=ADDRESS,
            root_dir=self.folder / "kubelet",
        )

    async def _spawn(self, program, **flags):
        command = [program, *(f"--{k.replace('_', '-')}={v}" for k, v in flags.items())]
        log = self.folder / f"{program}.log"
        return await Child.start(program, command, log=log, env=self._env)

    async def _until(self, child, *arguments):
        async def succeeds():
            env = self._env | {"KUBECONFIG": str(self.kubeconfig), "HOME": str(self.folder)}
            return (await processes.run("kubectl", *arguments, env=env)).returncode == 0

        await child.wait_until(succeeds)

    def _write(self, name, content):
        (self.folder / name).write_bytes(content)
        return self.folder / name

    def _write_json(self, file_name, **content):
        return self._write(file_name, json.dumps(content, default=str).encode())


def _make_network():
    """No default route, and no link to the host."""
    socket.sethostname(NAME)
    for command in (
        "link set lo up",
        # Without an address of its own, a bridge changes it as pods come and go.
        f"link add {_BRIDGE} address 02:00:00:00:00:01 type bridge",
        f"address add {ADDRESS}/24 dev {_BRIDGE}",
        f"link set {_BRIDGE} up",
        f"route add {SERVICES} dev {_BRIDGE}",
    ):
        run("ip", *command.split())


async def main(folder, command):
    started = time.monotonic()
    node = Node(folder, await fetch_tools())
    confine(folder)
    await node.start()
    print(f"The node is ready after {time.monotonic() - started:.0f} s.", flush=True)
    env = os.environ | {"E2E_KUBECONFIG": str(node.kubeconfig)}
    return await (await asyncio.create_subprocess_exec(*command, env=env)).wait()


if __name__ == "__main__":
    try:
        sys.exit(asyncio.run(main(Path(sys.argv[1]), sys.argv[2:])))
    except CommandError as error:
        sys.exit(f"Error: {error}")
