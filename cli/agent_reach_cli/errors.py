"""The failure that the command line reports without a traceback."""


class CommandError(Exception):
    """Its message names the cause and the remedy."""
