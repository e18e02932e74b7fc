"""What the demo shows on the terminal."""

import msgspec
from rich.console import Console
from rich.highlighter import JSONHighlighter

from agent_reach import jsontext


class Narrator:
    def __init__(self, console: Console) -> None:
        self._console = console

    def scene(self, title: str) -> None:
        self._console.print(f"\n== {title}", style="bold cyan")

    def say(self, text: str) -> None:
        self._console.print(text)

    def action(self, text: str) -> None:
        self._console.print(f"\n{text}", style="bold", soft_wrap=True)

    def output(self, text: str) -> None:
        self._console.print(text.rstrip(), soft_wrap=True)

    def json(self, value: object) -> None:
        text = msgspec.json.format(jsontext.dumps(value), indent=2)
        self._console.print(JSONHighlighter()(text), soft_wrap=True)
