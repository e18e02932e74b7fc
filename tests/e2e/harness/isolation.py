"""Keeps a kubelet and its containers away from the host, and checks that it worked."""

import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

# When the first process of a PID namespace ends, the kernel ends every other one in it.
UNSHARE = "unshare --net --mount --uts --ipc --cgroup --pid --fork --kill-child --mount-proc"

# The kubelet insists on these values, which no namespace covers.
_TUNABLES = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1000000,
    "kernel/keys/root_maxbytes": 25000000,
}
_WATCHED_SYSCTLS = (*_TUNABLES, "net/ipv4/ip_forward", "net/ipv4/conf/all/route_localnet")
_CGROUPS = Path("/sys/fs/cgroup")


def run(*command):
    return subprocess.run(command, check=True, text=True, stdout=subprocess.PIPE).stdout


def host_state():
    """What a node would change if it were not confined."""
    tops = [*(point for point, _, _ in _hierarchies()), "/run", "/var/lib", "/var/log", "/opt"]
    return {
        *(f"sysctl {name}={Path('/proc/sys', name).read_text()}" for name in _WATCHED_SYSCTLS),
        *(f"mount {line}" for line in Path("/proc/mounts").read_text().splitlines()),
        *(f"link {path.name}" for path in Path("/sys/class/net").iterdir()),
        *(f"rule {line}" for line in run("iptables-save").splitlines() if line.startswith("-")),
        *(f"folder {path}" for top in tops for path in Path(top).iterdir() if path.is_dir()),
        *(f"file {path} {path.lstat().st_mtime}" for path in Path("/etc").rglob("*")),
    }


def _hierarchies():
    """The mount point, type and options of each cgroup hierarchy."""
    mounts = (line.split()[1:4] for line in Path("/proc/mounts").read_text().splitlines())
    return [(Path(point), kind, options) for point, kind, options in mounts if "cgroup" in kind]


def _parent_cgroup(point, kind, options):
    if kind == "cgroup2":
        return point  # Under one that holds processes, it could have no controllers.
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers.split(",")[0] in options.split(","):
            return point / path.lstrip("/")
    return point


@contextmanager
def own_cgroups():
    """Gives a function by which a child joins them. They are removed with all that is in them."""
    groups = [_parent_cgroup(*each) / f"reach-e2e-{os.getpid()}" for each in _hierarchies()]

    def join():
        for group in groups:
            (group / "cgroup.procs").write_text("0")

    try:
        for group in groups:
            group.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):
                if (group / "tasks").exists() and (group / name).exists():
                    (group / name).write_text((group.parent / name).read_text())
        yield join
    finally:
        for group in groups:
            for folder, _, _ in os.walk(group, topdown=False):
                _remove_once_empty(Path(folder))


def _remove_once_empty(group):
    deadline = time.monotonic() + 30
    while (group / "cgroup.procs").read_text() and time.monotonic() < deadline:
        time.sleep(0.1)
    group.rmdir()


def confine(folder):
    """Call inside the namespaces: covers every path of the host that a node writes to."""
    if os.getpid() != 1:
        raise SystemExit("This would mount over the host's own files. Start it with `make e2e`.")
    _mount_own_cgroups()
    for name, value in _TUNABLES.items():
        stand_in = folder / name.replace("/", ".")
        stand_in.write_text(f"{value}\n")
        run("mount", "--bind", stand_in, f"/proc/sys/{name}")
    for path in ("/run", "/var/log"):
        run("mount", "-t", "tmpfs", "tmpfs", path)
    for path in ("/etc", "/var/lib"):
        upper, work = (folder / f"{Path(path).name}-{part}" for part in ("upper", "work"))
        upper.mkdir()
        work.mkdir()
        layers = f"lowerdir={path},upperdir={upper},workdir={work}"
        run("mount", "-t", "overlay", "-o", layers, "overlay", path)
    run("mount", "--make-rshared", "/")


def _mount_own_cgroups():
    """Mounted afresh in a cgroup namespace, each hierarchy has our group as its root."""
    for point, kind, options in _hierarchies():
        run("umount", point)
        run("mount", "-t", kind, "-o", options, kind, point)
    if (_CGROUPS / "cgroup.controllers").exists():
        # Version 2 gives controllers only to the children of a group that holds no process.
        (_CGROUPS / "node").mkdir()
        for pid in (_CGROUPS / "cgroup.procs").read_text().split():
            (_CGROUPS / "node/cgroup.procs").write_text(pid)
        controllers = (_CGROUPS / "cgroup.controllers").read_text().split()
        (_CGROUPS / "cgroup.subtree_control").write_text(" ".join(f"+{c}" for c in controllers))
