"""Builds the node's images with no registry: a Debian base, and on it the real Dockerfile."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).parents[3]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "agent-reach" / "e2e"

# On the node the base stands in for the image that the examples name, and is the pause image too.
PYTHON_IMAGE = "python:3.11-slim"

_SUITE = "bookworm"
_BASE = f"localhost/agent-reach-base:{_SUITE}"
_BUILDAH = ["buildah", f"--root={CACHE / 'images'}", f"--runroot={CACHE / 'run'}"]


def _run(*command, **options):
    # buildah and debootstrap mount things, and would leave them mounted if they were interrupted.
    return subprocess.run(["unshare", "--mount", *command], text=True, check=True, **options)


def _buildah(*arguments):
    return _run(*_BUILDAH, *arguments, stdout=subprocess.PIPE).stdout.strip()


def _build_base():
    print(f"Building the base image, once, into {CACHE}", flush=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        root = Path(folder) / "root"
        mirror = os.environ.get("DEBIAN_MIRROR", "").split()
        packages = "--include=python3,python3-venv,ca-certificates"
        _run("debootstrap", "--variant=minbase", packages, _SUITE, root, *mirror)
        for download in (root / "var/cache/apt/archives").glob("*.deb"):
            download.unlink()
        container = _buildah("from", "scratch")
        _buildah("add", container, root, "/")
        path = "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin"
        _buildah("config", path, "--cmd=sleep infinity", container)
        _buildah("commit", "--quiet", "--rm", container, _BASE)


def build(image):
    CACHE.mkdir(parents=True, exist_ok=True)
    if _BASE not in _buildah("images", "--format={{.Name}}:{{.Tag}}").split():
        _build_base()
    settings = {"BASE": _BASE, "BUILDAH_ISOLATION": "chroot", "BUILDAH_LAYERS": "true"}
    builder = f"BUILDER={' '.join(_BUILDAH)}"
    _run("make", "image", f"IMAGE={image}", builder, cwd=REPOSITORY, env=os.environ | settings)
    _prune()
    print(
        _buildah("images", "--filter=dangling=false", "--format={{.Name}}: {{.Size}}"), flush=True
    )


def _prune():
    """The newest image without a name is the build stage, whose layers the next run reuses."""
    unnamed = json.loads(_buildah("images", "--filter=dangling=true", "--json")) or []
    for image in sorted(unnamed, key=lambda image: image["createdatraw"])[:-1]:
        _buildah("rmi", image["id"])


def export(image, folder):
    """As archives in `folder`, for the node to import."""
    for number, (stored, name) in enumerate({_BASE: PYTHON_IMAGE, image: image}.items()):
        _buildah("push", "--quiet", stored, f"docker-archive:{folder}/image-{number}.tar:{name}")
