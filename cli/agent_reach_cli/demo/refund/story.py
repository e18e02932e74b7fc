"""The story, and what must be true at each step of it."""

from importlib.resources import files

from agent_reach_cli.demo.stage import Stage, require

TICKET = {
    "message": "I opened the keyboard and tried it, but I have changed my mind.",
    "price": 120,
    "days_since_delivery": 9,
}


async def tell(stage: Stage) -> None:
    narrator = stage.narrator

    narrator.scene("Start two agents and declare them")
    await stage.apply(
        (files(__package__) / "manifest.yaml").read_text(encoding="utf-8"),
        ticket_url=await stage.start_agent("ticket", f"{__package__}.ticket_agent"),
        knowledge_base_url=await stage.start_agent(
            "knowledge-base", f"{__package__}.knowledge_base"
        ),
    )
    await stage.wait_until_routed("ticket", "knowledge-base")

    narrator.scene("A customer asks for a refund")
    narrator.say("The caller names a capability, and the gateway finds an agent that offers it.")
    receipt = await stage.send(
        {"source": "helpdesk", "target": "router://capability/ticket.resolve", "payload": TICKET}
    )
    require(receipt.state == "succeeded", f"the ticket's task is {receipt.state}")
    require(receipt.children, "the ticket agent asked nobody")

    narrator.scene("Meanwhile, the ticket agent asked the knowledge base")
    question = await stage.receipt(receipt.children[0])
    require(question.trace_id == receipt.trace_id, "the question left the ticket's trace")
    require(question.state == "succeeded" and question.result["passages"], "nothing was found")
    narrator.say(f"That is task {question.task_id}, in the same trace. It found:")
    narrator.json(passage := question.result["passages"][0])
    require(receipt.result.get("section") == passage["section"], "the decision cites another rule")
    require(receipt.result["decision"] == "refund", "the customer was due a refund")

    narrator.scene("All of it is in Kubernetes")
    for kind in ("agents", "capabilities", "tasks"):
        await stage.kubectl("get", kind)
