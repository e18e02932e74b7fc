"""The failures that the command line reports without a traceback."""


class CommandError(Exception):
    """Its message names the cause and the remedy."""


class Refused(CommandError):
    """The gateway said no, and changed nothing."""

    def __init__(self, code: str, detail: str) -> None:
        super().__init__(f"{code}: {detail}")
        self.code = code
        self.detail = detail


class Unanswered(CommandError):
    """No clear answer came, so the request may have taken effect."""
