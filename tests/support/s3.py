"""A real S3 server on loopback: SeaweedFS, from conda-forge."""

import secrets
from contextlib import asynccontextmanager
from dataclasses import dataclass

from obstore.store import S3Store

from agent_reach_cli.local.children import LOOPBACK, Child, free_port
from agent_reach_cli.local.tools import fetch
from support.processes import run

_BUCKET = "reach"


@dataclass
class Bucket:
    server: Child
    endpoint: str
    env: dict

    @property
    def flags(self):
        return (
            "--object-store",
            f"s3://{_BUCKET}/documents",
            "--object-store-endpoint",
            self.endpoint,
        )

    async def names(self):
        options = {name.lower(): value for name, value in self.env.items()}
        store = S3Store(
            _BUCKET, endpoint=self.endpoint, client_options={"allow_http": True}, **options
        )
        return {each["path"].rsplit("/", 1)[-1] for each in await store.list().collect_async()}


@asynccontextmanager
async def running_bucket(folder):
    weed = await fetch("seaweedfs") / "weed"
    # Always set: without them the client would look for a cloud's metadata service.
    env = {"AWS_ACCESS_KEY_ID": "tests", "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16)}
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    flags = {
        **ports,
        "dir": folder,
        "ip": LOOPBACK,
        "ip.bind": LOOPBACK,
        "s3": "true",
        "s3.port.iceberg": 0,
        "master.telemetry": "false",
        "master.raftHashicorp": "true",  # It elects itself in a second, not in fifteen.
        "master.volumeSizeLimitMB": 512,
        "volume.minFreeSpace": "0",
    }
    command = [weed, "server", *(f"-{name}={value}" for name, value in flags.items())]
    server = await Child.start(
        "weed", command, log=folder / "weed.log", env=env | {"HOME": str(folder)}
    )
    try:
        endpoint = f"http://{LOOPBACK}:{ports['s3.port']}"
        await server.wait_for_http(f"{endpoint}/healthz")
        signing = ("--aws-sigv4", "aws:amz:us-east-1:s3", "--user", ":".join(env.values()))
        empty = ("--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD")
        made = await run(
            "curl",
            "-sS",
            "--fail-with-body",
            "-X",
            "PUT",
            *signing,
            *empty,
            f"{endpoint}/{_BUCKET}",
        )
        assert made.returncode == 0, made.stdout + made.stderr
        yield Bucket(server, endpoint, env)
    finally:
        await server.kill()
