"""The SDK's part in a trace. Nothing is recorded unless the process has set up OpenTelemetry."""

from collections.abc import Awaitable, Callable

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agent_reach import __version__
from agent_reach.sdk.delivery import Delivery
from agent_reach.sdk.repeats import Answer

# The gateway reads W3C's header, whichever propagators the process has chosen.
_W3C = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("agent-reach", __version__)


def headers() -> dict[str, str]:
    """They put what is called under the current span."""
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    return carrier


async def of_handler(delivery: Delivery, run: Callable[[], Awaitable[Answer]]) -> Answer:
    with _tracer.start_as_current_span(
        f"handle {delivery.capability}",
        _W3C.extract({"traceparent": delivery.traceparent}),
        trace.SpanKind.SERVER,
        {"agentreach.task.id": delivery.task_id},
        record_exception=False,  # Its message may quote the payload.
        set_status_on_exception=False,
    ) as span:
        answer = await run()
        if answer["state"] == "failed":
            span.set_attribute("error.type", answer["error"]["code"])
            span.set_status(trace.StatusCode.ERROR)
        return answer
