"""Print a run's OpenTelemetry spans.

Needs the `otel` extra and opentelemetry-sdk. The model is scripted unless RAI_MODEL is set.
"""

import os

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

import rai
from rai.testing import ScriptedModel, call

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("weather-app")


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    with tracer.start_as_current_span("query forecasts"):
        return "sunny, 21 C"


script = [call("get_weather", city="Paris"), "It is sunny in Paris."]
model = os.environ.get("RAI_MODEL") or ScriptedModel(script)
client = rai.otel.instrument(rai.Client(model, tools=[get_weather]))
with tracer.start_as_current_span("handle request"):
    print(client.generate("What is the weather in Paris?").text)
