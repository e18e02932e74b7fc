"""The SDK with authentication on."""

import asyncio

import pytest

from agent_reach import Agent, AsyncClient, ReachError, Refused, Unreachable
from agent_reach_cli.local.children import free_port
from support.mesh import unique
from support.programs import pulling, serving
from support.proxy import TcpProxy
from support.secured import account, api_key, reach_key, token_of, until_answered


async def test_a_worker_with_a_key_registers_delegates_and_hands_back_a_document(mesh, tmp_path):
    name, helper, url = unique("sdk"), await mesh.agent(), mesh.gateway.url
    made = await reach_key(mesh, "create", name, "--agent", name, "--capability", name)
    await until_answered(mesh, key := made.stdout.strip(), 200)
    agent = Agent(name, gateway=url, token=key, database=tmp_path / "db")

    @agent.capability(name)
    async def shout(_, task):
        inner = AsyncClient()
        text = await inner.call(helper.target, (await inner.read(task.context_pointer)).decode())
        return await inner.store(text.upper(), for_caller=True)

    async with pulling(mesh, agent), AsyncClient(url, token=await api_key(mesh)) as reach:
        pointer = await reach.store("say hello")
        result = await reach.call(name, context_pointer=f"{pointer}#bytes=4-8")
        assert await reach.read(result) == b"HELLO"
    assert helper.calls[0].json["visited"] == [name]

    agent.capability(f"{name}.more")(shout)
    with pytest.raises(ReachError, match="forbidden"):
        await agent.work()


async def test_a_declared_worker_and_a_caller_use_tokens_that_rotate(mesh, tmp_path):
    name, url = unique("sdk"), mesh.gateway.url
    own, theirs = await account(mesh), await account(mesh, "caller")
    (tmp_path / "agent").write_text(await token_of(mesh, own))
    agent = Agent(name, gateway=url, token=tmp_path / "agent", database=tmp_path / "db")
    agent.capability(name)(lambda _, task: task.source)
    await mesh.kubectl("apply", "-f", "-", stdin=agent.manifests(service_account={"name": own}))
    await mesh.until_routed(name, lambda _: True)

    (token := tmp_path / "caller").write_text("expired")
    async with pulling(mesh, agent), AsyncClient(url, token=token) as reach:
        with pytest.raises(Refused, match="unauthenticated"):
            await reach.call(name)
        token.write_text(await token_of(mesh, theirs))
        assert await reach.call(name) == f"serviceaccount:{mesh.kube.namespace}/{theirs}"


async def test_a_declared_app_needs_no_credential_to_answer_and_read(mesh, tmp_path):
    name, port, url = unique("sdk"), free_port(), mesh.gateway.url
    agent = Agent(name, gateway=url, database=tmp_path / "db")

    @agent.capability(name)
    async def read(_, task):
        return (await AsyncClient().read(task.attachments[0])).decode()

    manifests = agent.manifests(endpoint={"url": f"http://127.0.0.1:{port}"})
    async with serving(agent, port), AsyncClient(url, token=await api_key(mesh)) as reach:
        await mesh.kubectl("apply", "-f", "-", stdin=manifests)
        await mesh.until_routed(name)
        assert await reach.call(name, attachments=[await reach.store("hello")]) == "hello"


async def test_a_retry_whose_token_has_lapsed_does_not_claim_that_nothing_was_done(mesh, tmp_path):
    agent, token = await mesh.agent(), tmp_path / "token"
    token.write_text(await api_key(mesh))
    async with (
        TcpProxy(mesh.gateway.server.port) as proxy,
        AsyncClient(f"http://127.0.0.1:{proxy.port}", token=token) as reach,
    ):
        proxy.drop_responses(True)
        submitting = asyncio.create_task(reach.submit(agent.target))
        await agent.call()
        token.write_text("expired")
        proxy.drop_responses(False)
        with pytest.raises(Unreachable, match="unauthenticated") as lost:
            await submitting
    assert lost.value.idempotency_key
