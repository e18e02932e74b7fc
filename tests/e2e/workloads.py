"""The pods that the tests bring: they run the scripts in pods/, on the image under test."""

from pathlib import Path

from e2e.cluster import AGENTS, NAMESPACE


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def resource(kind, name, **spec):
    return manifest("agentreach.dev/v1alpha1", kind, name, spec=spec)


def agent(name, service, balancing="Service", **spec):
    endpoint = {"service": {"name": service, "namespace": AGENTS, "balancing": balancing}}
    return resource("Agent", name, endpoint=endpoint, **spec)


def scripts():
    files = (Path(__file__).parent / "pods").glob("*.py")
    return manifest("v1", "ConfigMap", "scripts", data={f.name: f.read_text() for f in files})


def agent_pods(name, image, replicas):
    probe = {"httpGet": {"path": "/ready", "port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5}
    labels = {"app": name}
    pod = _pod(image, "python3 /scripts/agent.py", readinessProbe=probe)
    template = {"metadata": {"labels": labels}, "spec": pod}
    deployment = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
    service = {"selector": labels, "ports": [{"port": 80, "targetPort": 8080}]}
    return [
        manifest("apps/v1", "Deployment", name, spec=deployment),
        manifest("v1", "Service", name, spec=service),
    ]


def client(image):
    pod = _pod(image, "sleep infinity") | {"serviceAccountName": "client"}
    return [manifest("v1", "ServiceAccount", "client"), manifest("v1", "Pod", "client", spec=pod)]


def _pod(image, command, **container):
    token = {"serviceAccountToken": {"path": "token", "audience": f"agent-reach.{NAMESPACE}"}}
    return {
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [
            {
                "name": "main",
                "image": image,
                "command": command.split(),
                "securityContext": {
                    "allowPrivilegeEscalation": False,
                    "capabilities": {"drop": ["ALL"]},
                },
                "volumeMounts": [
                    {"name": "scripts", "mountPath": "/scripts"},
                    {"name": "token", "mountPath": "/var/run/secrets/reach"},
                ],
                **container,
            }
        ],
        "volumes": [
            {"name": "scripts", "configMap": {"name": "scripts"}},
            {"name": "token", "projected": {"sources": [token]}},
        ],
    }
