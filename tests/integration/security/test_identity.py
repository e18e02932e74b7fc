"""Who a credential makes you, with tokens that the API server issued."""

import asyncio
import time

import jwt
import pytest

from support.agents import acknowledge, in_turn, status
from support.mesh import empty_mesh, unique
from support.proxy import TcpProxy
from support.secured import account, grant, token_of


@pytest.fixture
def caller(mesh):
    async def caller():
        name = await account(mesh, "caller")
        client = mesh.gateway.using(await token_of(mesh, name))
        client.source = f"serviceaccount:{mesh.kube.namespace}/{name}"
        return client

    return caller


@pytest.fixture
def speaking_agent(mesh):
    """A stub, and in `calls_as` a client with its own credential."""

    async def speaking_agent(behaviour=acknowledge, **spec):
        name = await account(mesh)
        agent = await mesh.agent(behaviour, serviceAccount={"name": name}, **spec)
        agent.calls_as = mesh.gateway.using(await token_of(mesh, name))
        return agent

    return speaking_agent


async def test_the_source_comes_from_the_token_which_is_never_forwarded(mesh, caller):
    agent, ana = await mesh.agent(), await caller()

    receipt = await ana.send(agent.target)

    (call,) = agent.calls
    assert receipt["source"] == call.json["source"] == ana.source
    assert ana.token not in f"{call.headers}{call.body}" and "Authorization" not in call.headers


async def test_a_role_can_be_given_to_a_group(mesh):
    namespace = unique("team")
    await mesh.kubectl("create", "namespace", namespace)
    await mesh.kubectl("create", "serviceaccount", "web", "-n", namespace)
    await grant(mesh, "caller", {"kind": "Group", "name": f"system:serviceaccounts:{namespace}"})
    audience = f"--audience=agent-reach.{mesh.kube.namespace}"
    token = (await mesh.kubectl("create", "token", "web", "-n", namespace, audience)).stdout

    receipt = await mesh.gateway.using(token.strip()).send((await mesh.agent()).target)

    assert receipt["source"] == f"serviceaccount:{namespace}/web"


async def test_a_token_for_another_audience_is_refused(mesh):
    name = await account(mesh, "admin")
    for_another_installation = await token_of(mesh, name, "agent-reach.elsewhere")
    for_the_api_server = (await mesh.kubectl("create", "token", name)).stdout.strip()

    for token in (for_another_installation, for_the_api_server, mesh.control_plane.token):
        reply = await mesh.gateway.using(token).get("/v1/tasks")
        assert reply.refusal == (401, "unauthenticated")
        assert f"agent-reach.{mesh.kube.namespace}" in reply["detail"]


async def test_an_expired_token_is_refused(mesh):
    # The API server issues none for under ten minutes, so a real one is dated back with its key.
    issued = await token_of(mesh, await account(mesh, "caller"))
    claims = jwt.decode(issued, options={"verify_signature": False})
    key = (mesh.control_plane.directory / "accounts.key").read_bytes()

    async def status_if_it_ends_in(seconds):
        now = int(time.time())
        times = {"iat": now - 7200, "nbf": now - 7200, "exp": now + seconds}
        token = jwt.encode(claims | times, key, "ES256", jwt.get_unverified_header(issued))
        return (await mesh.gateway.using(token).get("/v1/tasks")).status

    assert (await status_if_it_ends_in(600), await status_if_it_ends_in(-600)) == (200, 401)


async def test_a_review_that_fails_is_503_and_not_401(control_plane):
    async with TcpProxy(control_plane.port) as proxy, empty_mesh(control_plane, ()) as mesh:
        kubeconfig = control_plane.write_kubeconfig(port=proxy.port)
        await asyncio.gather(mesh.start_operator(), mesh.add_replica(kubeconfig=kubeconfig))
        client = mesh.gateway.using(await token_of(mesh, await account(mesh, "caller")))

        proxy.cut()
        refused = await client.get("/v1/agents")
        proxy.restore()

        assert refused.refusal == (503, "authentication_unavailable")
        assert (await client.get("/v1/agents")).status == 200


async def test_a_forged_source_is_refused(mesh, caller):
    agent, ana = await mesh.agent(allowedPeers=["billing"]), await caller()

    for forged in ("billing", "agent:billing", "kubectl"):
        assert (await ana.submit(agent.target, source=forged)).refusal == (403, "source_mismatch")
    assert (await ana.submit(agent.target)).refusal == (403, "peer_not_allowed")
    assert not agent.calls


async def test_only_the_agent_that_holds_a_task_may_name_it_as_parent(mesh, caller, speaking_agent):
    holder, stranger, ana = await speaking_agent(), await speaking_agent(), await caller()
    helper = await mesh.agent()
    parent = await ana.start(holder.target)
    baggage = {"baggage": (await holder.call()).headers["baggage"]}

    for forger in (ana, stranger.calls_as):
        forged = await forger.submit(helper.target, parent_id=parent)
        assert forged.refusal == (403, "parent_not_held")
        assert (await forger.send(helper.target, headers=baggage))["parent_id"] is None
    child = await holder.calls_as.send(helper.target, parent_id=parent)

    assert (child["parent_id"], child["source"]) == (parent, f"agent:{holder.name}")


