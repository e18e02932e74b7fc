"""The cluster under test, through helm, kubectl and a pod that makes requests."""

import asyncio
import json
import os
from contextlib import asynccontextmanager

from support import processes
from support.helm import CHART, fetch_helm

NAMESPACE = "agent-reach"
AGENTS = "agents"
CALLERS = "callers"
RELEASE = "agent-reach"


class Cluster:
    def __init__(self, kubeconfig, image, tools):
        self.image = image
        path = os.pathsep.join([*map(str, tools), os.environ["PATH"]])
        self.env = os.environ | {"KUBECONFIG": kubeconfig, "PATH": path}

    async def run(self, *command, stdin=""):
        done = await processes.run(*command, stdin=stdin, env=self.env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    async def kubectl(self, *arguments, namespace=NAMESPACE, stdin=""):
        return await self.run("kubectl", f"--namespace={namespace}", *arguments, stdin=stdin)

    async def get(self, *arguments, namespace=NAMESPACE):
        return json.loads(await self.kubectl("get", *arguments, "-ojson", namespace=namespace))

    async def apply(self, *objects, namespace=NAMESPACE):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        await self.kubectl("apply", "--filename=-", namespace=namespace, stdin=listed)

    async def wait(self, name, condition, namespace=NAMESPACE):
        arguments = name, f"--for=condition={condition}", "--timeout=120s"
        await self.kubectl("wait", *arguments, namespace=namespace)

    async def helm(self, *arguments, stdin=""):
        return await self.run(
            await fetch_helm(), f"--namespace={NAMESPACE}", *arguments, stdin=stdin
        )

    async def release(self, verb, chart=CHART, **changes):
        """`helm install` or `helm upgrade`, until it is ready."""
        repository, _, tag = self.image.rpartition(":")
        values = {
            "image": {"repository": repository, "tag": tag},
            "agentNamespaces": [AGENTS],
            "access": {
                "callers": [{"kind": "ServiceAccount", "name": "client", "namespace": CALLERS}]
            },
        }
        options = "--values=-", "--wait", "--timeout=160s"
        return await self.helm(verb, RELEASE, chart, *options, stdin=json.dumps(values | changes))

    async def pods(self, component):
        """Those that are not being deleted."""
        found = await self.get("pods", f"--selector=app.kubernetes.io/component={component}")
        return [pod for pod in found["items"] if "deletionTimestamp" not in pod["metadata"]]

    async def output(self, script, *arguments):
        """The JSON that a script of the client pod prints."""
        return json.loads(await self.run(*_in_client(script), *arguments))

    async def fetch(self, method, url, body=None):
        """The status and text of a request from the client pod."""
        arguments = [method, url] if body is None else [method, url, json.dumps(body)]
        return await self.output("call.py", *arguments)

    async def call(self, method, url, body=None):
        status, text = await self.fetch(method, url, body)
        assert status == 200, text
        return json.loads(text)

    async def send(self, target, **envelope):
        return await self.call("POST", "/v1/tasks?wait=30", {"target": target, **envelope})

    @asynccontextmanager
    async def script(self, name, *arguments):
        """A running script of the client pod, with its input and output."""
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            *_in_client(name), *arguments, stdin=pipe, stdout=pipe, env=self.env
        )
        try:
            yield process
        finally:
            if process.returncode is None:
                process.kill()
            await process.wait()

    async def report(self):
        """For a failure: what the pods are doing, and the last that they said."""
        logs = "logs --selector=app.kubernetes.io/name=agent-reach --prefix --tail=10"
        commands = (
            "get pods,ragent -A -owide",
            "get events -A --field-selector=type=Warning",
            logs,
        )
        done = [
            await processes.run("kubectl", f"--namespace={NAMESPACE}", *each.split(), env=self.env)
            for each in commands
        ]
        return "\n".join(each.stdout + each.stderr for each in done)


def _in_client(script):
    command = f"kubectl exec --stdin --namespace={CALLERS} client -- python3 /scripts/{script}"
    return command.split()
