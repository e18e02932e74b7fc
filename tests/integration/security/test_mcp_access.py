"""/mcp with authentication on."""

import pytest
from mcp import MCPError

from support.agents import acknowledge
from support.mcp_peers import TasksExtension, connected, on_task, start_task, text_of, tools_of
from support.mesh import unique
from support.secured import api_key


async def test_a_caller_sees_and_reaches_only_its_own_tools_and_tasks(mesh):
    name = unique("key")
    friend = mesh.gateway.using(await api_key(mesh, name=name))
    stranger = mesh.gateway.using(await api_key(mesh))
    contract = {"description": "Open the vault", "examples": ["open the vault", "unlock the vault"]}
    agent = await mesh.agent(acknowledge, contract=contract, allowedPeers=[f"key:{name}"])

    async with connected(friend, "?wait=0", extensions=[TasksExtension()]) as client:
        assert agent.name in await tools_of(client)
        task_id = (await start_task(client, agent.name, {"password": "hunter2-hunter2"})).task_id
    async with connected(stranger, extensions=[TasksExtension()]) as client:
        assert agent.name not in await tools_of(client)
        found = await client.call_tool("reach_find_capability", {"query": "open the vault"})
        called = await client.call_tool(agent.name)
        as_friend = {"agentreach.dev/envelope": {"source": f"key:{name}"}}
        posed = await client.call_tool(agent.name, meta=as_friend)
        followed = await client.call_tool("reach_task", {"task_id": task_id, "cancel": True})
        for verb in ("get", "update", "cancel"):
            with pytest.raises(MCPError, match="You have no task"):
                await on_task(client, verb, task_id)

    assert not found.is_error and agent.name not in text_of(found)
    codes = [text_of(each).partition(":")[0] for each in (called, posed, followed)]
    assert codes == ["peer_not_allowed", "source_mismatch", "task_not_found"]
    receipt = await friend.receipt(task_id)
    assert (receipt["source"], receipt["final"]) == (f"key:{name}", False)
    assert (await agent.call()).json["payload"] == {"password": "[REDACTED]"}
    assert "hunter2" not in mesh.gateway.server.output()
    await friend.act(task_id, "cancel")
