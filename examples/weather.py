"""A model answers a question by calling a function. RAI_MODEL chooses the model."""

import os

import rai
from rai.testing import ScriptedModel, call


@rai.tool
def get_weather(city: str) -> str:
    """Get the weather in a city."""
    print(f"get_weather({city!r})")
    return "sunny, 21 C"


model: str | rai.Model = os.environ.get("RAI_MODEL", "").strip()
if not model:
    print("RAI_MODEL is not set, so this runs on a scripted model.")
    model = ScriptedModel(
        [
            call("get_weather", city="Paris"),
            lambda request: f"The weather in Paris is {request.messages[-1].text}.",
        ]
    )

client = rai.Client(model, tools=[get_weather])
print(client.generate("What is the weather in Paris?").text)
