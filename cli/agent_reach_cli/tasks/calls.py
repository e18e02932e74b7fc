"""The requests that several commands share. Receipts stay JSON, so newer gateways' fields pass."""

from agent_reach_cli.gateway_client import GatewayClient, Json, Query, path_of

_PAGE = 200


async def get(client: GatewayClient, task_id: str, **query: str | int | None) -> Json:
    receipt: Json = await client.call("GET", path_of("tasks", task_id), query=query)
    return receipt


async def search(client: GatewayClient, filters: Query, limit: int) -> tuple[list[Json], bool]:
    """The newest matches, and whether there are more."""
    found: list[Json] = []
    cursor = None
    while True:
        query = {**filters, "limit": min(limit + 1 - len(found), _PAGE), "cursor": cursor}
        page = await client.call("GET", "/v1/tasks", query=query)
        found += page["items"]
        if len(found) > limit or not (cursor := page["next"]):
            return found[:limit], len(found) > limit


async def act(client: GatewayClient, task_id: str, action: str, body: Json) -> Json:
    if "turn" in body and body["turn"] is None:
        # Without a turn, our own retry could answer the agent's next question.
        seen = await get(client, task_id)
        answered = seen["decisions"] and not seen["awaiting"]
        body = body | {"turn": (seen["decisions"][-1] if answered else seen)["turn"]}
    receipt: Json = await client.call("POST", path_of("tasks", task_id, action), body)
    return receipt
