"""Helm, and the chart as it renders."""

import json
import subprocess
from pathlib import Path

import yaml

from agent_reach_cli.local.tools import fetch
from support.processes import run

CHART = Path(__file__).parents[2] / "charts" / "agent-reach"


async def fetch_helm():
    return await fetch("kubernetes-helm 4.*") / "helm"


async def helm(*arguments, values=None, **options) -> subprocess.CompletedProcess:
    if values is not None:
        arguments = (*arguments, "--values=-")
    return await run(await fetch_helm(), *arguments, stdin=json.dumps(values), **options)


async def template(values=None, namespace="agent-reach"):
    options = f"--namespace={namespace}", "--kube-version=1.34.0"
    return await helm("template", "agent-reach", CHART, *options, values=values)


async def render(values=None, namespace="agent-reach"):
    done = await template(values, namespace)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.load_all(done.stdout, yaml.CSafeLoader) if each]


def find(objects, kind, name):
    (found,) = (o for o in objects if (o["kind"], o["metadata"]["name"]) == (kind, name))
    return found


def container(objects, role):
    pod = find(objects, "Deployment", f"agent-reach-{role}")["spec"]["template"]["spec"]
    return pod["containers"][0]


def environment(objects, role):
    return {each["name"]: each["value"] for each in container(objects, role)["env"]}
