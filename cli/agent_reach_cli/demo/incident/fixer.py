"""An agent that mends a misspelt name, going by the finding in its task's session."""

import ast
import difflib
import re

from pydantic import BaseModel

from agent_reach import Agent, AgentError, AsyncClient, Task

agent = Agent("code-fixer")
reach = AsyncClient()


class Fix(BaseModel):
    diff: str
    source: str
    """A pointer to the mended file."""


def mend(source: str, line: int, error: str) -> str:
    """Puts the nearest name that the file defines in place of the one that it does not."""
    lines = source.splitlines(keepends=True)
    wrong = re.match(r"NameError: name '(\w+)'", error)
    if not (wrong and line <= len(lines) and wrong[1] in lines[line - 1]):
        raise AgentError("cannot_fix", f"Line {line} has no misspelt name: {error}")
    defined = set()
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
                defined.add(name)
    if not (nearest := difflib.get_close_matches(wrong[1], defined, n=1)):
        raise AgentError("cannot_fix", f"The file defines nothing like {wrong[1]}.")
    lines[line - 1] = re.sub(rf"\b{wrong[1]}\b", nearest[0], lines[line - 1])
    return "".join(lines)


@agent.capability("code.fix", repeatable=True)
async def fix(_: object, task: Task) -> Fix:
    """Mend the crash that was last found in this session"""
    session = await reach.session(task.session_id) if task.session_id else None
    turns = session.turns if session else []
    findings = [turn.result for turn in turns if turn.capability == "log.analyse" and turn.result]
    if not (findings and task.attachments):
        raise AgentError("nothing_to_fix", "Attach the source, in a session that has a finding.")
    finding, before = findings[-1], (await reach.read(task.attachments[0])).decode()
    after = mend(before, finding["line"], finding["error"])
    diff = difflib.unified_diff(
        before.splitlines(True), after.splitlines(True), finding["file"], finding["file"], n=1
    )
    return Fix(diff="".join(diff), source=await reach.store(after, for_caller=True))


if __name__ == "__main__":
    agent.run()
