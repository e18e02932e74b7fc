"""Single facts out of Kubernetes objects."""

from datetime import datetime, timedelta

from agent_reach.kube.client import Object

COMPONENTS = ("operator", "gateway")


def name_of(found: Object) -> str:
    return str(found["metadata"]["name"])


def component_of(found: Object) -> str:
    return str(found["metadata"].get("labels", {}).get("app.kubernetes.io/component", ""))


def setting(deployment: Object, name: str) -> str | None:
    """As the chart passes it. Of two variables with one name, the later holds."""
    containers = deployment["spec"]["template"]["spec"]["containers"]
    variables = {each["name"]: each.get("value") for c in containers for each in c.get("env", ())}
    return variables.get(f"REACH_{name.upper()}") or None


def condition(found: Object, kind: str) -> Object:
    conditions = found.get("status", {}).get("conditions") or ()
    return next((each for each in conditions if each["type"] == kind), {})


def is_observed(found: Object) -> bool:
    """Whether the operator has reported on the current spec."""
    observed: int | None = found.get("status", {}).get("observedGeneration")
    return observed == int(found["metadata"]["generation"])


def last_written(found: Object) -> datetime:
    """Writes to the status do not count."""
    metadata = found["metadata"]
    writes = [each for each in metadata.get("managedFields", ()) if "subresource" not in each]
    times = [metadata["creationTimestamp"], *(each["time"] for each in writes if "time" in each)]
    return max(map(datetime.fromisoformat, times))


def roughly(span: timedelta) -> str:
    seconds = max(span.total_seconds(), 0)
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{seconds:.0f} s"
