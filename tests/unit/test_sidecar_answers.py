import httpx2
import pytest

from agent_reach import AgentError
from agent_reach_cli.sidecar.service import _result


@pytest.mark.parametrize(
    ("status", "effect"),
    [(302, "unknown"), (303, "unknown"), (307, "none"), (404, "none"), (500, "unknown")],
)
def test_a_failure_says_whether_the_service_may_have_acted(status, effect):
    with pytest.raises(AgentError) as failed:
        _result(httpx2.Response(status), b"")
    assert failed.value.effect == effect
