"""How to reach an agent, and the calls to it that are not deliveries."""

import random
from contextlib import suppress

import aiohttp

from agent_reach_gateway.lifecycle.task import Attempt, Task
from agent_reach_gateway.outbound.credentials import CredentialSource, CredentialUnusable
from agent_reach_gateway.outbound.delivery import Address
from agent_reach_gateway.outbound.envelope import EnvelopeAdapter
from agent_reach_gateway.routing.feed import RouteFeed
from agent_reach_gateway.routing.registry import Offering


class Contacts:
    def __init__(
        self, session: aiohttp.ClientSession, credentials: CredentialSource, routes: RouteFeed
    ) -> None:
        self._envelope = EnvelopeAdapter(session)
        self._credentials = credentials
        self._routes = routes

    async def address(self, agent: str, url: str) -> Address:
        """Raises CredentialUnusable."""
        registry = self._routes.registry
        route = registry.agents.get(agent)
        credential = {}
        if route and route.credentials:
            credential = await self._credentials.headers(agent, route.credentials)
        return Address(
            url=url,
            ca_bundle=registry.details(agent).ca_bundle,
            server_name=route.server_name if route else None,
            credential=credential,
        )

    async def secrets_of(self, agent: str) -> tuple[str, ...]:
        """What we show to the agent, and it may echo."""
        with suppress(CredentialUnusable):
            headers = (await self.address(agent, "")).credential
            secrets = (value.rsplit(" ", 1)[-1] for value in headers.values())
            # A shorter one would match text that is not it.
            return tuple(secret for secret in secrets if len(secret) >= 8)
        return ()

    async def tell_to_stop(self, task: Task, attempt: Attempt) -> bool:
        with suppress(CredentialUnusable):
            address = await self.address(attempt.to.agent, attempt.to.url)
            return await self._envelope.cancel(task, address)
        return False

    async def ask(self, offer: Offering, query: str) -> bool:
        with suppress(CredentialUnusable):
            address = await self.address(offer.agent, random.choice(offer.urls))
            return await self._envelope.ask(address, offer.contract.id, query)
        return False
