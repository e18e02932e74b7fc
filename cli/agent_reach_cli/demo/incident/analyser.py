"""An agent that finds the most frequent crash in a log, and hands it on to be fixed."""

import re
from collections import Counter

from pydantic import BaseModel

from agent_reach import Agent, AgentError, AsyncClient, Task

# The last frame of a Python traceback, its source lines, and the exception.
_CRASH = re.compile(r'^  File "(.+)", line (\d+).*\n(?:    .*\n)*(\w[\w.]*(?::.*)?)$', re.MULTILINE)

agent = Agent("log-analyser")
reach = AsyncClient()


class Finding(BaseModel):
    file: str
    line: int
    error: str
    count: int
    out_of: int


def most_frequent_crash(log: str) -> Finding:
    crashes = Counter(_CRASH.findall(log.replace("\r\n", "\n")))
    if not crashes:
        raise AgentError("no_crash", "The log holds no Python traceback.")
    (file, line, error), count = crashes.most_common(1)[0]
    return Finding(file=file, line=int(line), error=error, count=count, out_of=crashes.total())


@agent.capability("log.analyse", repeatable=True, next_routes=["code.fix"])
async def analyse(_: object, task: Task) -> Finding:
    """Find the most frequent crash in a log"""
    if not task.context_pointer:
        raise AgentError("no_log", "Store the log, and give its pointer as context_pointer.")
    finding = most_frequent_crash((await reach.read(task.context_pointer)).decode(errors="replace"))
    # The finding is not pasted into the follow-up: the fixer reads it in the session.
    task.follow_up("code.fix", attachments=task.attachments)
    return finding


if __name__ == "__main__":
    agent.run()
