"""The processes of a chaos run, with a proxy on each link that is to fail."""

import asyncio
import json
import os
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from agent_reach_cli.local.children import Child, free_port
from agent_reach_cli.local.control_plane import ControlPlane
from support.mesh import OPEN, Client, empty_mesh
from support.proxy import TcpProxy
from support.valkey import running_valkey

GATEWAYS = 3
# Each is a capability with two agents, so that there is always one to fail over to.
CAPABILITIES = {
    "never": ("Never", {}),
    "sameagent": ("SameAgent", {}),
    "anyagent": ("AnyAgent", {}),
    "broadcast": ("Never", {}),
    "approval": ("Never", {"approval": {"required": True}}),
    "follow-up": ("SameAgent", {"nextRoutes": ["never"]}),
    "compensation": ("SameAgent", {"compensation": {"capability": "never"}}),
}


class AgentProcess:
    def __init__(self, name, stage):
        self.name = name
        self.port = free_port()
        self.proxy = TcpProxy(self.port)
        self.url = f"http://127.0.0.1:{self.proxy.port}"
        self.child = None
        self._stage = stage

    async def start(self):
        stage, script = self._stage, Path(__file__).with_name("agent.py")
        urls = [client.url for client in stage.clients]
        command = [sys.executable, "-P", script, self.name, str(self.port), stage.ledger, *urls]
        log = stage.ledger.with_name(f"{self.name}.log")
        self.child = await Child.start(self.name, command, log=log, env=os.environ)
        await self.child.wait_for_http(f"http://127.0.0.1:{self.port}/healthz")

    async def kill(self):
        if self.child:
            await self.child.kill()


class Stage:
    def __init__(self, mesh, lease_s, valkey):
        self.valkey = valkey
        self.mesh = mesh
        self.plane = mesh.control_plane
        self.lease_s = lease_s
        self.ledger = self.plane.directory / "ledger.jsonl"
        self.ports = [free_port() for _ in range(GATEWAYS)]
        self.clients = [Client(mesh.session, f"http://127.0.0.1:{port}") for port in self.ports]
        self.api_proxies = [TcpProxy(self.plane.port) for _ in self.ports]
        self.valkey_proxies = [TcpProxy(valkey.port) for _ in self.ports] if valkey else []
        self.gateways = [None] * GATEWAYS
        self.agents = [AgentProcess(f"agent-{letter}", self) for letter in "ab"]

    async def start_gateway(self, index):
        kubeconfig = self.plane.write_kubeconfig(port=self.api_proxies[index].port)
        store = (
            f"redis://127.0.0.1:{self.valkey_proxies[index].port}" if self.valkey else "kubernetes"
        )
        self.gateways[index] = await self.mesh.add_replica(
            "--store", store, kubeconfig=kubeconfig, port=self.ports[index]
        )

    async def declare(self):
        for capability, (rule, spec) in CAPABILITIES.items():
            protocol = "HTTP" if rule == "Never" else "Envelope"
            retry = {"onUnknownOutcome": rule, "maxAttempts": 6, "baseDelay": "300ms"}
            # No deadline falls within a run, so none can end a task that is stuck.
            await self.mesh.capability(
                capability, timeout="30m", attemptTimeout="4s", retry=retry, **spec
            )
            for agent, limit in zip(self.agents, ({}, {"maxConcurrency": 8}), strict=True):
                name = f"{agent.name}-{capability}"
                await self.mesh.declare(
                    name,
                    protocol=protocol,
                    endpoint={"url": f"{agent.url}/{protocol}"},
                    health={"path": "/healthz", "interval": "1s"},
                    capabilities=[{"name": capability}],
                    **limit,
                )
                await self.mesh.until_routed(name)

    def read_ledger(self):
        return [json.loads(line) for line in self.ledger.read_bytes().splitlines()]

    def count_in_logs(self, **fields):
        lines = (line for replica in self.mesh.replicas for line in replica.server.logs())
        return sum(fields.items() <= line.items() for line in lines)


@asynccontextmanager
async def running_stage(lease_s, store):
    flags = (*OPEN, "--lease-duration", f"{lease_s}s", "--callback-attempts", "4")
    async with AsyncExitStack() as stack:
        plane = await stack.enter_async_context(ControlPlane.running())
        mesh = await stack.enter_async_context(empty_mesh(plane, flags))
        valkey = await stack.enter_async_context(running_valkey()) if store == "redis" else None
        stage = Stage(mesh, lease_s, valkey)
        agent_proxies = (agent.proxy for agent in stage.agents)
        for proxy in (*stage.api_proxies, *stage.valkey_proxies, *agent_proxies):
            await stack.enter_async_context(proxy)
        for agent in stage.agents:
            stack.push_async_callback(agent.kill)
        await asyncio.gather(
            mesh.start_operator(),
            *map(stage.start_gateway, range(GATEWAYS)),
            *(agent.start() for agent in stage.agents),
        )
        await stage.declare()
        yield stage
