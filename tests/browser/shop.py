"""A small shop's agents and a few minutes of their work, to give every page something to show."""

import asyncio

from support.agents import acknowledge, answering, in_turn, status, succeed
from support.secured import api_key

ORDER = {
    "order": 20240611000417,
    "amount": 4999.0,
    "currency": "CNY",
    "note": "屏幕有划痕，申请退款",
}
RETRY = {"baseDelay": "150ms", "jitter": "20ms"}
ORDER_SCHEMA = {
    "type": "object",
    "required": ["order"],
    "properties": {"order": {"type": "integer"}, "amount": {"type": "number", "minimum": 0}},
}
CAPABILITIES = {
    "ticket.resolve": {
        "description": "Settle a customer's ticket from start to end",
        "examples": ["my order arrived broken", "我要投诉这个订单"],
    },
    "risk.assess": {
        "description": "Judge the fraud risk of an order",
        "aliases": ["风控", "risk review"],
        "examples": ["is this order safe to ship", "这笔订单有风险吗"],
        "inputSchema": {"type": "object", "properties": ORDER_SCHEMA["properties"]},
        "outputSchema": {"type": "object", "properties": {"risk": {"enum": ["low", "high"]}}},
    },
    "policy.search": {
        "description": "在退换货政策中查找适用条款",
        "examples": ["what is the return policy", "退货政策是什么"],
    },
    "payment.refund": {"description": "Pay an order back", "inputSchema": ORDER_SCHEMA},
    "parcel.track": {
        "description": "Say where a parcel is",
        "examples": ["where is my parcel", "我的快递到哪了"],
        "timeout": "1h",
    },
    "invoice.issue": {"description": "开具电子发票", "timeout": "1h"},
}


def after(seconds, behaviour):
    async def work(call):
        await asyncio.sleep(seconds)
        return behaviour(call)

    return work


async def open_shop(mesh):
    """Gives the ids of the tasks that are worth a look."""
    web, app, triage = [
        mesh.gateway.using(await api_key(mesh, role, name=name, agent=agent))
        for role, name, agent in [
            ("caller", "storefront", None),
            ("caller", "mobile-app", None),
            ("agent", "triage", "triage"),
        ]
    ]

    async def resolve(call):
        def ask(capability):
            target = f"router://capability/{capability}"
            return triage.send(target, payload=ORDER, parent_id=call.json["task_id"])

        await asyncio.gather(ask("policy.search"), ask("risk.assess"))
        if call.json["payload"].get("refund") and (await ask("payment.refund"))["error"]:
            error = {"code": "refund_failed", "message": "The refund did not go through"}
            return answering("failed", error=error)(call)
        return succeed({"reply": "已为您安排换货"})

    usage = {"input_tokens": 1310, "output_tokens": 42}
    low_risk = after(0.2, lambda _: succeed({"risk": "low"}, usage=usage))
    bank_down = after(0.2, lambda _: status(502, "acquirer gateway: connection reset by peer"))
    question = answering(
        "awaiting_approval",
        summary="订单 20240611000417 退款 ¥4,999.00，超过自动退款上限。是否批准？",
        link="https://shop.example.com/orders/20240611000417",
    )
    which = answering("input_required", summary="This order has two parcels. Which one is meant?")
    for name, spec in CAPABILITIES.items():
        await mesh.capability(name, retry=RETRY, **spec)

    def agent(name, behaviour, offer, display_name, **spec):
        return mesh.agent(behaviour, name=name, offers=[offer], displayName=display_name, **spec)

    *_, risk, payments = await asyncio.gather(
        agent("triage", resolve, "ticket.resolve", "客服分诊"),
        agent("knowledge", after(0.3, lambda _: succeed("§4.2")), "policy.search", "政策知识库"),
        agent("logistics", in_turn(which, acknowledge), "parcel.track", "Parcel tracking"),
        agent("invoices", acknowledge, "invoice.issue", "发票 Agent", suspend=True),
        agent("risk", low_risk, "risk.assess", "风控 Agent", maxConcurrency=10, tags=["finance"]),
        agent("payments", bank_down, "payment.refund", "Payments"),
    )

    ticket, parcel = "router://capability/ticket.resolve", "router://capability/parcel.track"
    await asyncio.gather(*(caller.send(ticket, payload=ORDER) for caller in (web, web, web, app)))
    await web.send("router://capability/risk.assess", payload=ORDER)
    risk.behaviour = in_turn(lambda _: status(429), low_risk)
    failed = await web.send(ticket, payload=ORDER | {"refund": True}, idempotency_key="ticket-8841")
    payments.behaviour = question
    complaint = await web.store("屏幕左上角有一道划痕。".encode())
    tasks = {
        "failed": failed["task_id"],
        "approval": await web.start(
            "router://capability/payment.refund", payload=ORDER, attachments=[complaint["pointer"]]
        ),
        "input": await app.start(parcel, payload={"order": 20240609000088}),
        "queued": await web.start("router://capability/invoice.issue", payload=ORDER),
        "held": await app.start("router://semantic", query="订单的快递能不能改地址"),
    }
    for name in ("approval", "input"):
        await mesh.gateway.receipt_when(tasks[name], lambda receipt: receipt["awaiting"])
    await app.start(parcel, payload={"order": 20240610000231})
    return tasks
