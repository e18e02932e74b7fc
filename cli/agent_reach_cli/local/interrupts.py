"""Turns Ctrl-C, SIGTERM and a closed terminal into an orderly exit."""

import asyncio
import signal
from collections.abc import Coroutine
from typing import Any


def run_until_interrupted(work: Coroutine[Any, Any, None]) -> signal.Signals | None:
    """The signal that cancelled `work`, or None if it ended by itself."""
    received: signal.Signals | None = None

    async def supervise() -> None:
        task = asyncio.create_task(work)

        def interrupt(number: signal.Signals) -> None:
            nonlocal received
            # A second cancellation would cut the clean-up short.
            if received is None:
                received = number
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            # nohup leaves SIGHUP ignored, and so must we.
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    asyncio.run(supervise())
    return received
