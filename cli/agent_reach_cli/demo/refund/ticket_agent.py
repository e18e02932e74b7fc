"""An Envelope agent. It asks for the policy through the gateway, and decides from the answer."""

import os
import re
from typing import Any

import aiohttp

from agent_reach_cli.demo.agent_server import serve


def decide(ticket: dict[str, Any], passages: list[dict[str, Any]]) -> dict[str, Any]:
    """Every limit and share comes from the retrieved text."""
    if not passages:
        return {"decision": "escalate", "refund": 0, "reason": "The policy does not cover this."}
    section, text = passages[0]["section"], passages[0]["text"]
    window, share = re.search(r"within (\d+) days", text), re.search(r"(\d+)% of the price", text)
    day, refund = ticket["days_since_delivery"], 0
    if "not refunded" in text:
        decision, reason = "decline", "Such items are not refunded."
    elif not (window and share):
        decision, reason = "escalate", "The policy leaves this to staff."
    elif day > int(window[1]):
        decision, reason = "decline", f"Day {day} is past the limit of {window[1]} days."
    else:
        decision, reason = "refund", f"Day {day} is within {window[1]} days, so {share[1]}% is due."
        refund = round(ticket["price"] * int(share[1]) / 100, 2)
    return {"decision": decision, "refund": refund, "reason": reason, "section": section}


async def handle(envelope: dict[str, Any]) -> dict[str, Any]:
    ticket = envelope["payload"]
    question = {
        "source": "agent:ticket",
        "target": "router://capability/policy.search",
        "payload": {"question": ticket["message"], "limit": 1},
        # The question inherits this task's trace, deadline and cancellation.
        "parent_id": envelope["task_id"],
        # If this task is delivered again, the question is not asked again.
        "idempotency_key": f"{envelope['task_id']}/policy",
    }
    url = f"{os.environ['GATEWAY_URL']}/v1/tasks?wait=20"
    async with aiohttp.request("POST", url, json=question) as response:
        receipt = await response.json()
    if receipt.get("state") != "succeeded":
        return {"state": "failed", "error": f"the knowledge base gave no answer: {receipt}"}
    return {"state": "succeeded", "result": decide(ticket, receipt["result"]["passages"])}


if __name__ == "__main__":
    serve(handle)
