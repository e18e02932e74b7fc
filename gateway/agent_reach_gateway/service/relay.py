"""Takes an agent's output to the replica that owns its task, and reads it from there."""

import asyncio
import hmac
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from agent_reach_gateway.admission.keyring import Keyring
from agent_reach_gateway.admission.redaction import redact_text
from agent_reach_gateway.lifecycle.task import Attempt, Task
from agent_reach_gateway.outbound.replicas import Replicas
from agent_reach_gateway.refusal import Refusal
from agent_reach_gateway.routing.feed import RouteFeed
from agent_reach_gateway.service.background import off_loop_if_large
from agent_reach_gateway.service.membership import Membership
from agent_reach_gateway.service.transcripts import MAX_CHARACTERS, Kind, Piece, Transcripts

PATH = "/internal/output"
_PATIENCE_S = 1.0
_PURPOSE = "replica"


class _Write(msgspec.Struct, tag=True):
    uid: str
    attempt: int
    kind: Kind
    text: str


class _Read(msgspec.Struct, tag=True):
    uid: str
    cursor: str
    wait_s: float


_REQUESTS = msgspec.json.Decoder(_Write | _Read)


@dataclass(kw_only=True)
class Relay:
    members: Membership
    replicas: Replicas
    keyring: Keyring
    routes: RouteFeed
    _transcripts: Transcripts = field(default_factory=Transcripts)

    def take(
        self, task: Task, attempt: Attempt, kind: Kind, text: str, secrets: tuple[str, ...]
    ) -> None:
        """From our own connection to the agent."""
        if text:
            self._transcripts.add(
                task.stored.uid, attempt.number, kind, self._clean(attempt, text, secrets)
            )

    async def pass_on(
        self, task: Task, attempt: Attempt, kind: Kind, text: str, secrets: tuple[str, ...]
    ) -> None:
        """From a receipt. The agent waits for this, which keeps its pieces in order."""
        text = await off_loop_if_large(len(text), lambda: self._clean(attempt, text, secrets))
        await self._ask_the_owner(task, _Write(task.stored.uid, attempt.number, kind, text))

    async def read(self, task: Task, cursor: str, wait_s: float) -> list[Piece]:
        pieces = await self._ask_the_owner(task, _Read(task.stored.uid, cursor, wait_s))
        if pieces is None:
            await asyncio.sleep(min(wait_s, _PATIENCE_S))
        return pieces or []

    async def check(self, token: str | None) -> None:
        key_id, _, _ = (token or "").partition(".")
        keys = await self.keyring.signing_with(key_id)
        if key_id not in keys.keys or not hmac.compare_digest(
            self._token(key_id).encode(), (token or "").encode()
        ):
            raise Refusal("unauthenticated", "This route is for other replicas.")

    async def answer(self, body: bytes) -> bytes:
        """Another replica's request."""
        return msgspec.json.encode(await self._serve(_REQUESTS.decode(body)))

    async def _ask_the_owner(self, task: Task, request: _Write | _Read) -> list[Piece] | None:
        if task.owner == self.members.identity:
            return await self._serve(request)
        if url := self.members.url_of(task.owner):
            token = self._token(next(iter(self.keyring.signing.keys)))
            timeout_s = _PATIENCE_S + (request.wait_s if isinstance(request, _Read) else 0)
            body = await self.replicas.post(
                url + PATH, token, msgspec.json.encode(request), timeout_s
            )
            with suppress(msgspec.DecodeError):
                return msgspec.json.decode(body or b"", type=list[Piece])
        return None

    async def _serve(self, request: _Write | _Read) -> list[Piece]:
        if isinstance(request, _Read):
            return await self._transcripts.read(request.uid, request.cursor, request.wait_s)
        self._transcripts.add(request.uid, request.attempt, request.kind, request.text)
        return []

    def _clean(self, attempt: Attempt, text: str, secrets: tuple[str, ...]) -> str:
        contract = self.routes.registry.contracts.get(attempt.to.contract)
        text = text[-MAX_CHARACTERS:]
        opted_out = contract and contract.spec.sensitive_data.mode == "Allow"
        return (
            text
            if opted_out and not any(each in text for each in secrets)
            else redact_text(text, secrets)
        )

    def _token(self, key_id: str) -> str:
        return f"{key_id}.{self.keyring.signing.derive(key_id, _PURPOSE).hex()}"
