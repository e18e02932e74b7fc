"""An SDK agent with OpenTelemetry set up. It is busy once, if BUSY_ONCE, and calls NEXT, if any."""

import os

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

from agent_reach import Agent, AgentError, Client, Task

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)

NAME = os.environ["OTEL_SERVICE_NAME"]
agent = Agent(NAME)


@agent.capability(NAME)
def relay(_: dict, task: Task) -> list[str]:
    if os.environ.get("BUSY_ONCE") and task.attempt == 1:
        raise AgentError("resource_busy", "Not now.")
    if not (following := os.environ.get("NEXT")):
        return [NAME]
    with trace.get_tracer("own").start_as_current_span("think"):
        return [NAME, *Client().call(following)]


agent.run()
