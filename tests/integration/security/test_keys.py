"""`reach key`, against running gateways."""

import pytest
from standardwebhooks import Webhook

from support.agents import acknowledge, status
from support.polling import eventually
from support.secured import reach_key, until_answered


async def test_a_key_is_stored_hashed_and_works_on_every_replica_until_it_is_revoked(mesh):
    agent = await mesh.agent()
    token = (await reach_key(mesh, "create", "ci", "--role", "Caller, approver")).stdout.strip()
    await until_answered(mesh, token, 200)

    receipt = await mesh.other.using(token).send(agent.target)
    listed, again = await reach_key(mesh, "list"), await reach_key(mesh, "create", "ci")
    template = "go-template={{range .data}}{{base64decode .}}{{end}}"
    stored = (await mesh.kubectl("get", "secret", "reach-key-ci", "-o", template)).stdout

    assert receipt["source"] == "key:ci"
    assert ["ci", "key:ci", "caller,approver"] in [r.split()[:3] for r in listed.stdout.split("\n")]
    assert "sha256" in stored and token[-20:] not in stored + listed.stdout
    assert (again.returncode, again.stdout, "exists" in again.stderr) == (1, "", True)
    assert (await reach_key(mesh, "revoke", "ci")).returncode == 0
    await until_answered(mesh, token, 401)


async def test_a_key_can_speak_as_an_agent(mesh):
    guarded = await mesh.agent(allowedPeers=["outsider"])
    token = (await reach_key(mesh, "create", "outside", "--agent", "outsider")).stdout.strip()
    await until_answered(mesh, token, 200)

    assert (await mesh.gateway.using(token).send(guarded.target))["source"] == "agent:outsider"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("create", "My Key"), "lower-case"),
        (("create", "x", "--role", "agent"), "needs --agent"),
        (("create", "x", "--namespace", "absent"), "no namespace absent"),
        (("revoke", "absent"), "reach key list"),
    ],
)
async def test_a_mistake_is_named(mesh, arguments, cause):
    done = await reach_key(mesh, *arguments)

    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr and "Traceback" not in done.stderr


async def test_after_a_rotation_old_signatures_hold_until_they_are_revoked(mesh):
    agent, receiver = await mesh.agent(acknowledge), await mesh.stub(lambda _: status(204))
    source = (await mesh.gateway.submit(agent.target, reply_to=receiver.url))["source"]
    call = await agent.call()
    before = (await reach_key(mesh, "webhook-secret", source)).stdout.strip()

    await reach_key(mesh, "rotate")
    after = (await reach_key(mesh, "webhook-secret", source)).stdout.strip()
    assert (await call.report(through=mesh.other, state="succeeded"))["final"]

    callback = await receiver.call()
    unprefixed = await reach_key(mesh, "webhook-secret", source.removeprefix("key:"))
    assert before != after and "key:NAME" in unprefixed.stderr
    for secret in (before, after):
        assert Webhook(secret).verify(callback.body, dict(callback.headers))["final"]

    async def is_refused():
        return (await call.report(state="succeeded")).get("code") == "unauthenticated"

    await reach_key(mesh, "rotate", "--revoke-old")
    await eventually(is_refused)
