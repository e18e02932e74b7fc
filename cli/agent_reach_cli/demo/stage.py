"""What a story can do: start agents, declare them, send tasks and run kubectl."""

import asyncio
import os
import subprocess
from contextlib import suppress
from string import Template
from typing import Any

import aiohttp

from agent_reach.wire import Receipt
from agent_reach_cli.demo.narrator import Narrator
from agent_reach_cli.errors import CommandError
from agent_reach_cli.local.children import LOOPBACK, Child, free_port, python_module
from agent_reach_cli.local.installation import Installation

_PATIENCE_S = 30
_RECEIPT_HIGHLIGHTS = {
    *("task_id", "trace_id", "state", "capability", "agent"),
    *("result", "error", "effect", "children"),
}


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise CommandError(f"the demo failed: {otherwise}")


class Stage:
    def __init__(
        self, installation: Installation, gateway: aiohttp.ClientSession, narrator: Narrator
    ) -> None:
        self.narrator = narrator
        self._installation = installation
        self._gateway = gateway

    async def start_agent(self, name: str, module: str) -> str:
        """Run a module that calls `agent_server.serve`, and give its URL."""
        port = free_port()
        child = await Child.start(
            f"the agent {name}",
            python_module(module),
            log=self._installation.logs / f"agent-{name}.log",
            env={**os.environ, "PORT": str(port), "GATEWAY_URL": self._installation.url},
        )
        self._installation.processes.append(child)
        url = f"http://{LOOPBACK}:{port}"
        await child.wait_for_http(f"{url}/healthz")
        self.narrator.say(f"The agent {name} is process {child.pid}, at {url}.")
        return url

    async def apply(self, manifest: str, **values: str) -> None:
        """`values` fill in the manifest's ${placeholders}."""
        await self.kubectl("apply", "-f", "-", stdin=Template(manifest).safe_substitute(values))

    async def kubectl(self, *arguments: str, stdin: str = "") -> None:
        self.narrator.action(f"$ kubectl {' '.join(arguments)}")
        command = [
            str(self._installation.kubectl),
            f"--kubeconfig={self._installation.kubeconfig}",
            f"--cache-dir={self._installation.logs / 'kubectl-cache'}",
            f"--request-timeout={_PATIENCE_S}s",
            *arguments,
        ]
        # With no environment it reads nothing of the user's, such as ~/.kube/kuberc.
        done = await asyncio.to_thread(
            subprocess.run, command, input=stdin, capture_output=True, encoding="utf-8", env={}
        )
        require(done.returncode == 0, f"kubectl said: {done.stderr.strip()}")
        self.narrator.output(done.stdout)

    async def wait_until_routed(self, *agents: str) -> None:
        missing = set(agents)
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                while missing := set(agents) - await self._ready_agents():  # noqa: ASYNC110
                    await asyncio.sleep(0.1)
        require(not missing, f"{', '.join(sorted(missing))} did not become ready")

    async def send(self, envelope: dict[str, Any]) -> Receipt:
        """Show the request and the heart of its receipt."""
        path = f"/v1/tasks?wait={_PATIENCE_S}"
        self.narrator.action(f"POST {path}")
        self.narrator.json(envelope)
        answer = await self._call("POST", path, envelope)
        self.narrator.action("The receipt, in short")
        self.narrator.json({k: v for k, v in answer.items() if k in _RECEIPT_HIGHLIGHTS and v})
        return Receipt.model_validate(answer)

    async def receipt(self, task_id: str) -> Receipt:
        return Receipt.model_validate(await self._call("GET", f"/v1/tasks/{task_id}"))

    async def _ready_agents(self) -> set[str]:
        agents = await self._call("GET", "/v1/agents")
        return {agent["name"] for agent in agents["items"] if agent["ready"]}

    async def _call(self, method: str, path: str, body: object = None) -> Any:
        try:
            async with self._gateway.request(method, path, json=body) as response:
                require(response.ok, f"{method} {path} was refused: {await response.text()}")
                return await response.json()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise CommandError(f"the demo failed: the gateway did not answer ({error})") from error
