"""`reach agents` and `reach capabilities`."""

from typing import Annotated, Any

import typer

from agent_reach_cli.options import LOCAL, Gateway, Output, Token, filled, with_gateway


def agents(
    name: Annotated[
        str | None, typer.Argument(help="Show this one in full.", callback=filled)
    ] = None,
    gateway: Gateway = LOCAL,
    token: Token = None,
    output: Output = "table",
) -> None:
    """List the agents, with their readiness and load."""
    from agent_reach_cli import terminal

    answer = _fetch(gateway, token, "agents", name)
    if output == "json":
        terminal.show_json(answer)
    elif name:
        _show_in_full(answer)
    elif not answer["items"]:
        terminal.note("There are no agents.")
    else:
        terminal.show_table(
            ("NAME", "READY", "PROTOCOL", "RUNNING", "QUEUED", "CAPABILITIES"),
            (
                (
                    each["name"],
                    "yes" if each["ready"] else f"no ({each['reason']})",
                    each["protocol"],
                    _out_of(each["running"], each["max_concurrency"]),
                    each["queued"],
                    ", ".join(each["capabilities"]),
                )
                for each in answer["items"]
            ),
        )


def capabilities(
    id: Annotated[
        str | None,
        typer.Argument(help="Show this one in full, with its schemas.", callback=filled),
    ] = None,
    gateway: Gateway = LOCAL,
    token: Token = None,
    output: Output = "table",
) -> None:
    """List the capabilities, with the agents that offer them."""
    from agent_reach_cli import terminal

    answer = _fetch(gateway, token, "capabilities", id)
    if output == "json":
        terminal.show_json(answer)
    elif id:
        _show_in_full(answer)
    elif not answer["items"]:
        terminal.note("There are no capabilities.")
    else:
        terminal.show_table(
            ("ID", "VERSION", "READY", "AGENTS", "DESCRIPTION"),
            (
                (
                    each["id"],
                    each["version"],
                    "yes" if each["ready"] else "no",
                    ", ".join(each["agents"][:3]) + ", ..." * (len(each["agents"]) > 3),
                    each["description"],
                )
                for each in answer["items"]
            ),
        )


def _fetch(gateway: str, token: str | None, collection: str, name: str | None) -> Any:
    from agent_reach_cli.gateway_client import path_of

    path = path_of(collection, name) if name else f"/v1/{collection}"
    return with_gateway(gateway, token, lambda client: client.call("GET", path))


def _out_of(count: int, limit: int | None) -> str:
    return f"{count}/{limit}" if limit else str(count)


def _show_in_full(entry: dict[str, Any]) -> None:
    from agent_reach_cli import terminal

    def worded(value: object) -> str:
        match value:
            case None:
                return ""
            case bool():
                return "yes" if value else "no"
            case list():
                return "\n".join(map(worded, value))
            case dict():
                return terminal.as_json(value)
            case _:
                return str(value)

    terminal.show_fields(
        (name.replace("_", " ").capitalize(), worded(value)) for name, value in entry.items()
    )