async def test_anothers_task_does_not_exist_for_a_caller(mesh, caller, speaking_agent):
    holder, stranger = await speaking_agent(), await speaking_agent()
    ana, bob = await caller(), await caller()
    task_id = await ana.start(holder.target, idempotency_key="shared")
    await holder.call()

    for other in (bob, stranger.calls_as):
        assert (await other.get(f"/v1/tasks/{task_id}")).refusal == (404, "task_not_found")
        assert (await other.act(task_id, "cancel")).refusal == (404, "task_not_found")
        assert (await other.act(task_id, "assign", agent=holder.name)).status == 404
        for filters in ({}, {"source": ana.source}, {"agent": holder.name}):
            assert await other.ids(**filters) == []
    assert await holder.calls_as.ids(agent=holder.name) == await ana.ids() == [task_id]
    assert (await holder.calls_as.act(task_id, "cancel")).refusal == (403, "forbidden")
    assert await bob.start(holder.target, idempotency_key="shared") != task_id
    assert not (await mesh.other.receipt(task_id))["final"]


async def test_a_receipt_token_serves_its_own_task_and_nothing_else(mesh, caller):
    agent, ana = await mesh.agent(acknowledge), await caller()
    mine = await ana.start(agent.target)
    token = (await agent.call()).json["receipt_token"]
    theirs = await ana.start(agent.target)
    claims = jwt.decode(token, options={"verify_signature": False}) | {"sub": theirs}
    header = {"kid": jwt.get_unverified_header(token)["kid"]}
    forgeries = [jwt.encode(claims, *how, header) for how in ((None, "none"), ("k" * 32, "HS256"))]

    for wrong in (token, ana.token, *forgeries):
        reply = await mesh.other.using(wrong).act(theirs, "receipts", state="succeeded")
        assert reply.refusal == (401, "unauthenticated")
    assert (await mesh.other.using(token).get(f"/v1/tasks/{mine}")).status == 401
    assert (await mesh.other.using(token).act(mine, "receipts", state="succeeded"))["final"]
    assert not (await ana.receipt(theirs))["final"]


async def test_allowed_peers_hold_on_every_way_in(mesh, caller, speaking_agent):
    friend, ana, bob = await speaking_agent(), await caller(), await caller()
    guarded = await mesh.agent(allowedPeers=[friend.name, ana.source])
    other = await mesh.agent()

    for allowed in (ana, friend.calls_as):
        assert (await allowed.send(guarded.target))["state"] == "succeeded"
    for refused in (
        await bob.submit(guarded.target),
        await bob.submit(f"router://capability/{guarded.name}"),
        await bob.submit(f"router://broadcast/{guarded.name}"),
        await bob.submit(other.target, reply_to=guarded.target),
    ):
        assert refused.refusal == (403, "peer_not_allowed")
    written = await mesh.gateway.final(await mesh.write_task(target=guarded.target))
    assert (written["error"]["code"], len(guarded.calls)) == ("peer_not_allowed", 2)


async def test_a_peer_that_is_removed_gets_no_retry_callback_or_replay(mesh, caller):
    ana, worker = await caller(), await mesh.agent(acknowledge)
    busy = in_turn(acknowledge, lambda _: status(500))
    guarded = await mesh.agent(busy, allowedPeers=[ana.source], contract={"retry": {}})
    retried = await ana.start(guarded.target)
    calling_back = await ana.start(worker.target, reply_to=guarded.target)
    await asyncio.gather(guarded.call(), worker.call())

    await mesh.edit(guarded.name, allowedPeers=[], displayName="closed")
    await mesh.until_routed(guarded.name, lambda entry: entry["display_name"] == "closed")
    await guarded.calls[0].report(state="failed", error={"code": "resource_busy"})
    await worker.calls[0].report(state="succeeded")

    assert (await ana.final(retried))["error"]["code"] == "peer_not_allowed"
    await ana.receipt_when(calling_back, lambda receipt: receipt["callback"]["state"] == "failed")
    assert (await mesh.gateway.act(retried, "replay")).refusal == (403, "peer_not_allowed")
    assert len(guarded.calls) == 1


async def test_many_new_tokens_at_once_are_all_reviewed(mesh):
    tokens = [f"not-a-token-{number}" for number in range(100)]

    replies = await asyncio.gather(*(mesh.gateway.using(t).get("/v1/agents") for t in tokens))

    assert {reply.status for reply in replies} == {401}


async def test_an_agent_that_turned_a_task_down_can_neither_read_nor_decide_it(mesh):
    capability = await mesh.capability()
    busy = await mesh.agent(
        lambda _: status(429), capabilities=[{"name": capability, "weight": 1000000}]
    )
    willing = await mesh.agent(acknowledge, capabilities=[{"name": capability, "weight": 1}])
    await mesh.gateway.start(f"router://capability/{capability}")
    call = await willing.call()

    taken_over = await busy.calls[0].report(state="succeeded", result="mine")
    receipt = await call.report(state="succeeded", result="theirs")

    assert (taken_over["code"], receipt["result"]) == ("task_not_found", "theirs")
    assert (await busy.calls[0].report(state="running"))["code"] == "task_not_found"
