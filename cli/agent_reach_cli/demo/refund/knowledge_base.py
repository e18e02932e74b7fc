"""An agent that searches the refund policy."""

import math
import re
from importlib.resources import files
from typing import Any

from pydantic import BaseModel, Field

from agent_reach import Agent

agent = Agent("knowledge-base")

# Such words say nothing about the subject, yet in so short a text they can be rare.
_FILLER = re.compile("an?|and|are|be|can|i[fnst]?|my|not|o[fr]|our|the|then|to|us|we|with|your?s?")


class Question(BaseModel):
    question: str = Field(max_length=2000)
    limit: int = Field(3, ge=1, le=10)


def read_sections(markdown: str) -> dict[str, str]:
    """The text under each second-level heading."""
    sections = (section.split("\n", 1) for section in markdown.split("\n## ")[1:])
    return {heading: " ".join(text.split()) for heading, text in sections}


def search(sections: dict[str, str], question: str, limit: int) -> list[dict[str, Any]]:
    """Rank sections by the words that they share with the question; rarer words weigh more."""
    terms = {heading: _terms(f"{heading} {text}") for heading, text in sections.items()}

    def rarity(term: str) -> float:
        return math.log(len(terms) / sum(term in others for others in terms.values()))

    asked = _terms(question)
    scores = {heading: sum(map(rarity, asked & own)) for heading, own in terms.items()}
    best = sorted(scores, key=lambda heading: -scores[heading])[:limit]
    return [
        {"section": heading, "text": sections[heading], "score": round(scores[heading], 2)}
        for heading in best
        if scores[heading] > 0
    ]


def _terms(text: str) -> set[str]:
    words = re.findall(r"\w+", text.casefold())
    return {re.sub("(ing|ed|e?s|e)$", "", word) for word in words if not _FILLER.fullmatch(word)}


POLICY = read_sections((files(__package__) / "policy.md").read_text(encoding="utf-8"))


@agent.capability("policy.search", repeatable=True)
def find_passages(asked: Question) -> dict[str, list[dict[str, Any]]]:
    """Find the passages of the refund policy that bear on a question"""
    return {"passages": search(POLICY, asked.question, asked.limit)}


if __name__ == "__main__":
    agent.run()
