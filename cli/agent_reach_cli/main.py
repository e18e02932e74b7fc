"""The `reach` command. Each subcommand imports what it needs when it runs, so help stays quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from agent_reach import __version__
from agent_reach.kube.errors import KubeError
from agent_reach_cli.errors import CommandError

app = typer.Typer(
    help="Agent-Reach: the delivery layer between AI agents on Kubernetes.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# A server's flags come from its settings class, so they are parsed once that is imported.
_FLAGS_PARSED_LATER = {"allow_extra_args": True, "ignore_unknown_options": True}


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"reach {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@app.command(context_settings=_FLAGS_PARSED_LATER, add_help_option=False)
def operator(context: typer.Context) -> None:
    """Run the operator, which turns Agents and Capabilities into routes."""
    from agent_reach_operator.settings import OperatorSettings

    from agent_reach_cli.flags import parse_flags

    settings = parse_flags(OperatorSettings, context)

    from agent_reach_operator.main import run

    run(settings)


@app.command(context_settings=_FLAGS_PARSED_LATER, add_help_option=False)
def gateway(context: typer.Context) -> None:
    """Run a gateway, which accepts tasks and delivers them to agents."""
    from agent_reach_gateway.settings import GatewaySettings

    from agent_reach_cli.flags import parse_flags

    settings = parse_flags(GatewaySettings, context)

    from agent_reach_gateway.main import run

    run(settings)


@app.command()
def crds(
    output_dir: Annotated[
        Path | None,
        typer.Option(file_okay=False, metavar="DIR", help="Write one file for each kind here."),
    ] = None,
) -> None:
    """Print the CustomResourceDefinitions, for kubectl apply."""
    from agent_reach.resources.crds import files

    if output_dir is None:
        typer.echo("".join(files().values()), nl=False)
        return
    try:
        output_dir.mkdir(parents=True, exist_ok=True)
        for name, text in files().items():
            (output_dir / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise CommandError(f"cannot write there ({error}); give another --output-dir") from error


def main() -> None:
    try:
        app(prog_name="reach")
    except (CommandError, KubeError) as error:
        sys.exit(f"Error: {error}")
