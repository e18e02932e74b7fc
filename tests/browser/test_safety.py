"""Users' text stays text, and other sites' pages get nothing done."""

import pytest
from aiohttp import web
from playwright.async_api import expect

from support.agents import answering

MARKUP = "<img src=x onerror=alert(1)><b id=injected>粗体</b>"
TAG = '"><img/src=x>'


async def test_markup_in_a_payload_description_error_or_summary_stays_text(mesh, visit):
    described = {"description": MARKUP, "examples": [MARKUP], "inputSchema": {"title": MARKUP}}
    refuses = answering("failed", error={"code": "no", "message": MARKUP})
    agent = await mesh.agent(refuses, contract=described, description=MARKUP, displayName=MARKUP)
    failed = await mesh.gateway.send(agent.target, payload={MARKUP: 1})
    agent.behaviour = answering(
        "awaiting_approval", summary=MARKUP, link=f"https://shop.test/{TAG}"
    )
    waiting = await mesh.gateway.start(agent.target, payload=MARKUP)
    await mesh.gateway.receipt_when(waiting, lambda receipt: receipt["awaiting"])
    page = await visit(f"{mesh.gateway.url}/ui", mesh.admin_token)

    for address, places in {
        f"tasks/{failed['task_id']}": [".verdict", "[aria-label=Payload]"],
        "inbox": [".question", "pre"],
        f"agents/{agent.name}": ["h2", "p"],
        f"capabilities/{agent.name}": ["p", "q", "pre"],
        "capabilities": ["td"],
        f"tasks/{MARKUP}": [".empty"],
    }.items():
        await page.goto(f"{mesh.gateway.url}/ui/#/{address}")
        for place in places:
            await expect(page.locator(place, has_text=MARKUP).first).to_be_visible()
        await expect(page.locator("main img, #injected")).to_have_count(0)


@pytest.mark.parametrize(
    ("link", "followed"),
    [
        ("https://shop.test/orders/1?a=b", True),
        ("javascript:alert(1)", False),
        ("JavaScript://shop.test/%0Aalert(1)", False),
        ("data:text/html,<b>hello</b>", False),
        ("//shop.test/orders/1", False),
        (MARKUP, False),
    ],
)
async def test_only_a_web_address_becomes_a_link(mesh, visit, link, followed):
    """The gateway drops any other link, so it is put into the receipt on its way to the page."""
    agent = await mesh.agent(answering("awaiting_approval", summary="Refund?"))
    task_id = await mesh.gateway.start(agent.target)
    await mesh.gateway.receipt_when(task_id, lambda receipt: receipt["awaiting"])
    receipt = await mesh.gateway.receipt(task_id, include="envelope")
    receipt["awaiting"]["link"] = link
    page = await visit(f"{mesh.gateway.url}/ui/#/agents", mesh.admin_token)
    await page.route(f"**/v1/tasks/{task_id}*", lambda route: route.fulfill(json=receipt))

    await page.goto(f"{mesh.gateway.url}/ui/#/tasks/{task_id}")

    shown = page.locator("dd", has_text=link)
    await expect(shown).to_be_visible()
    targets = [await each.get_attribute("href") for each in await shown.locator("a").all()]
    assert targets == [link] * followed


async def test_the_policy_forbids_markup_from_strings(mesh, browser):
    async with await browser.new_context() as context:
        page = await context.new_page()
        await page.goto(f"{mesh.gateway.url}/ui")

        with pytest.raises(Exception, match="TrustedHTML"):
            await page.evaluate("markup => { document.body.innerHTML = markup }", MARKUP)


@pytest.mark.parametrize(
    ("site", "gateway"),
    [
        ("other.test", "127.0.0.1"),
        ("127.0.0.1", "127.0.0.1"),  # Another port is another origin.
        ("other.test", "reach.test"),  # Here the browser sends no Sec-Fetch-Site.
    ],
)
async def test_a_cross_site_form_post_is_refused(open_mesh, visit, site, gateway):
    action = open_mesh.gateway.url.replace("127.0.0.1", gateway) + "/v1/contexts"
    html = f"<form method=post action={action}><input name=a value=b><button>Win</button></form>"
    other = web.ServerRunner(web.Server(serving(html)), shutdown_timeout=0.01)
    await other.setup()
    try:
        await web.TCPSite(other, "127.0.0.1", 0).start()
        page = await visit(f"http://{site}:{other.addresses[0][1]}/")
        async with page.expect_response(action) as posted:
            await page.get_by_role("button").click()

        assert (await posted.value).status == 403
        await expect(page.locator("body")).to_contain_text("A page of another origin")
        assert (await open_mesh.kubectl("get", "rctx", "-o", "name")).stdout == ""
    finally:
        await other.cleanup()


async def test_without_authentication_a_rebound_name_gets_nothing(open_mesh, visit):
    page = await visit(open_mesh.gateway.url.replace("127.0.0.1", "rebound.test") + "/healthz")

    status = await page.evaluate("async () => (await fetch('/v1/tasks')).status")

    assert status == 403


def serving(html):
    async def handle(_):
        return web.Response(text=html, content_type="text/html")

    return handle
